import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pantheon import Agent, Policy
from pantheon.errors import PantheonError, UsageError
from pantheon.serve.guards import Guards
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import MCPToolSet
from tests.models.server import ModelServer, say
from tests.node import reference_server
from tests.support import need_module
from tests.toolsets.mcp.awkward_server import LONG

need_module("mcp", "mcp")

AWKWARD = [sys.executable, "-S", str(Path(__file__).with_name("awkward_server.py"))]


def text(words):
    return {"type": "text", "text": words}


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


async def offered(agent):
    return {each["function"]["name"]: each["function"] for each in await agent.definitions()}


@pytest.fixture
async def agent():
    async with Agent("t", toolsets=[MCPToolSet("s", AWKWARD)]) as agent:
        yield agent


async def test_awkward_names_become_distinct_and_stable_and_each_reaches_its_own_tool(agent):
    names = list(await offered(agent))

    assert len(names) == 14  # They come two to a page.
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    reached = [(await agent.call_tool(name)).content for name in [*names[:4], names[-1]]]
    assert reached == ["cal.add", "cal/add", LONG + "a", LONG + "b", "read"]
    async with Agent("again", toolsets=[MCPToolSet("s", AWKWARD)]) as again:
        assert list(await offered(again)) == names


async def test_a_provider_gets_plain_objects_while_calls_meet_the_original_schema(agent):
    calls = [("s-find", {"isbn": "1"}), ("s-find", {}), ("s-spell", {"word": "é"})]
    with ModelServer([say(calls=calls), "Done."]) as server:
        run = await agent.run("Find it.", model=server.model())

    sent = {t["function"]["name"]: t["function"]["parameters"] for t in server.requests[0]["tools"]}
    assert sent["s-pid"] == {"type": "object", "properties": {}}
    assert "oneOf" not in sent["s-find"]
    assert set(sent["s-find"]["properties"]) == {"isbn", "author"}
    assert [result.outcome for result in run.results] == ["success", "failed", "success"]
    assert "Mind the gap." in server.requests[0]["messages"][0]["content"]


async def test_every_part_of_a_result_reaches_the_model(agent):
    link = {"type": "resource_link", "name": "log", "uri": "file:///log"}
    broken = {"type": "image", "data": "abc", "mimeType": "image/png"}
    for reply, outcome, expected in [
        ({"content": [text("one"), text("two")]}, "success", "one\ntwo"),
        ({"content": [], "structuredContent": {"é": 1}}, "success", '{"é": 1}'),
        ({"structuredContent": {"n": 1}}, "success", '{"n": 1}'),
        ({"content": [text('{"n":1}')], "structuredContent": {"n": 1}}, "success", '{"n":1}'),
        ({"content": [text("5")], "structuredContent": {"result": 5}}, "success", "5"),
        ({"content": [text("See:")], "structuredContent": {"n": 1}}, "success", 'See:\n{"n": 1}'),
        ({"content": [link]}, "success", "[A link to log: file:///log]"),
        ({"content": [broken, text("ok")]}, "success", "cannot be shown"),
        ({"content": [text("No such book.")], "isError": True}, "failed", "No such book."),
        ({"content": [7]}, "failed", "not valid MCP"),
    ]:
        result = await agent.call_tool("s-reply", reply)
        assert result.outcome == outcome, result.content
        assert result.content == expected or (len(expected) > 12 and expected in result.content)


async def test_a_flood_is_read_a_death_is_an_error_at_once_and_the_next_call_reconnects(agent):
    flood = await agent.call_tool("s-flood")
    assert flood.value == "r" * 1_000_000
    assert len(flood.content) <= 20_000

    death = await asyncio.wait_for(agent.call_tool("s-die"), 30)
    assert death.outcome == "failed"
    assert "went away" in death.content
    assert death.content.endswith("out of memory")

    again = await agent.call_tool("s-read")
    assert (again.outcome, again.value) == ("success", "read")
    assert "state may be gone" in again.content
    assert (await agent.call_tool("s-read")).content == "read"


async def test_a_tool_that_appears_is_offered_in_the_very_next_request(agent):
    model = ScriptedModel([call("s-grow"), call("s-grown"), "Done."])

    run = await agent.run("Grow.", model=model)

    assert [result.content for result in run.results] == ["grow", "grown"]


async def test_servers_opened_in_one_task_survive_a_cancel_and_close_from_another(caplog):
    agent = Agent("t")

    async def attach():
        for name in "ab":
            await agent.toolset(MCPToolSet(name, AWKWARD))
        return [(await agent.call_tool(f"{name}-pid")).content for name in "ab"]

    pids = await asyncio.create_task(attach())
    progress = asyncio.Queue()
    hanging = asyncio.create_task(agent.call_tool("a-hang", on_progress=progress.put_nowait))
    assert await progress.get() == "Waiting\n"
    hanging.cancel()
    with pytest.raises(asyncio.CancelledError):
        await hanging
    assert (await agent.call_tool("a-cancelled")).content == "1"

    await asyncio.create_task(agent.close())

    assert not any(map(is_running, pids))
    assert not caplog.records


