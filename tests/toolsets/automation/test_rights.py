import json

import pytest

from pantheon import Agent, Context, Policy, ToolSet, tool
from pantheon._jobs.runs import is_same_place, place_label
from pantheon.hosts import CommandHost, LocalHost, SandboxHost, SSHHost
from pantheon.hosts.workplace import workplace
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import FileManagerToolSet, ShellToolSet
from tests.support import need_program
from tests.toolsets.automation.waiting import (
    automation,
    finished,
    job_store,
    make_due,
    schedule,
    started,
    until,
)

pytestmark = pytest.mark.usefixtures("database")

TOUCH = {"command": "touch made", "interval_minutes": 60}


def no_touching(call):
    return call.tool_name == "run_command" and "touch" in call.args["command"]


def offered(model):
    return {tool.name for tool in model.requests[0].tools.definitions}


async def left_behind(agent, **args):
    """Make a job that is due by the time another agent starts."""
    async with await agent as agent:
        job = await schedule(agent, interval_minutes=60, **args)
    make_due(job)
    return job


@pytest.mark.parametrize("rule", ["run_command", "ShellToolSet", "sh", "terminal", no_touching])
async def test_a_command_that_the_policy_denies_cannot_be_made_a_job(rule):
    shell = ShellToolSet("sh").renamed({"run_command": "terminal"})
    async with await started(shell, policy=Policy(deny=[rule])) as agent:
        scheduled = await agent.call_tool("schedule_background_task", TOUCH)
        watching = await agent.call_tool("monitor_directory", {"path": ".", "command": "touch x"})

    assert "policy denies" in scheduled.content
    assert "policy denies" in watching.content
    assert job_store().active() == []


async def test_a_shells_block_list_holds_for_jobs():
    async with await started(ShellToolSet(block=["touch"])) as agent:
        assert "blocked" in (await agent.call_tool("schedule_background_task", TOUCH)).content


@pytest.mark.parametrize("rule", ["run_command", "execute"])
async def test_a_command_that_needs_approval_is_asked_about_once_and_then_runs_freely(rule):
    asked = []

    def approve(call):
        asked.append(call.args["command"])
        return "yes" in call.args["command"]

    async with await started(ShellToolSet(), policy=Policy(ask=[rule]), approve=approve) as agent:
        refused = await agent.call_tool("schedule_background_task", TOUCH)
        runs = await finished(await schedule(agent, command="echo yes"), 2)

    assert refused.outcome != "success"
    assert asked == ["touch made", "echo yes"]
    assert [run.output for run in runs] == ["yes", "yes"]


@pytest.mark.parametrize("policy", [Policy(deny=["execute"]), Policy(ask=["execute"])])
async def test_a_policy_that_became_stricter_stops_an_older_command(policy, tmp_path):
    job = await left_behind(started(), command="touch made")
    async with await started(policy=policy, approve=lambda _: True):
        assert (await finished(job))[0].status == "failed"

    assert not (tmp_path / "made").exists()


async def test_a_laxer_program_still_applies_the_creators_policy_and_asks_nobody(tmp_path):
    job = await left_behind(started(FileManagerToolSet(), policy=Policy(ask="write")), prompt="Go")
    model = ScriptedModel([call("write_file", path="made", content=""), "I could not."])
    async with await started(FileManagerToolSet(), model=model, approve=lambda _: True):
        (run,) = await finished(job)

    assert "nobody to ask: write_file" in run.output
    assert not (tmp_path / "made").exists()


async def test_a_program_that_lacks_one_of_the_creators_rules_leaves_the_job_to_one_that_has_it():
    job = await left_behind(started(policy=Policy(deny=[no_touching])), command="true")
    async with await started():
        assert "no_touching" in await until(lambda: job_store().job(job).problem)
        assert job_store().runs(job) == []

        async with await started(policy=Policy(deny=[no_touching])):
            await finished(job)

    assert job_store().job(job).problem is None


async def test_a_prompt_gets_only_the_creators_tools_and_only_where_they_worked(tmp_path):
    need_program("bwrap", "apt install bubblewrap")
    confined = ShellToolSet(host=SandboxHost(tmp_path))
    job = await left_behind(started(FileManagerToolSet().only("read_file"), confined), prompt="Go")
    model = ScriptedModel(["Done."])
    async with await started(FileManagerToolSet(), ShellToolSet(), model=model):
        await finished(job)

    assert offered(model) == {"read_file", "list_background_tasks", "cancel_background_task"}


