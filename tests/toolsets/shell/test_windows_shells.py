"""The shells that Windows gets. Elsewhere, bash and PowerShell 7 run the same scripts."""

import itertools
import json
import os
import random
import subprocess
import sys

import psutil
import pytest

from pantheon import Agent, Approve, Policy, ToolError
from pantheon._runtime.shell_syntax import plain_commands
from pantheon.core.events import PendingCall
from pantheon.errors import UsageError
from pantheon.hosts.programs import WindowsShell, windows_shell
from pantheon.hosts.workplace import Workplace
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import ShellToolSet
from pantheon.toolsets.shell.filters import CommandFilter
from tests.support import need_program

WORDS = {
    "bash": {"python": '"{}"', "set": "export DAY='{}'", "get": "$DAY", "unset": "unset GONE"},
    "powershell": {
        "python": '& "{}"',
        "set": "$env:DAY = '{}'",
        "get": "$env:DAY",
        "unset": "Remove-Item env:GONE",
    },
    "cmd": {"python": '"{}"', "set": 'set "DAY={}"', "get": "%DAY%", "unset": "set GONE="},
}


def choose(syntax, monkeypatch):
    if os.name == "nt":
        monkeypatch.setenv("PANTHEON_SHELL", syntax)
        try:
            return windows_shell()
        except UsageError:
            pytest.skip(f"There is no {syntax} here.")
    if syntax == "cmd":
        pytest.skip("cmd runs on Windows, and under .ci/wine.")
    program = need_program("bash" if syntax == "bash" else "pwsh", "install PowerShell 7")
    monkeypatch.setattr(Workplace, "windows_shell", shell := WindowsShell(syntax, program))
    return shell


@pytest.fixture(params=WORDS)
def syntax(request, monkeypatch):
    return choose(request.param, monkeypatch).syntax


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "Büro & 中 (1)" / "sub").mkdir(parents=True)
    return folder.parent


def python(syntax, folder, code):
    (script := folder / f"script{len(code)}.py").write_bytes(code.encode())
    program = WORDS[syntax]["python"].format(sys.executable.replace(os.sep, "/"))
    return f'{program} -S "{script.as_posix()}"'


async def test_the_folder_and_variables_last_and_output_is_utf_8(syntax, work, monkeypatch):
    monkeypatch.setenv("GONE", "here")
    code = "import os, sys\n"
    code += "print(os.getcwd()[-3:], os.getenv('DAY'), os.getenv('GONE') or None)\n"
    show = python(syntax, work, code + "print('oops', file=sys.stderr); sys.exit(3)")
    change = "\n".join(["cd sub", WORDS[syntax]["set"].format("é 中"), WORDS[syntax]["unset"]])

    async with Agent("a", toolsets=[shell := ShellToolSet("shell", work)]) as agent:
        changed = await agent.call_tool("run_command", {"command": change})
        shown = await agent.call_tool("run_command", {"command": show})
        relied_on = shell._pantheon_relies_on({"command": f"echo {WORDS[syntax]['get']}"})
        [described, _] = await agent.definitions()

    assert changed.content == "[exit status 0]"
    assert (sorted(shown.value.output.splitlines()), shown.value.status) == (
        ["oops", "sub é 中 None"],
        3,
    )
    assert list(relied_on) == ["$DAY"]
    assert {"bash": "Git Bash", "powershell": "PowerShell", "cmd": "cmd.exe"}[syntax] in str(
        described
    )


async def test_the_folder_outlasts_a_restart_unless_it_is_gone(syntax, work):
    where = python(syntax, work, "import os; print(os.path.basename(os.getcwd()))")

    async def restarted(command):
        shell = ShellToolSet("shell", work)
        async with Agent("a", toolsets=[shell], store=work / "store.db") as agent:
            return (
                await agent.conversation("c").call_tool("run_command", {"command": command})
            ).content

    await restarted("cd sub")
    assert await restarted(where) == "sub\n[exit status 0]"
    (work / "sub").rmdir()
    assert "is gone" in (last := await restarted(where))
    assert work.name in last.splitlines()[-2]


