import subprocess
import sys

import pytest

from pantheon.agent import Agent
from pantheon.toolsets import FileManagerToolSet
from tests.hosts.fixtures import any_host, sshd
from tests.support import ROOT
from tests.toolsets.files.calls import Calls, fill, snapshot

__all__ = ["any_host", "sshd"]


async def test_all_ten_tools_work_on_every_host(any_host, tmp_path):
    root, start = tmp_path / "project", {"a é.txt": b"Z\xfcrich\r\nn=1\r\n", "x.log": b"n=1"}
    start[".gitignore"] = b"*.log\n"
    fill(root, start)
    (root / "link").symlink_to("x.log")
    async with Agent("t", toolsets=[FileManagerToolSet("files", "project", any_host)]) as agent:
        files = Calls(agent)

        assert (await files.ok("read_file", path="a é.txt")).value == "Zürich\nn=1"
        assert (await files.ok("list_files")).value == [".gitignore", "a é.txt", "link", "x.log"]
        assert (await files.ok("search_files", pattern="n=")).value == ["a é.txt:2: n=1"]
        assert "outside the workspace" in await files.fails("read_file", path="../other")
        assert "Did you mean 'a é.txt'" in await files.fails("read_file", path="a e.txt")
        assert "Cannot write 'project/x.log/y'" in await files.fails(
            "write_file", path="x.log/y", content=""
        )
        await files.ok("edit_file", path="a é.txt", old_string="1", new_string="2")
        await files.ok("patch", diff="*** Update File: a é.txt\n n=2\n+m=3\n")
        await files.ok("move_file", source="a é.txt", destination="d/b")
        await files.ok("create_file", path="c", content="1")
        await files.ok("write_file", path="x.log", content="2")
        await files.ok("delete_file", path="link")
        assert (root / "d/b").read_bytes() == b"Z\xfcrich\r\nn=2\r\nm=3\r\n"
        for path in ("link", "x.log", "c", "d/b", "a é.txt", "a é.txt"):
            await files.ok("undo_edit", path=path)

    assert snapshot(root) == start | {"link": b"n=1"}


def test_the_example_renames_a_setting_and_keeps_each_files_form():
    example = [sys.executable, ROOT / "examples/files_rename_setting.py"]

    printed = subprocess.run(example, capture_output=True, text=True, check=True).stdout

    assert "settings.ini:2: timeout = 30" in printed
    assert "No matches." in printed
    assert r'\treturn open_db(db["timeout_seconds"])' in printed
    assert r"Z\xfcrich office: set timeout_seconds" in printed


@pytest.mark.model
async def test_the_embedded_model_reads_and_writes_files(root, local_model):
    fill(root, {"notes.txt": "Host: example.org\nPort: 8731\n"})
    toolsets = [FileManagerToolSet("files", root)]
    async with Agent("t", model=local_model, toolsets=toolsets, max_turns=4) as agent:
        answer = await agent.run("Read the file notes.txt. What is the Port?")
        await agent.run("Write 'hello world' to out.txt.")

    assert "8731" in answer.content
    assert (root / "out.txt").read_text().strip() == "hello world"