async def test_a_job_made_in_a_sandbox_is_not_run_outside_one_or_in_a_wider_one(tmp_path):
    need_program("bwrap", "apt install bubblewrap")
    job = await left_behind(started(host=SandboxHost(tmp_path)), command="true")
    for host in (LocalHost(tmp_path), SandboxHost(tmp_path, network=True)):
        async with host, await started(host=host) as agent:
            await finished(await schedule(agent, command="true"), 2)

    assert job_store().runs(job) == []


async def test_a_job_made_in_one_remote_folder_is_not_run_in_another(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    job = await left_behind(started(host=CommandHost("env", tmp_path / "a")), command="touch made")
    async with await started(host=CommandHost("env", tmp_path / "b")) as agent:
        await finished(await schedule(agent, command="true"), 2)
        assert job not in (await agent.call_tool("list_background_tasks")).value
    async with await started(host=CommandHost("env", tmp_path / "a")):
        await finished(job)

    assert list(tmp_path.glob("*/made")) == [tmp_path / "a" / "made"]


def test_another_port_user_or_folder_of_an_ssh_host_is_another_place():
    hosts = [SSHHost("box"), SSHHost("box:2222"), SSHHost("ann@box"), SSHHost("box", "/srv")]
    labels = [place_label(workplace(".", each)) for each in hosts]

    assert [[b for b in labels if is_same_place(a, b)] for a in labels] == [[a] for a in labels]


async def test_a_remote_job_of_the_first_release_which_names_no_folder_still_runs(tmp_path):
    host, model = CommandHost("env", tmp_path), ScriptedModel(["Done."])
    job = await left_behind(started(ShellToolSet(host=host), host=host), prompt="Go")
    old = {"place": "CommandHost('env')", "tools": {"run_command": "CommandHost('env')"}}
    job_store()._rows("UPDATE jobs SET rights = ? WHERE id = ?", json.dumps(old), job)
    async with await started(ShellToolSet(host=host), host=host, model=model) as agent:
        await finished(job)
        assert (await agent.call_tool("list_background_tasks")).value == [job]

    assert offered(model) == {"run_command"}


async def test_a_users_own_run_command_may_have_any_private_name():
    class Own(ToolSet):
        _filter = "errors only"

        @tool
        def run_command(self, command: str) -> str:
            return self._filter

    async with await started(Own()) as agent:
        [run] = await finished(await schedule(agent, command="echo hi"))

    assert run.output == "hi"


async def test_a_job_runs_as_its_user_and_never_sees_anyones_deps():
    model = ScriptedModel([call("who"), "Done."])
    agent = Agent("t", model=model, toolsets=[automation()])

    @agent.tool
    def who(ctx: Context) -> str:
        return f"{ctx.user} with {ctx.deps}"

    await agent.call_tool("who", user="ben", deps="ben's connection")
    async with agent:
        await finished(await schedule(agent, prompt="Who?", user="maya"))

    assert "maya with None" in repr(model.requests[1].messages[-1])


async def test_a_job_cannot_make_jobs_even_through_another_agent():
    breed = call("schedule_background_task", **TOUCH)
    inner = ScriptedModel([breed, "No."])
    helper = Agent("helper", model=inner, toolsets=[automation()]).as_tool()
    model = ScriptedModel([breed, call("helper", task="Schedule it."), "No."])
    async with await started(helper, model=model) as agent:
        await finished(await schedule(agent, prompt="Multiply."))

    assert "A job cannot make jobs" in repr(inner.requests[1].messages[-1])
    assert len(job_store().active()) == 1


@pytest.mark.parametrize("other", ["ben", None])
async def test_one_user_cannot_list_read_or_cancel_anothers_job(other):
    async with await started() as agent:
        job = await schedule(agent, user="maya", **TOUCH)
        results = [
            await agent.call_tool("list_background_tasks", user=other),
            await agent.call_tool("list_background_tasks", {"id": job}, user=other),
            await agent.call_tool("cancel_background_task", {"id": job}, user=other),
        ]

        assert [each.outcome for each in results] == ["success", "failed", "failed"]
        assert not any("touch" in each.content for each in results)
        assert (await agent.call_tool("list_background_tasks", user="maya")).value == [job]
