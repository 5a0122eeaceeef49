import asyncio
import itertools

import pytest
from pydantic import BaseModel, Field, SecretStr

from pantheon import Agent, Approve, Deny, Policy, ToolSet, tool
from pantheon.errors import SessionError, UsageError
from pantheon.testing import ScriptedModel, call

DENIED = "Action denied by user"
TICKETS = itertools.count()


class Disk(ToolSet):
    def __init__(self):
        self.done = []

    @tool(effect="read")
    def look(self):
        self.done.append("look")

    @tool(effect="write", preview=lambda self, path, wipe: f"-{path}")
    def remove(self, path: str, wipe: bool = False):
        self.done.append(path)

    @tool(effect="write")
    def stamp(self, ticket: int = Field(default_factory=lambda: next(TICKETS))):
        return ticket

    @tool
    def run_command(self, command: str): ...


def make(*steps, policy=None, **options):
    disk, model = Disk(), ScriptedModel([*steps, "Done."])
    policy = policy or Policy(ask=["write"])
    return Agent("t", model=model, toolsets=[disk], policy=policy, **options), disk, model


async def test_a_free_an_approved_and_a_denied_call_each_get_their_due():
    seen = []

    def approve(call):
        seen.append((call.tool_name, call.args, call.preview))
        return call.args["path"] == "a"

    agent, disk, _ = make(
        [call("look"), call("remove", path="a"), call("remove", path="b")], approve=approve
    )

    run = await agent.run("Go.")

    assert disk.done == ["look", "a"]
    assert [each.outcome for each in run.results] == ["success", "success", "denied"]
    assert (run.status, run.results[2].content) == ("done", DENIED)
    assert seen[0] == ("remove", {"path": "a", "wipe": False}, "-a")


@pytest.mark.parametrize(("args", "wanted"), [({"wipe": "true"}, True), ({}, False)])
async def test_a_rule_sees_the_final_arguments(args, wanted):
    policy = Policy(ask=[lambda call: call.args["wipe"] is wanted])
    agent, _, _ = make(call("remove", path="a", **args), policy=policy)

    assert (await agent.run("Go.")).status == "paused"


@pytest.mark.parametrize(
    "options",
    [
        {"policy": Policy(ask=[lambda call: 1 / 0]), "approve": lambda call: True},
        {"policy": Policy(ask=["remove"], deny=["Disk"], allow=["remove"])},
        {"approve": lambda call: 1 / 0},
        {"approve": lambda call: "no"},
        {"approve": lambda call: None},
        {},
    ],
)
async def test_in_doubt_nothing_runs(options):
    agent, disk, _ = make(**options)

    result = await agent.call_tool("remove", {"path": "a"})

    assert (result.outcome, result.content, disk.done) == ("denied", DENIED, [])


async def test_an_approver_cannot_change_a_call_by_accident():
    def approve(call):
        call.args["path"] = "b"
        return True

    agent, disk, _ = make(call("remove", path="a"), approve=approve)
    await agent.run("Go.")

    assert disk.done == ["a"]


async def test_changed_arguments_are_validated_judged_again_and_told_to_the_model():
    answers = iter([{"path": "b"}, {"path": ["c"]}, {"path": "/"}])
    agent, disk, model = make(
        [call("remove", path="a")] * 3,
        policy=Policy(ask=["write"], deny=[lambda call: call.args["path"] == "/"]),
        approve=lambda call: Approve(args=next(answers)),
    )

    run = await agent.run("Go.")

    assert disk.done == ["b"]
    assert [each.outcome for each in run.results] == ["success", "failed", "denied"]
    assert "changed the arguments" in model.requests[1].messages[-1].text


async def test_an_approval_is_remembered_for_its_conversation_only():
    asked = []
    remove = call("remove", path="a")
    agent, disk, _ = make(
        remove, remove, "One.", remove, approve=lambda c: asked.append(c) or Approve(remember=True)
    )

    await agent.run("Go.")
    await agent.run("Go.")

    assert (len(asked), len(disk.done)) == (2, 3)


async def test_a_paused_run_keeps_its_order_and_runs_each_call_once():
    agent, disk, _ = make(
        [call("look"), call("remove", path="a"), call("look"), call("remove", path="b")]
    )

    paused = await agent.run("Go.")
    first, second = paused.pending
    still = await agent.resume(paused.session_id, {second.id: Deny("Keep it.")})
    assert (paused.status, still.pending, disk.done) == ("paused", [first], ["look"])
    done = await agent.resume(paused.session_id, {first.id: True})

    assert (done.status, disk.done) == ("done", ["look", "a", "look"])
    assert still.results[0].content == f"{DENIED}: Keep it."
    with pytest.raises(SessionError, match="No call"):
        await agent.resume(paused.session_id, {first.id: True})


