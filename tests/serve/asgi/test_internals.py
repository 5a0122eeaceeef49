"""What is for the programmer reaches no client. Every such text here holds the word `hush`."""

import pytest

from pantheon import Agent, Context, ToolSet, tool
from pantheon.core import events as ev
from pantheon.core.errors import ModelError, SessionError, UsageError
from pantheon.core.messages import Reply, Text, ToolResult
from pantheon.serve.web.callers import Caller
from pantheon.serve.web.routes import ROUTES
from pantheon.serve.web.views import JOB_NOTICE, event_view
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import FileManagerToolSet, SkillsToolSet
from tests.serve.asgi.site import by_cookie, mounted, paused
from tests.serve.web.client import of_kind


class Leaky(ToolSet):
    def instructions(self, ctx):
        return "hush-toolset"

    @tool(effect="read")
    async def crash(self, ctx: Context, n: int = 1) -> str:
        """hush-description

        Args:
            n: hush-parameter
        """
        await ctx.conversation.save("key", "hush-saved")
        await ctx.conversation.notify("hush-notice")
        raise RuntimeError("hush-traceback")

    @tool(effect="read", available=lambda _: int("hush-reason"))
    def absent(self) -> str:
        """Never there."""


class Failing:
    """Follows a script, and then fails as a provider does."""

    name = "hush-model"

    def __init__(self, *script):
        self._left, self._model = len(script), ScriptedModel(script)

    async def respond(self, request, on_text=None):
        if not self._left:
            raise ModelError("hush-provider")
        self._left -= 1
        return await self._model.respond(request, on_text)


def leaky_agent():
    helper = Agent("helper", "hush-delegate", model=Failing(call("crash")), toolsets=[Leaky])
    native = Reply((Text("Hello.", {"a": "hush-native"}),), model="hush-name", origin="hush-api")
    model = Failing(call("crash"), call("helper", task="Go."), native)
    toolsets = [Leaky, helper.as_tool(effect="read")]
    return Agent("a", "hush-prompt", model=model, toolsets=toolsets)


async def everything_readable(client):
    path = await client.begin()
    async with client.stream(path) as stream:
        await client.send(path, "One.")
        live = await stream.until("run-end")
        await client.send(path, "Two.")
        live += await stream.until("run-end")
    assert of_kind(live, "run-end", "status") == ["done", "failed"]
    texts = [str(live)]
    for route in ROUTES:
        url = route.path.replace("{id}", path.rpartition("/")[2])
        for view in ("default", "full", "html") * (route.method == "GET" and not route.is_static):
            async with client.http.get(url, params={"view": view, "follow": "false"}) as response:
                assert response.status < 500, route
                texts.append(await response.text())
    return "\n".join(texts)


async def test_by_default_no_route_shows_anything_internal():
    async with mounted(leaky_agent()) as site:
        text = await everything_readable(site.by("ann"))

    assert "Hello." in text
    assert "hush" not in text


async def test_show_internals_shows_it_all_to_those_it_names():
    async with mounted(leaky_agent(), show_internals=lambda r: by_cookie(r) == "dev") as site:
        text = await everything_readable(site.by("dev"))
        assert "hush" not in str(await site.by("ann").ask("GET", "/toolsets"))

    kinds = "prompt toolset description parameter saved notice traceback reason model provider"
    assert [each for each in f"{kinds} delegate native".split() if f"hush-{each}" not in text] == []


@pytest.mark.parametrize("kind", [UsageError, SessionError, ModelError, OSError])
async def test_the_error_of_a_toolset_that_cannot_start_goes_to_the_log_only(kind, caplog):
    def broken(ctx):
        raise kind("hush-dsn")

    async with mounted(Agent("a", model=ScriptedModel([]), toolsets=[broken])) as site:
        ann = site.by("ann")
        path = await ann.begin()
        answers = [
            await ann.ask("POST", f"{path}/messages", {"text": "Hi."}, status=409),
            await ann.ask("GET", f"{path}/events?follow=false"),
        ]
        assert "hush-dsn" in caplog.text
        answers.append(await ann.ask("GET", "/toolsets", status=500))

    assert "hush" not in str(answers)


async def test_a_mistake_in_a_request_is_still_explained():
    async with mounted(leaky_agent()) as site:
        ann = site.by("ann")
        path = await ann.begin()
        for route, body, status, words in [
            ("messages", {"text": " "}, 400, "empty"),
            ("messages", {"txt": "a"}, 400, "`txt`"),
            ("resume", {}, 409, "nothing to resume"),
            ("steer", {"text": "a"}, 409, "no run"),
        ]:
            assert words in (await ann.ask("POST", f"{path}/{route}", body, status=status))["error"]