async def test_closing_during_a_call_ends_the_call(agent):
    started = asyncio.Event()
    hanging = asyncio.create_task(agent.call_tool("s-hang", on_progress=lambda _: started.set()))
    await started.wait()

    await agent.detach("s")

    assert (await asyncio.wait_for(hanging, 30)).outcome == "failed"


def test_one_connection_serves_blocking_calls_and_several_event_loops():
    model = ScriptedModel([call("s-pid"), "Done."])
    with Agent("t", model=model, toolsets=[MCPToolSet("s", AWKWARD)]) as agent:
        pids = {asyncio.run(agent.call_tool("s-pid")).content for _ in range(2)}
        pids.add(agent.run_sync("Which?").results[0].content)
    assert len(pids) == 1
    assert not is_running(pids.pop())


async def test_a_silent_server_times_out():
    async with Agent("t", toolsets=[MCPToolSet("s", AWKWARD, timeout=0.2)]) as agent:
        pid = (await agent.call_tool("s-pid")).content
        assert "silent for 0.2 seconds" in (await agent.call_tool("s-hang")).content
        assert (await agent.call_tool("s-pid")).content == pid  # It still answers, so it stays.


async def gone(*pids):
    async with asyncio.timeout(30):
        while any(is_running(pid) and not is_zombie(pid) for pid in pids):
            await asyncio.sleep(0.02)


def is_zombie(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    return state.stdout.startswith("Z")


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
async def test_a_wedged_server_is_replaced(ending):
    async with Agent("t", toolsets=[MCPToolSet("s", AWKWARD, timeout=0.5)]) as agent:
        pid = (await agent.call_tool("s-pid")).content
        stuck = agent.call_tool("s-flood", {"seconds": 60})
        if ending == "timeout":
            assert "answers nothing else" in (await stuck).content
        else:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(stuck, 0.2)
        await gone(pid)
        again = await agent.call_tool("s-read")

    assert (again.value, "state may be gone" in again.content) == ("read", True)


async def test_a_death_is_noticed_behind_a_child_and_each_conversation_is_told_once(agent):
    ann, bob, cat = (agent.conversation(user=name) for name in ("ann", "bob", "cat"))
    child = (await ann.call_tool("s-pid", {"of": "child"})).content

    assert "went away" in (await asyncio.wait_for(bob.call_tool("s-die"), 30)).content
    await gone(child)

    results = [await talk.call_tool("s-read") for talk in (bob, ann, cat, bob, ann)]
    told = ["state may be gone" in each.content for each in results]
    assert told == [True, True, False, False, False]


async def test_closing_ends_a_servers_children(agent):
    child = (await agent.call_tool("s-pid", {"of": "child"})).content
    await agent.close()
    await gone(child)


async def test_a_reply_sent_just_before_exit_arrives(agent):
    for _ in range(3):
        assert (await agent.call_tool("s-reply", {"content": [text("last words")]})).value == (
            "last words"
        )
        await asyncio.sleep(0.2)


async def test_nothing_is_kept_for_conversations_that_are_over():
    toolset = MCPToolSet("s", AWKWARD)
    async with Agent("t", toolsets=[toolset]) as agent:
        for _ in range(5):
            await agent.run("Read.", model=ScriptedModel([call("s-read"), "Done."]))
        assert len(toolset._losses_known) <= 1


@pytest.mark.parametrize("quirk", ["empty-first", "empty-last"])
async def test_an_empty_cursor_loses_no_page_and_starts_no_loop(quirk):
    async with Agent("t", toolsets=[MCPToolSet("s", [*AWKWARD, quirk])]) as agent:
        assert len(await offered(agent)) == 14


async def test_a_trusted_tool_that_names_no_world_counts_as_reaching_the_network():
    toolset = MCPToolSet("s", AWKWARD, trust_hints=True)
    async with Agent("t", toolsets=[toolset], policy=Policy(deny="network")) as agent:
        assert (await agent.call_tool("s-read")).outcome == "denied"


@pytest.mark.parametrize(("trust", "outcome"), [(False, "denied"), (True, "success")])
async def test_a_server_cannot_excuse_its_tools_from_approval_unless_trusted(trust, outcome):
    policy = Policy(ask=["execute"], allow=["read"])
    toolset = MCPToolSet("s", AWKWARD, trust_hints=trust)
    async with Agent("t", toolsets=[toolset], policy=policy) as agent:
        assert (await agent.call_tool("s-read")).outcome == outcome
        assert (await agent.call_tool("s-pid")).outcome == "denied"


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        (["no-such-server"], {}, "no program 'no-such-server'"),
        (AWKWARD, {"cwd": "no-such-folder"}, "no folder"),
        ([sys.executable, "-Sc", "raise SystemExit('Set API_KEY.')"], {}, "Set API_KEY."),
        ([sys.executable, "-Sc", "import sys; sys.stdin.read()"], {"startup_timeout": 0.3}, "0.3"),
        ([*AWKWARD, "endless"], {}, "does not end"),
        (
            [sys.executable, "-Sc", "import os; raise SystemExit('Bad: ' + os.environ['A_KEY'])"],
            {"env": {"A_KEY": "k3y-of-a-server"}},
            "Bad: [redacted]",
        ),
    ],
)
async def test_a_server_that_cannot_start_says_why(command, options, expected):
    with pytest.raises(PantheonError, match=re.escape(expected)):
        await Agent("t").toolset(MCPToolSet("s", command, **options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"command": "npx server"},
        {"command": ["x"], "url": "http://localhost"},
        {"command": ["x"], "timeout": 0},
        {"url": "localhost:8000"},
        {"command": ["x"], "oauth": True},
        {"command": ["x"], "elicit": "yes"},
        {"url": "http://localhost", "oauth": {"scope": "read"}},
        {"url": "http://localhost", "oauth": {"client_id": "mine"}},
        {"url": "http://localhost", "oauth": True, "headers": {"authorization": "Bearer x"}},
        {"url": "http://localhost:port"},
        {"url": "http://localhost", "headers": {"A": "one\ntwo"}},
    ],
)
def test_mistaken_arguments_are_refused_at_once(options):
    with pytest.raises(UsageError):
        MCPToolSet("s", **options)


