"""Repeated requests, edits and long files, through the API."""

import asyncio
from base64 import b64encode

import pytest

from pantheon import Agent, Blocked, Middleware
from pantheon.session.sqlite import SqliteStore
from pantheon.testing import ScriptedModel
from pantheon.toolsets import FileManagerToolSet, ShellToolSet
from tests.serve.web.client import served
from tests.support import need_program


def agent(*script, **options):
    return Agent("a", model=ScriptedModel(script or ["Yes."] * 9), **options)


def file(name, size):
    return {"name": name, "data": b64encode(b"1,2\n" * (size // 4)).decode()}


async def prompts(client, path):
    """Return the text of each prompt in the log, by its event's id."""
    events = await client.until(path, "caught-up")
    asked = (each for each in events if each["event"] == "model-request")
    return {each["id"]: " ".join(part["content"] for part in each["messages"]) for each in asked}


async def say(client, path, text, **more):
    await client.until(path, after=await client.send(path, text, **more))


async def test_a_key_counts_once_at_the_same_time_and_after_a_restart():
    async with served(agent()) as client:
        path, other = await client.begin(), await client.begin()
        answers = await asyncio.gather(*(client.send(path, "Pay.", key="k") for _ in range(5)))
        await client.until(path)
        await say(client, other, "Mine.", key="k")
    async with served(agent()) as client:
        assert {await client.send(path, "Pay.", key="k")} == set(answers)
        await say(client, path, "Pay.", key="another")
        assert list((await prompts(client, path)).values()) == ["Pay.", "Pay."]
        assert list((await prompts(client, other)).values()) == ["Mine."]


async def test_a_key_counts_once_when_its_twin_ran_on_another_worker_meanwhile(monkeypatch):
    reading = SqliteStore.read
    async with served(agent()) as one, served(agent()) as two:
        path = await one.begin()

        async def twice(text, **more):
            async def overtaken(*given):
                monkeypatch.setattr(SqliteStore, "read", reading)
                log = await reading(*given)
                await say(two, path, text, **more)
                return log

            monkeypatch.setattr(SqliteStore, "read", overtaken)
            await say(one, path, text, **more)
            return await prompts(one, path)

        [first] = await twice("Pay.", key="k")
        assert list((await twice("Pay 2.", key="e", replaces=first)).values()) == ["Pay.", "Pay 2."]


async def test_a_refused_edit_can_be_sent_again_but_one_from_a_stale_tab_cannot():
    class NoSecrets(Middleware):
        async def prompt(self, ctx, prompt):
            if "secret" in prompt.text:
                raise Blocked("No secrets.")
            return prompt

    model = ScriptedModel(["Yes."] * 4)
    async with served(Agent("a", model=model, middleware=[NoSecrets()])) as client:
        path = await client.begin()
        await say(client, path, "One.", files=[file("a.csv", 8)])
        await say(client, path, "Two.")
        first, second = await prompts(client, path)

        async def refused(status, text, replaces):
            body = {"text": text, "replaces": replaces, "key": "k", "keep_files": False}
            await client.ask("POST", f"{path}/messages", body, status=status)

        await refused(409, "No prompt has that id.", "1")
        await refused(400, " ", first)
        assert (await client.ask("GET", path))["title"] == "One."
        await refused(409, "A secret.", first)
        await say(client, path, "Uno.", replaces=first, key="k", keep_files=False)
        await client.send(path, "Uno.", replaces=first, key="k", keep_files=False)
        for stale in (first, second):
            body = {"text": "Late.", "replaces": stale}
            await client.ask("POST", f"{path}/messages", body, status=409)
        assert (await client.ask("GET", path))["title"] == "Uno."

    assert [each.text for each in model.requests[-1].messages] == ["Uno."]
    assert len(model.requests) == 3


async def test_files_that_are_too_long_together_go_where_a_shell_can_read_them(tmp_path):
    need_program("bash", "apt install bash")
    async with served(agent(toolsets=[ShellToolSet("sh", tmp_path / "new")])) as client:
        path = await client.begin()
        await say(client, path, "Sum.", files=[file("b.csv", 150_000), file("a.csv", 100_000)])
        [prompt] = (await prompts(client, path)).values()

    [saved] = (tmp_path / "new" / "uploads").iterdir()
    assert (saved.name[-6:], saved.stat().st_size) == ("-b.csv", 150_000)
    assert f"uploads/{saved.name}" in prompt
    assert 100_000 < len(prompt) < 102_000


@pytest.mark.parametrize(("size", "status"), [(20_000, 202), (40_000, 400)])
async def test_with_no_workspace_only_a_file_that_cannot_fit_is_refused(tmp_path, size, status):
    model = ScriptedModel(["Yes."])
    model.context_window = 8000
    toolsets = [FileManagerToolSet("files", tmp_path)]
    async with served(Agent("a", model=model, toolsets=toolsets)) as client:
        path = await client.begin(disabled_toolsets=["files"])
        await client.ask(
            "POST", f"{path}/messages", {"files": [file("a.csv", size)]}, status=status
        )
    assert not list(tmp_path.iterdir())


async def test_an_edit_replaces_typed_text_that_begins_like_a_files_heading():
    async with served(agent()) as client:
        path = await client.begin()
        await say(client, path, "[The file is odd] Why?", files=[file("a.csv", 4)])
        [first] = await prompts(client, path)
        await say(client, path, "Sum it.", replaces=first)
        *_, edited = (await prompts(client, path)).values()

    assert edited.split() == ["Sum", "it.", "[The", "file", "a.csv]", "1,2"]
