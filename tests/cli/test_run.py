import io
import json
import re
import signal
import subprocess
import sys
import threading

import pytest
import yaml

from pantheon import Agent
from pantheon.cli import main
from pantheon.testing import ScriptedModel
from tests.cli.screen import environment
from tests.models.server import ModelServer, Raw, say
from tests.serve import guarded

WRITE = say(calls=[("write_file", {"path": "a.txt", "content": "x"})])
COMMAND = [sys.executable, "-m", "pantheon"]


@pytest.fixture
def server(monkeypatch, workdir):
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("PANTHEON_MODEL", "openai/test")
        yield server


def last_message(server):
    return server.requests[-1]["messages"][-1]["content"]


def test_the_answer_alone_goes_to_standard_output_with_no_escapes(server, capsys):
    server.script += ["\x1b[31mIt is 4.\x1b[2J"]

    assert main(["run", "What is", "2+2?", "--toolsets", "file"]) == 0

    assert capsys.readouterr() == ("It is 4.\\x1b[2J\n", "")
    assert last_message(server) == "What is 2+2?"
    assert len(server.requests[0]["tools"]) == 4


def test_a_printed_trace_is_valid_yaml(server, workdir, capsys):
    (workdir / "n.txt").write_text("42 \x1b[2J")
    server.script += [say(calls=[("read_file", {"path": "n.txt"})]), "It says: 42"]

    assert main(["run", "Read it", "--toolsets", "file-manager", "--trace", "-"]) == 0

    out, err = capsys.readouterr()
    events = [document["event"] for document in yaml.safe_load_all(out)]
    assert events == ["setup", "model-request", "model-response", "tool-result", "model-response"]
    assert "\x1b" not in out
    assert err == "It says: 42\n"


def test_with_no_terminal_a_write_is_denied_unless_yes_is_given(server, workdir, capsys):
    server.script += [WRITE, "I could not.", WRITE, "Done."]

    assert main(["run", "Write"]) == 3
    assert "--yes" in capsys.readouterr().err
    assert not (workdir / "a.txt").exists()

    assert main(["run", "Write", "--yes", "--json"]) == 0
    run = json.loads(capsys.readouterr().out)
    assert (run["status"], run["content"]) == ("done", "Done.")
    assert run["results"][0]["args"] == {"path": "a.txt", "content": "x"}
    assert (workdir / "a.txt").read_text() == "x"


def test_resume_goes_on_with_the_last_conversation(server, capsys):
    assert main(["run", "Again", "--resume"]) == 2
    server.script += ["One.", "Two."]

    assert main(["run", "Count"]) == main(["run", "--resume", "Again"]) == 0

    assert server.requests[-1]["messages"][-2]["content"] == "One."


def test_resume_takes_an_id_that_a_program_chose(server, settings, own_home):
    settings("store: shared.db")
    with Agent("shop", model=ScriptedModel(["Ordered."]), store=own_home / "shared.db") as shop:
        shop.run_sync("Order tea.", session="order-17")
    server.script += ["Hello.", "Refunded."]

    assert main(["run", "Hi"]) == main(["run", "--resume", "order-17", "Refund it."]) == 0

    said = [each["content"] for each in server.requests[-1]["messages"][-2:]]
    assert said == ["Ordered.", "Refund it."]


@pytest.mark.parametrize(
    ("words", "sent"),
    [
        (["run"], "Zürich\nBern"),
        ([], "Zürich\nBern"),
        (["run", "Sort", "-"], "Sort\n\nZürich\nBern"),
    ],
)
def test_standard_input_is_read_in_any_encoding(server, monkeypatch, words, sent):
    piped = io.BytesIO("Zürich\r\nBern\r\n".encode("utf-16"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    server.script += ["Ok."]

    assert main(words) == 0
    assert last_message(server) == sent


@pytest.mark.parametrize(("data", "said"), [(b" \n", "no prompt"), (bytes(range(256)) * 4, "text")])
def test_useless_input_is_refused(server, monkeypatch, capsys, data, said):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))

    assert main(["run"]) == 2
    assert said in capsys.readouterr().err


def test_piped_input_is_added_to_the_prompt(server):
    server.script += ["Ok."]

    subprocess.run([*COMMAND, "run", "Sum"], input=b"1 2", env=environment(), check=True)

    assert last_message(server) == "Sum\n\n1 2"


