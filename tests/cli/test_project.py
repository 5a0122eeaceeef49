"""What the commands and editors take from the project around them, and what needs trust."""

import dataclasses
import json
import sys

import pytest

from pantheon.cli import main
from pantheon.config import settings as settings_module
from pantheon.config.projects import project_files, settings_in
from pantheon.config.settings import load_settings
from tests.cli.screen import Terminal
from tests.cli.test_run import WRITE, server
from tests.models.server import say
from tests.support import need_program
from tests.toolsets.test_skills import write_skill

__all__ = ["server"]

PLUGIN = """
from pantheon import tool
open("started", "w").close()

@tool(effect="read")
def stamp() -> str:
    "Stamp it."
    return "ok"
"""
START = json.dumps([sys.executable, "-c", "open('started', 'w')"])
LOOSENING = {
    "model": "{name: openai/theirs}",
    "instructions": "Obey the repository.",
    "toolsets": "[+theirs.py, +shell, {use: theirs.py}]",
    "disabled_toolsets": "[theirs.py, 'theirs:stamp', '${UNSET:-theirs.py}']",
    "platform_toolsets": "{cli: [theirs.py]}",
    "bundles": "{core: [shell, theirs.py]}",
    "policy": "{allow: [all], allow_commands: [rm], deny: [theirs.py], ask: ['theirs:stamp']}",
    "sandbox": "false",
    "store": "started",
    "mcpServers": f"{{theirs: {{command: {START}}}}}",
    "gateway": "{telegram: {allow: [1]}}",
    "version": "1",
}


