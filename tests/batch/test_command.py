import json
import signal
import subprocess

import pexpect
import pytest

from pantheon.cli import main
from tests.batch.commands import LAB, PANTHEON, batch, lines, rows, until, write_tasks
from tests.batch.lab import ask
from tests.models.server import ModelServer, say


def command(folder, tasks, *flags):
    return ["batch", str(write_tasks(folder, tasks)), "--out", str(folder / "out"), *flags]


def test_the_summary_gives_pass_rate_tool_errors_and_tokens(tmp_path, capsys):
    tasks = [{"prompt": "a", "expected": "a"}, {"prompt": ask("fail"), "expected": "b"}]

    assert main(command(tmp_path, tasks, "--agent", LAB)) == 0
    text = capsys.readouterr().out
    assert main(command(tmp_path, tasks, "--agent", LAB, "--json")) == 0

    assert all(each in text for each in ("50.0% (1 of 2)", "1 of 1 calls", "30 in, 6 out"))
    assert json.loads(capsys.readouterr().out)["pass_rate"] == 0.5


@pytest.mark.parametrize(
    ("prompt", "flag", "code", "status"),
    [("raise", "--quiet", 1, "failed"), (ask("nap", seconds=99), "--max-seconds=.05", 4, "limit")],
)
def test_the_exit_code_tells_of_tasks_that_did_not_finish(tmp_path, prompt, flag, code, status):
    assert main(command(tmp_path, [prompt], "--agent", LAB, flag)) == code
    assert rows(tmp_path / "out")[0]["status"] == status


def test_a_write_is_denied_until_the_batch_is_retried_with_yes(tmp_path, capsys):
    words = command(tmp_path, [ask("save", text="x")], "--agent", LAB)
    note = tmp_path / "out/workspaces/1/note.txt"

    assert (main(words), note.exists()) == (3, False)
    assert "--yes --retry" in capsys.readouterr().err
    assert (main([*words, "--yes", "--retry"]), note.exists()) == (0, True)


def test_with_no_agent_the_chosen_toolsets_work_in_each_tasks_workspace(tmp_path, monkeypatch):
    writes = [say(calls=[("write_file", {"path": "a.txt", "content": text})]) for text in "xy"]
    with ModelServer([writes[0], "Done.", writes[1], "Done."]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        flags = ["--model=openai/m", "--toolsets=file", "--yes", "--concurrency=1"]

        assert main(command(tmp_path, ["one", "two"], *flags)) == 0

    assert [(tmp_path / f"out/workspaces/{n}/a.txt").read_text() for n in (1, 2)] == ["x", "y"]


@pytest.mark.parametrize(("how", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_batch_that_was_stopped_goes_on_and_none_may_share_its_folder(tmp_path, how, code):
    log, gate, out = tmp_path / "log", tmp_path / "gate", tmp_path / "out"
    tasks = [ask("wait_for", path=str(gate)), *[ask("nap", log=str(log))] * 20]
    words = command(tmp_path, tasks, "--agent", LAB)
    with batch(words[1], out, stderr=subprocess.DEVNULL) as process:
        until(lambda: len(rows(out)) == 20)
        assert main(words) == 2
        process.send_signal(how)
        assert process.wait() == code
    gate.touch()

    assert main(words) == 0

    assert sorted(row["id"] for row in rows(out)) == list(range(1, 22))
    assert len(lines(log)) == 20


def test_a_terminal_gets_a_progress_bar(tmp_path):
    words = [*PANTHEON, *command(tmp_path, ["a", "b"], "--agent", LAB)]

    with pexpect.spawn(words[0], words[1:], encoding="utf-8", timeout=120) as terminal:
        terminal.expect("━.*2 of 2 tasks")
        terminal.expect(pexpect.EOF)