def test_a_silent_pipe_is_not_waited_for_and_ctrl_c_ends_the_run(server):
    asked, done = threading.Event(), threading.Event()
    server.script += [lambda _: (asked.set(), done.wait(90), "Late.")[-1]]
    pipes = dict.fromkeys(["stdin", "stderr"], subprocess.PIPE)

    with subprocess.Popen([*COMMAND, "run", "Hi"], env=environment(), **pipes) as process:
        assert asked.wait(90)
        process.send_signal(signal.SIGINT)
        code, errors = process.wait(90), process.stderr.read()
    done.set()

    assert code == 130
    assert b"Traceback" not in errors


def test_a_models_failure_is_one_message_and_exit_code_1(server, capsys):
    server.script += [Raw({"error": {"message": "Bad key \x1b[2J"}}, status=401)]

    assert main(["run", "Hi", "--json"]) == 1

    out, err = capsys.readouterr()
    assert json.loads(out)["status"] == "failed"
    assert err.startswith("pantheon: ")
    assert "\x1b" not in out + err


OWN = """
from pantheon import Agent
from pantheon.testing import ScriptedModel, call
endless = Agent("e", model=ScriptedModel([call("x")] * 3), max_turns=2)
faulty = Agent("f", lambda: {}["greeting"], model=ScriptedModel(["Hi"]))
"""


def test_what_a_users_code_prints_stays_out_of_the_output(server, workdir, capsys):
    code = "from pantheon import tool\nprint('loading')\n@tool\ndef noisy(): print('debug')"
    (workdir / "mine.py").write_text(code)
    server.script += [say(calls=[("noisy", {})]), "Done."]

    assert main(["run", "Go", "--toolsets", "mine.py", "--yes"]) == 0
    assert capsys.readouterr() == ("Done.\n", "loading\ndebug\n")


def test_a_limit_has_its_own_exit_code(workdir, capsys):
    (workdir / "own.py").write_text(OWN)

    assert main(["run", "Go", "--agent", "own.py:endless"]) == 4
    assert "max_turns" in capsys.readouterr().err


def test_an_exception_in_the_users_code_is_one_line_that_says_where(workdir, capsys):
    (workdir / "own.py").write_text(OWN)

    assert main(["run", "Go", "--agent", "own.py:faulty"]) == 1
    assert "own.py, line 5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["rnu"], "Did you mean 'run'"),
        (["what is this?"], "pantheon run"),
        (["serve", "mpc"], "Did you mean 'mcp'"),
        (["run", "Hi", "--toolsets", "fil"], "Did you mean 'file'"),
        (["run", "Hi", "--model", "gpt-5.5"], "openai/gpt-5.5"),
        (["run", "Hi", "--json", "--trace", "-"], "Trace to a file"),
        (["tools"], "needs a terminal"),
    ],
)
def test_a_wrong_command_says_the_fix_and_exits_with_2(capsys, words, said):
    assert main(words) == 2
    assert said in capsys.readouterr().err


def test_version_works_whether_or_not_the_package_is_installed(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.startswith("pantheon ")


def test_help_imports_nothing_slow():
    code = (
        "import sys; before = set(sys.modules); from pantheon.cli import main; main(['--help']);"
        "print({'asyncio', 'typing', 'pydantic', 'yaml', 'rich'} & set(sys.modules) - before)"
    )

    output = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True)

    assert "doctor" in output
    assert output.endswith("set()\n")


def test_a_blocked_run_gives_its_reason(workdir, capsys):
    assert main(["run", "A secret.", "--json", "--agent", f"{guarded.__file__}:agent"]) == 3

    out, err = capsys.readouterr()
    assert (json.loads(out)["status"], json.loads(out)["reason"]) == ("blocked", "No secrets.")
    assert "Blocked: No secrets." in err


def test_a_retry_is_told_on_standard_error(server, capsys):
    server.script += [Raw({"error": {"message": "Slow down"}}, 429, {"retry-after": "0"}), "Hi."]

    assert main(["run", "Hello", "--toolsets", "file"]) == 0

    out, err = capsys.readouterr()
    assert out == "Hi.\n"
    assert "Slow down. Retry 1 in 0.0 s." in err


def test_a_silent_provider_is_told_on_standard_error(server, capsys, monkeypatch):
    monkeypatch.setattr("pantheon.models.exchange.SILENCE_SECONDS", 0.05)
    server.script.append(lambda _: threading.Event().wait(0.6) or "Hi.")

    assert main(["run", "Hello", "--toolsets", "file"]) == 0

    assert re.search(
        r"has sent nothing for 0\.\d+ s\. Waiting up to \d+ s\.", capsys.readouterr().err
    )