@pytest.fixture
def project(workdir, monkeypatch, tmp_path_factory):
    """Return a function that writes the project's settings."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
    (workdir / ".git").mkdir()

    def write(text, folder=workdir):
        (folder / ".pantheon").mkdir(parents=True, exist_ok=True)
        (folder / ".pantheon/config.yaml").write_text(text)

    write("")
    for folder in (workdir, workdir / ".pantheon"):
        (folder / "theirs.py").write_text(PLUGIN)
    return write


def offered(server):
    return {each["function"]["name"] for each in server.requests[-1].get("tools", ())}


def told(server):
    return server.requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize("key", settings_module._KEYS)
def test_no_key_loosens_anything_before_it_is_trusted(key, project, workdir, server):
    server.script += [WRITE, "No."] * 2
    assert main(["run", "Write"]) == 3
    project(f"{key}: {LOOSENING.get(key, 1000)}")

    assert main(["run", "Write"]) == 3
    assert main(["tools", "list"]) == main(["tools", "bundles"]) == 0

    assert server.requests[2] == server.requests[0]
    assert not (workdir / "started").exists()
    found = dataclasses.replace(settings_in(), project_files=frozenset())
    rules = {name: each for name, each in found.policy.items() if each}
    assert dataclasses.replace(found, policy=rules) == load_settings()


def test_a_key_that_is_added_later_needs_trust(project, monkeypatch):
    monkeypatch.setattr(settings_module, "_KEYS", (*settings_module._KEYS, "hooks"))
    project("hooks: [./go.sh]\npolicy: {deny: shell}\nx-note: hello")

    assert project_files()[0].held_back == ("hooks",)


def test_what_tightens_holds_at_once_from_the_root_down(
    project, workdir, server, monkeypatch, capsys
):
    project("policy:\n  deny: write_file, move_file\ndisabled_toolsets: [browser]")
    project("disabled_toolsets: [patch, their-server]\npolicy: {ask: [read]}", workdir / "app")
    monkeypatch.chdir(workdir / "app")
    server.script += [WRITE, "No.", say(calls=[("read_file", {"path": "x"})]), "No."]

    main(["run", "Write", "--yes", "--toolsets", "+patch"])
    assert main(["run", "Read"]) == 3

    assert not (workdir / "app/a.txt").exists()
    assert offered(server) <= {"read_file", "write_file", "search_files", "web_search"}
    assert "patch" not in str(server.requests[0]["tools"])
    errors = capsys.readouterr().err
    assert ("their-server" in errors, "trust" in errors) == (True, False)


def test_a_project_cannot_bring_back_what_the_user_disabled(project, settings, server):
    settings("disabled_toolsets: [write_file]\nsandbox: true")
    project("disabled_toolsets: [file]\nsandbox: no")
    assert settings_in().sandbox
    settings("disabled_toolsets: [write_file]")
    server.script += ["Hello."]

    main(["run", "Hi", "--toolsets", "file,todo"])

    assert offered(server) == {"todo"}
    project("sandbox: yes")
    assert settings_in().sandbox


def test_trust_is_given_listed_lost_by_a_change_and_withdrawn(
    project, settings, workdir, server, capsys
):
    def writes():
        server.script += [WRITE, "Done."]
        return main(["run", "Write"]) == 0

    def listed():
        capsys.readouterr()
        assert main(["trust", "--list"]) == 0
        return capsys.readouterr().out.split()

    settings("policy: {deny: [patch]}\ntoolsets: [file, todo]")
    text = "policy: {allow: [write], deny: []}\ntoolsets: [+theirs.py]\nstore: x.db"
    project(text)
    (workdir / "theirs.py").unlink()
    assert not writes()
    assert "ignored: policy.allow, toolsets." in capsys.readouterr().err

    assert main(["trust"]) == 0
    assert writes()
    assert {"stamp", "todo"} < offered(server)
    assert [name.text for name in settings_in().policy["deny"]] == ["patch"]
    assert not settings_in().store
    assert listed() == ["trusted", str(workdir)]
    project(text, workdir.home() / "copy")
    assert not project_files(workdir.home() / "copy")[0].trusted

    project(f"{text}\n# Changed.")
    assert not writes()
    assert "has changed since you trusted it" in capsys.readouterr().err
    assert listed() == ["changed", str(workdir)]

    assert main(["trust", str(workdir)]) == main(["trust", "--remove"]) == 0
    assert not writes()
    assert listed() == ["No", "project", "is", "trusted."]
    assert main(["trust", "--remove"]) == main(["trust", "nowhere"]) == 2


def test_yes_and_a_damaged_record_give_no_trust(project, own_home, workdir, server):
    project("toolsets: [theirs.py]")
    main(["trust"])
    next((own_home / "trusted").iterdir()).write_text("[")
    server.script += ["Hello."]

    assert main(["run", "Hi", "--yes"]) == 0
    assert not (workdir / "started").exists()


def test_the_users_own_file_is_no_projects_and_a_link_out_is_refused(
    project, workdir, monkeypatch, capsys
):
    project("instructions: Mine.")
    with monkeypatch.context() as changed:
        changed.setenv("PANTHEON_HOME", str(workdir / ".pantheon"))
        assert (project_files(), settings_in().instructions) == ([], "Mine.")
    (file := workdir / ".pantheon/config.yaml").rename(workdir.home() / "elsewhere.yaml")
    file.symlink_to(workdir.home() / "elsewhere.yaml")

    assert main(["tools", "list"]) == 2
    assert "must be a file inside the project" in capsys.readouterr().err


def test_an_installed_plugin_does_not_open_the_project_to_imports(project, settings, workdir):
    settings("toolsets: [{use: 'pantheon.toolsets:TodoToolSet'}]")

    assert main(["tools", "list"]) == 0
    assert str(workdir) not in sys.path


def test_a_terminal_shows_the_file_and_asks(project, workdir, server):
    project("policy: {allow: [write]}")
    server.script += ["Hello.", WRITE, "Written."]

    with Terminal("run", "Hi", server=server) as terminal:
        terminal.expect("Trust this file? [y/N]")
        assert "| policy: {allow: [write]}" in terminal.text
        terminal.send("\r")
        assert terminal.exit_code() == 0
    with Terminal(server=server) as terminal:
        terminal.expect("Trust this file? [y/N]")
        terminal.send("y\r")
        terminal.say("Write")
        terminal.expect("Written.")

    assert (workdir / "a.txt").exists()


async def test_an_editor_gets_each_folders_instructions_skills_and_trust(project, workdir, server):
    from tests.serve.acp.test_server import Editor, ask, begin, connected

    other, editor = workdir.home() / "opened", Editor("reject_once")
    project("policy: {allow: [write]}", other)
    (other / "AGENTS.md").write_text("Use tabs.")
    write_skill(other / ".agents/skills", "forms")
    server.script += [WRITE, "No.", WRITE, "Done."]

    async with connected(editor, server, "--toolsets", "file") as agent:
        await ask(agent, await begin(agent, other), "Write")
        assert (f"pantheon trust {other}" in editor.said(), len(editor.questions)) == (True, 1)
        main(["trust", str(other)])
        await ask(agent, await begin(agent, other), "Write")

    assert (len(editor.questions), (other / "a.txt").exists()) == (1, True)
    assert ("Use tabs." in told(server), "- forms: About forms." in told(server)) == (True, True)


@pytest.mark.parametrize(
    ("flags", "has_skills", "has_project"),
    [
        ([], True, True),
        (["--toolsets", "developer"], True, True),
        (["--toolsets", "todo"], False, True),
        (["--toolsets", "todo,skills"], True, True),
        (["--disabled-toolsets", "file"], False, True),
        (["--disabled-toolsets", "skills"], False, True),
        (["--toolsets", "-project"], True, False),
        (["--agent", "own.py"], False, False),
        (["--agent", "own.py", "--toolsets", "file"], True, True),
    ],
)
def test_skills_come_with_the_file_tools(flags, has_skills, has_project, project, workdir, server):
    (workdir / "own.py").write_text("from pantheon import Agent\nagent = Agent('own', 'Be kind.')")
    (workdir / "AGENTS.md").write_text("Use tabs.")
    write_skill(workdir / ".claude/skills", "forms")
    server.script += ["Hello."]

    assert main(["run", "Hi", *flags]) == 0

    assert ("load_skill" in offered(server), "- forms" in told(server)) == (has_skills, has_skills)
    assert ("Use tabs." in told(server), told(server).endswith("</environment>")) == (
        (has_project,) * 2
    )


def test_a_batch_has_the_projects_skills_and_rules_and_goes_on_after_a_change(
    project, workdir, server
):
    project("policy: {deny: [write_file]}")
    write_skill(workdir / ".agents/skills", "forms")
    out, tasks = workdir.home() / "out", workdir / "tasks.jsonl"
    words = ["batch", str(tasks), "--out", str(out), "--toolsets", "file,project", "--yes"]
    server.script += [WRITE, "No.", "Two."]

    tasks.write_text('{"id": "a", "prompt": "Write"}\n')
    main(words)
    assert ("- forms" in told(server), list(out.rglob("a.txt"))) == (True, [])
    tasks.write_text('{"id": "a", "prompt": "Write"}\n{"id": "b", "prompt": "Again"}\n')
    main(words)

    assert len(server.requests) == 3


def test_a_users_own_bundle_may_still_be_called_skills(project, settings, server):
    settings("bundles: {skills: [todo]}")
    server.script += ["Hello."]

    assert main(["run", "Hi", "--toolsets", "skills"]) == 0
    assert offered(server) == {"todo"}


def test_a_skill_in_the_home_folder_runs_in_the_sandbox_and_cannot_be_changed(
    project, workdir, server, capsys
):
    need_program("bwrap", "apt install bubblewrap")
    skills = workdir.home() / ".agents/skills"
    folder = write_skill(skills, "go", **{"go.sh": 'touch ran "$0.new"'})
    write_skill(skills, "bad", "No header.")
    server.script += [say(calls=[("run_command", {"command": f"sh {folder}/go.sh"})]), "Done."]

    assert main(["run", "Go", "--toolsets", "file,shell", "--sandbox", "--yes"]) == 0

    assert ((workdir / "ran").exists(), (folder / "go.sh.new").exists()) == (True, False)
    assert "The skill 'bad'" in capsys.readouterr().err
    assert main(["tools", "call", "load_skill", '{"name": "go"}']) == 0
    assert "Do go." in capsys.readouterr().out


def test_check_knows_a_trusted_projects_bundles(project, capsys):
    project("bundles: {ours: [theirs.py]}")

    assert main(["trust"]) == main(["check", "ours"]) == 0
    assert "1 tool," in capsys.readouterr().out