async def test_a_job_is_followed_and_stopped(syntax, work):
    sleeper = python(syntax, work, "import os, time; print(os.getpid()); time.sleep(600)")
    async with Agent("a", toolsets=[ShellToolSet("shell", work)]) as agent:
        await agent.call_tool("run_command", {"command": sleeper, "background": True})
        for _ in range(600):
            read = await agent.call_tool("process", {"action": "wait", "id": 1, "timeout": 0.2})
            if read.value.output.strip():
                break
        sleeping = psutil.Process(int(read.value.output))
        await agent.call_tool("process", {"action": "stop", "id": 1})

        assert not sleeping.is_running() or sleeping.status() == psutil.STATUS_ZOMBIE


async def test_a_job_that_cannot_start_says_why(syntax, work, monkeypatch):
    monkeypatch.setattr(Workplace, "windows_shell", WindowsShell(syntax, "uninstalled"))
    async with Agent("a", toolsets=[ShellToolSet("shell", work)]) as agent:
        await agent.call_tool("run_command", {"command": "echo hi", "background": True})
        ended = await agent.call_tool("process", {"action": "wait", "id": 1})

    assert ended.content.startswith("[job 1, failed (")
    assert "no such program" in ended.content


async def test_powershell_shows_objects_and_reports_each_kind_of_failure(work, monkeypatch):
    choose("powershell", monkeypatch)
    commands = [
        "[pscustomobject]@{Dose=5}; cd sub; exit 4",
        "Get-Item absent",
        "if (",
        "throw 'up'",
    ]

    async with Agent("a", toolsets=[shell := ShellToolSet("shell", work)]) as agent:
        ended = [(await agent.call_tool("run_command", {"command": c})).value for c in commands]
        assert shell._state_folder == "sub"

    assert [each.status for each in ended] == [4, 1, 1, 1]
    for each, word in zip(ended, ["Dose", "absent", "if", "up"], strict=True):
        assert word in each.output


@pytest.mark.parametrize(
    ("command", "in_cmd", "in_powershell"),
    [
        *[(r"pytest tests\a.py -q 2>&1", True, True), ('pytest -k "a or b" | sort', True, True)],
        *[(r".\build.bat all && pytest", True, True), ("pytest\r\npytest", True, True)],
        *[("pytest >NUL & pytest", True, False), ("pytest 2>$null; pytest 'a'", False, True)],
        *[("pytest 'a & del x'", False, False), ('pytest "a & del x"', False, False)],
        *[(r'pytest "a\" & del x "', False, False), ("pytest # & del x", False, False)],
        *[
            ("pytest %X%", False, False),
            ("pytest !X!", False, False),
            ("pytest ^\nx", False, False),
        ],
        *[("pytest (del x)", False, False), ("pytest $(del x)", False, False)],
        *[("pytest {del x}", False, False), ("pytest @x", False, False), ("", False, False)],
        *[("pytest > out", False, False), ("pytest >nul.txt", False, False)],
        *[("pytest; del x", False, False), ("pytest\rdel x", False, False)],
        *[("pytest 'a’; del x; ‘b'", False, False), ("pytest --% a", False, False)],
        *[('"pytest" x', False, False), ("pytest |", False, False), ("pytestx", False, False)],
    ],
)
def test_a_rule_allows_only_what_is_plain_in_that_shell(command, in_cmd, in_powershell):
    rule = Policy.command("pytest", "sort", r".\build.bat")
    calls = [PendingCall("1", "run_command", {"command": command}, shell=s) for s in WORDS]

    assert [rule(each) for each in calls[1:]] == [in_powershell, in_cmd]