async def test_two_resumes_at_once_run_the_call_once():
    agent, disk, _ = make(call("remove", path="a"))
    paused = await agent.run("Go.")
    resumes = [agent.resume(paused.session_id, {paused.pending[0].id: True}) for _ in range(2)]

    outcomes = await asyncio.gather(*resumes, return_exceptions=True)

    assert disk.done == ["a"]
    assert sum(isinstance(each, SessionError) for each in outcomes) == 1


async def test_a_default_that_moves_runs_as_it_was_shown():
    agent, _, _ = make(call("stamp"))
    paused = await agent.run("Go.")

    done = await agent.resume(paused.session_id, {paused.pending[0].id: True})

    assert done.results[0].value == paused.pending[0].args["ticket"]


async def test_a_new_prompt_denies_what_was_pending():
    agent, disk, model = make(call("remove", path="a"))
    await agent.chat("Go.")

    await agent.chat("Never mind.")

    assert (disk.done, model.requests[1].messages[2].outcome) == ([], "denied")


async def test_a_bad_decision_is_refused_and_the_call_stays_pending():
    agent, _, _ = make(call("remove", path="a"))
    paused = await agent.run("Go.")

    with pytest.raises(UsageError, match="A decision is"):
        await agent.resume(paused.session_id, {paused.pending[0].id: "no"})

    [session] = await agent.sessions(status="paused")
    assert session.pending == paused.pending


@pytest.mark.parametrize(
    ("command", "outcome"),
    [("ls", "success"), ("ls -la 'my dir'", "success"), ("git status -s", "success")]
    + [
        (each, "denied")
        for each in ("ls; touch x", "ls $(touch x)", "ls > x", "ls\ntouch x", "ls `x`", "lsof")
    ]
    + [("ls && x", "denied"), ("ls | x", "denied"), ("git push", "denied"), ("ls '", "denied")],
)
async def test_an_allowed_command_cannot_carry_another(command, outcome):
    agent, _, _ = make(policy=Policy(ask=["execute"], allow=[Policy.command("ls", "git status")]))

    assert (await agent.call_tool("run_command", {"command": command})).outcome == outcome


async def test_a_rule_that_matches_nothing_warns():
    agent, _, _ = make(policy=Policy(deny=["remvoe"]))

    with pytest.warns(UserWarning, match="Did you mean 'remove'"):
        await agent.run("Go.")


async def test_a_tool_given_as_a_rule_is_refused_before_it_can_run():
    sent = []

    def send(to: str):
        sent.append(to)

    agent, _, _ = make(call("send", to="a"), policy=Policy(deny=[send]))
    agent.tool(send)

    with pytest.raises(UsageError, match="name as text"):
        await agent.run("Go.")
    assert sent == []


@pytest.mark.parametrize("rule", ["remove", lambda call: not call.tool_name.startswith("prod_")])
async def test_a_former_name_earns_no_allow(rule):
    policy = Policy(ask=["write"], allow=[rule])
    agent = Agent("t", toolsets=[Disk(), Disk().prefixed("prod")], policy=policy)

    assert (await agent.call_tool("remove", {"path": "a"})).outcome == "success"
    assert (await agent.call_tool("prod_remove", {"path": "a"})).outcome == "denied"


async def test_editing_a_pending_call_changes_nothing():
    agent, disk, _ = make(call("remove", path="a"))
    paused = await agent.run("Go.")

    paused.pending[0].args["path"] = "/"
    paused.events[-2].call.args["path"] = "/"
    await agent.resume(paused.session_id, {paused.pending[0].id: True})

    assert disk.done == ["a"]


async def test_an_approver_sees_hidden_fields_and_a_secret_survives_the_pause():
    class Mail(BaseModel):
        sender: str = Field(alias="from")
        bcc: str = Field(exclude=True)

    agent, _, _ = make(call("send", mail={"from": "a", "bcc": "b"}, key="hunter2"))

    @agent.tool(effect="write")
    def send(mail: Mail, key: SecretStr, n: int = Field(default_factory=lambda: next(TICKETS))):
        return key.get_secret_value()

    paused = await agent.run("Go.")
    done = await agent.resume(paused.session_id, {paused.pending[0].id: True})

    assert paused.pending[0].args["mail"] == {"from": "a", "bcc": "b"}
    assert done.results[0].value == "hunter2"


async def test_an_approval_does_not_move_to_another_toolset():
    agent, _, _ = make(call("remove", path="a"))
    paused, other = await agent.run("Go."), Disk()
    other.name = "prod"
    await agent.detach("Disk")
    await agent.toolset(other)

    done = await agent.resume(paused.session_id, {paused.pending[0].id: True})

    assert (done.results[0].outcome, other.done) == ("failed", [])