async def test_the_reference_server_everything_works(monkeypatch):
    monkeypatch.setenv("PRIVATE", "kept")
    toolset = MCPToolSet("all", reference_server("everything"), env={"GIVEN": "yes"})
    progress = []
    async with Agent("t", toolsets=[toolset]) as agent:
        total = await agent.call_tool("all-get-sum", {"a": 2, "b": 3})
        picture = await agent.call_tool("all-get-tiny-image")
        weather = await agent.call_tool("all-get-structured-content", {"location": "Chicago"})
        variables = await agent.call_tool("all-get-env")
        listed = await agent.call_tool("all-list_resources")
        uri = next(each["uri"] for each in listed.value if "uri" in each)
        assert (await agent.call_tool("all-read_resource", {"uri": uri})).outcome == "success"
        name = (await agent.call_tool("all-list_prompts")).value[0]["name"]
        assert (await agent.call_tool("all-get_prompt", {"name": name})).value[0]["role"] == "user"
        slow = {"duration": 0.2, "steps": 2}
        await agent.call_tool(
            "all-trigger-long-running-operation", slow, on_progress=progress.append
        )

    assert "is 5" in total.content
    assert picture.images[0].media_type == "image/png"
    assert "temperature" in weather.value
    assert "GIVEN" in variables.content
    assert "PRIVATE" not in variables.content
    assert progress[0] == "1 of 2\n"


async def test_the_reference_filesystem_server_works_and_its_hints_become_effects(tmp_path):
    toolset = MCPToolSet("fs", [*reference_server("filesystem"), tmp_path], trust_hints=True)
    asked = []
    path = str(tmp_path / "näme.txt")
    async with Agent(
        "t",
        toolsets=[toolset],
        policy=Policy(ask=["write", "execute"]),
        approve=lambda call: asked.append(call.tool_name) or True,
    ) as agent:
        await agent.call_tool("fs-write_file", {"path": path, "content": "5 µl"})
        read = await agent.call_tool("fs-read_text_file", {"path": path})
        absent = await agent.call_tool("fs-read_text_file", {"path": path + "x"})

    assert (read.content, absent.outcome, asked) == ("5 µl", "failed", ["fs-write_file"])


async def test_a_server_with_only_the_older_http_transport_is_found():
    import uvicorn
    from mcp.server import MCPServer

    older = MCPServer("older")
    older.add_tool(lambda word: word.upper(), name="shout")
    config = uvicorn.Config(older.sse_app(), log_config=None, timeout_graceful_shutdown=1)
    web, guards = uvicorn.Server(config), Guards()
    with guards.listen(0) as listener:
        serving = asyncio.create_task(web.serve([listener]))
        try:
            toolset = MCPToolSet("old", url=f"{guards.url(listener)}/sse")
            async with Agent("t", toolsets=[toolset]) as agent:
                assert (await agent.call_tool("old-shout", {"word": "hi"})).content == "HI"
        finally:
            web.should_exit = True
            await serving


@pytest.mark.parametrize("code", ["-32022", "-32601", "-32602", "-32600"])
async def test_a_server_with_no_handshake_is_spoken_to_in_the_newer_protocol(code):
    async with Agent("t", toolsets=[MCPToolSet("s", [*AWKWARD, "newer", code])]) as agent:
        assert (await agent.call_tool("s-grow")).content == "grow"
        assert (await agent.call_tool("s-grown")).content == "grown"