@pytest.mark.parametrize(
    "event",
    [
        ev.ModelWaiting("a", "s", "hush", 2.0, 1),
        ev.Compacted("a", "s", 3, "hush"),
        ev.HistoryGiven("a", "s", ({"role": "user", "content": "hush"},)),
        ev.RunStarted("a", "s", "ann", None, ("hush",), (("hush", 1.0),)),
        ev.ApprovalRequested("a", "s", ev.PendingCall("1", "t", {}), {"hush": 1}),
        ev.ToolFinished("a", "s", ev.ToolResult("1", "search_tools", "success", "hush")),
        ev.ToolFinished("a", "s", ev.ToolResult("1", "x_load_skill", "success", "hush")),
        ev.ToolFinished("a", "s", ev.ToolResult("1", "list_background_tasks", "success", "hush")),
        ev.Notice("a", "s", JOB_NOTICE + "Job 1 (a), 9: failed\nhush"),
    ],
    ids=lambda event: event.kind,
)
def test_rarer_events_keep_their_internals_too(event):
    assert "hush" in str(event_view(event, Caller("ann", sees_internals=True)))
    assert "hush" not in str(event_view(event, Caller("ann")))


async def test_a_waiting_call_does_not_show_where_the_users_folder_is(tmp_path):
    model = ScriptedModel([call("write_file", path="a.txt", content="x"), "Done."])
    agent = Agent("a", model=model, toolsets=[FileManagerToolSet])
    async with mounted(agent, folder=tmp_path / "hush", may_approve=lambda *_: True) as site:
        ann = site.by("ann")
        path, call_id = await paused(ann)
        seen = [await ann.ask("GET", "/approvals")]
        after = await ann.resume(path, {call_id: {"approved": True, "remember": True}})
        await ann.until(path, after=after)
        seen += [await ann.ask("GET", path + end) for end in ("", "/events?follow=false")]

    assert seen[1]["grants"]
    assert "hush" not in str(seen)


@pytest.mark.parametrize(
    ("name", "shown"), [("load_skill", ""), ("my_load_skill", ""), ("download_skill", "Text.")]
)
def test_a_result_is_kept_back_by_its_tools_name_and_not_by_the_end_of_a_word(name, shown):
    event = ev.ToolFinished("a", "s", ToolResult("1", name, "success", "Text."))
    assert event_view(event, Caller("ann"))["content"] == shown


@pytest.fixture
def skills(tmp_path):
    (tmp_path / "forms").mkdir()
    (tmp_path / "forms/SKILL.md").write_text("---\nname: forms\ndescription: Forms\n---\nhush")
    return SkillsToolSet("skills", tmp_path)


def delegating_to(helper):
    model = ScriptedModel([call("a", task="Go."), "Done."])
    return Agent("b", model=model, toolsets=[helper.as_tool(effect="read")])


async def read_after_one_run(agent):
    async with mounted(agent) as site:
        ann = site.by("ann")
        path = await ann.begin()
        async with ann.stream(path) as stream:
            await ann.send(path, "Go.")
            events = await stream.until("run-end")
        async with ann.http.get(f"{path}/trace", params={"view": "full"}) as response:
            return events, await response.text()


@pytest.mark.parametrize("is_delegated", [False, True])
async def test_a_renamed_tools_result_is_kept_back_too(skills, is_delegated):
    model = ScriptedModel([call("x_open", name="forms"), "Done."])
    agent = Agent("a", model=model, toolsets=[skills.renamed({"load_skill": "open"}).prefixed("x")])
    if is_delegated:
        agent = delegating_to(agent)

    events, trace = await read_after_one_run(agent)

    assert "hush" in str(model.requests[-1].messages)
    assert of_kind(events, "tool-result", "tool_name")[0] == "x_open"
    assert "hush" not in f"{events}{trace}"


@pytest.mark.parametrize(("name", "status"), [("open", "blocked"), ("my_load_skill", "done")])
async def test_a_factory_cannot_rename_such_a_tool_past_recognition(skills, name, status):
    model = ScriptedModel([call(name, name="forms"), "Done."])
    helper = Agent("a", model=model, toolsets=[lambda: skills.renamed({"load_skill": name})])

    events, trace = await read_after_one_run(delegating_to(helper))

    assert events[-1]["status"] == status
    assert "hush" not in f"{events}{trace}"