@pytest.mark.parametrize(
    "command", ["rd/s/q src", r"DEL.\git *.py", "del/q/git *", r"del\git a", "cmd/c/git", "del+a"]
)
def test_cmds_lists_refuse_a_name_that_runs_into_its_arguments(command):
    for lists in (["git"], ()), (None, ["rd", "del"]):
        with pytest.raises(ToolError, match="could not be read"):
            CommandFilter(*lists, "cmd").check(command)
    CommandFilter(["git"], ["rd", "del"], "cmd").check(r"delivery\git.exe log /q a/b")


@pytest.mark.parametrize("command", ['cmd /c "git push"', 'pwsh -c "git log;git push"'])
def test_a_blocked_command_is_found_in_a_shells_quoted_argument(command):
    with pytest.raises(ToolError, match="is blocked"):
        CommandFilter(None, ["git push"], "powershell").check(command)


def test_git_bash_is_not_trusted_with_a_batch_files_arguments():
    assert plain_commands("./build.bat 'a&del x'") is None


def plain_samples(syntax, count):
    pieces = [*"aab    ;|&\n\r#'\"\\$`(){}>=,%^!@-*", " && ", " 2>&1", " a", "; a ", " 'b'", ' "b"']
    chance = random.Random(5)
    texts = (
        "a " + "".join(chance.choices(pieces, k=chance.randint(1, 8))) for _ in itertools.count()
    )
    return list(itertools.islice((t for t in texts if plain_commands(t, syntax)), count))


def test_powershells_own_parser_finds_the_same_commands(monkeypatch, tmp_path):
    shell, texts = choose("powershell", monkeypatch), plain_samples("powershell", 1500)
    (tmp_path / "texts.json").write_text(json.dumps(texts))
    script = """
    foreach ($text in (Get-Content -Raw texts.json | ConvertFrom-Json)) {
      $errors = $null
      $tree = [Management.Automation.Language.Parser]::ParseInput($text, [ref]$null, [ref]$errors)
      $found = $tree.FindAll({ $args[0].GetType().Name -eq 'CommandAst' }, $true)
      if ($errors) { 'error' } else { ($found | ForEach-Object { $_.GetCommandName() }) -join ' ' }
    }"""

    found = subprocess.check_output(
        [shell.program, "-NoProfile", "-Command", script], cwd=tmp_path, text=True
    ).splitlines()

    for text, names in zip(texts, found, strict=True):
        ours = [words[0] for words in plain_commands(text.strip(" \t\n"), "powershell")]
        assert names in ("error", " ".join(ours)), text  # Nothing runs after an error.
    assert found.count("error") < len(found) / 2


@pytest.mark.parametrize("syntax", ["cmd", "powershell"])
async def test_always_and_the_lists_cover_only_what_can_be_read(syntax, work, monkeypatch):
    monkeypatch.setattr(Workplace, "windows_shell", WindowsShell(syntax, "no-such-shell"))
    asked = []

    def approve(call):
        asked.append(call.args["command"])
        return Approve(remember="similar") if len(asked) <= 2 else False

    first = ["git status -s", "del a.txt"]
    free = [r"git status sub\a.txt", "del a.txt", "git log 2>&1"]
    others = ["del a.txt b.txt", "git status 'a & del b'", "cd.. && git status", "git status %X%"]
    script = [call("run_command", command=each) for each in (*first, *free, *others)]
    policy = Policy(ask=["execute"], allow=[Policy.command("git log")])
    options = {"model": ScriptedModel([*script, "Done."]), "policy": policy, "approve": approve}
    async with Agent("a", toolsets=[ShellToolSet("shell", work)], **options) as agent:
        await agent.run("Go.")
    async with Agent("b", toolsets=[ShellToolSet("shell", work, block=["git push"])]) as agent:
        refusals = [
            (await agent.call_tool("run_command", {"command": command})).content
            for command in (r"C:\Git\GIT.exe push", "cmd /c git push", "g^it push")
        ]

    assert asked == first + others
    assert ["is blocked" in each for each in refusals] == [True, True, False]
    assert "could not be read" in refusals[2]
