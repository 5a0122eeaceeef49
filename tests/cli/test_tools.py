import json
import tomllib

import pytest

from pantheon.cli import main
from pantheon.registry import resolve_toolset
from tests.support import ROOT

SLOPPY = '''
from pantheon import ToolSet, tool
from pantheon.registry import registry

class Orders(ToolSet):
    def __init__(self, database): ...

    @tool
    def cancel(self, order_id: str, note): ...

    @tool(effect="read")
    def find(self, customer: str, limit: str) -> list[str]:
        """Find orders.

        Args:
            costumer: Whose.
            limit (int): How many.
        """

registry.register("orders.count", "extra", {"description": "Count."}, lambda args: "1")
'''


@pytest.fixture
def printed(capsys, workdir):
    def run(*words, code=0):
        assert main([*words, "--json"]) == code
        return json.loads(capsys.readouterr().out)

    return run


def test_list_shows_what_the_flags_select(printed):
    def names(*flags):
        return {tool["name"] for tool in printed("tools", "list", *flags)}

    assert names() == set(resolve_toolset("core"))
    assert names("--toolsets", "web, file") == {"web_search", *resolve_toolset("file")}
    assert names("--disabled-toolsets", "browser") == names("--toolsets=web", "--toolsets=file")
    assert names("--toolsets", "all") == set(resolve_toolset("all"))


def test_list_says_why_a_tool_is_unavailable(printed, settings, capsys):
    settings("""
        toolsets: [none, {use: git, with: {workdir: "${NO_SUCH_REPO}"}}]
        platform_toolsets: {slack: [todo]}
    """)

    first = printed("tools", "list")[0]
    assert (first["name"], first["toolset"], first["available"]) == ("git_status", "git", False)
    assert printed("tools", "list", "--platform", "slack")[0]["available"] is True
    assert main(["tools", "list"]) == 0
    assert "NO_SUCH_REPO is not set" in capsys.readouterr().out


def test_bundles_lists_every_name(printed, settings):
    settings("bundles: {mine: {description: Mine, includes: web}}")

    assert {"name": "mine", "description": "Mine", "tools": ["web_search"]} in printed(
        "tools", "bundles"
    )


def test_call_runs_any_tool_and_reports_its_outcome(printed, workdir, capsys):
    assert main(["tools", "call", "create_file", '{"path": "a.txt", "content": "hi"}']) == 0
    assert (workdir / "a.txt").read_text() == "hi"
    capsys.readouterr()

    assert "hi" in printed("tools", "call", "read_file", '{"path": "a.txt"}')["content"]
    assert printed("tools", "call", "read_file", '{"path": "b.txt"}', code=1)["outcome"] == "failed"
    assert "JSON" in printed("tools", "call", "read_file", "path=a.txt", code=1)["content"]
    assert main(["tools", "call", "read_fil"]) == 2
    assert "Did you mean 'read_file'" in capsys.readouterr().err


def test_call_obeys_what_the_settings_deny_or_disable(printed, settings, workdir):
    settings("policy: {deny: [write]}\ndisabled_toolsets: [shell]")

    printed("tools", "call", "write_file", '{"path": "a.txt", "content": ""}', code=3)
    assert main(["tools", "call", "run_command", '{"command": "touch a.txt"}']) == 2
    assert not (workdir / "a.txt").exists()


def test_check_finds_each_kind_of_problem_without_making_the_toolset(printed, workdir):
    (workdir / "orders.py").write_text(SLOPPY)

    cancel, find, count = printed("check", "orders.py", code=1)["tools"]

    assert "no description, so a model" in cancel["problems"][0]
    assert "`note` has no type" in cancel["problems"][-1]
    assert find["problems"] == [
        "The docstring describes `costumer`, which is not a parameter. Did you mean 'customer'?",
        "The parameter `customer` has no description.",
        "The docstring calls `limit` int, but the signature makes it string.",
    ]
    assert "the name is sent as orders_count" in count["notes"][0]
    assert find["tokens"] > count["tokens"] > 10


def test_check_notes_unsaved_attributes_without_failing(printed, workdir):
    (workdir / "basket.py").write_text(
        "from pantheon import Saved, ToolSet, tool\n"
        "class Basket(ToolSet):\n"
        "    items: Saved[list[int]] = []\n"
        "    @tool\n"
        "    def fill(self) -> None:\n"
        "        'Fill it.'\n"
        "        self.items.append(self.db.execute(self.query))\n"
        "        self.prices['tea'].append(2)\n"
        "        self._count()\n"
        "    def _count(self):\n"
        "        self.calls += 1\n"
    )
    [fill] = printed("check", "basket.py")["tools"]
    assert [note.split("`")[1] for note in fill["notes"]] == ["self.prices", "self.calls"]


def test_check_says_which_provider_would_reject_too_many_tools(printed, workdir):
    (workdir / "crowd.py").write_text(
        "from pantheon.registry import registry\n"
        "for n in range(130): registry.register(f't{n}', 'crowd', {'description': 'A.'}, print)"
    )

    assert "openai: 130 tools" in printed("check", "crowd", code=1)["problems"][0]


def test_check_passes_the_built_in_tools_and_refuses_a_file_with_none(workdir, capsys):
    (workdir / "empty.py").write_text("")

    assert main(["check", "developer"]) == 0
    assert capsys.readouterr().out.endswith("no problems.\n")
    assert main(["check", "empty.py"]) == 2


def test_doctor_tells_what_is_missing_from_what_is_broken(printed, settings, monkeypatch):
    def found(code):
        return {each["name"]: each for each in printed("doctor", code=code)}

    assert "OPENAI_API_KEY" in found(0)["model"]["detail"]

    settings("toolset: [web]")
    settings("import nothing_like_this", "toolsets/bad.py")
    monkeypatch.setenv("PANTHEON_MODEL", "anthropic/claude")
    findings = found(1)

    assert "Did you mean 'toolsets'" in findings["settings"]["detail"]
    assert "Set ANTHROPIC_API_KEY" in findings["model"]["detail"]
    assert (findings["bad"]["status"], findings["file-manager"]["status"]) == ("broken", "ok")


def test_doctor_knows_every_extra(printed):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]

    assert extras.keys() - {each["name"] for each in printed("doctor")} == {"all"}


def test_doctor_checks_the_gateways_settings(printed, settings):
    settings("gateway:\n  signal: {acount: '+15550100000'}")

    findings = {each["name"]: each for each in printed("doctor", code=1)}

    assert "Did you mean 'account'" in findings["gateway"]["detail"]
    assert {"telegram", "discord", "slack"} <= findings.keys()


@pytest.mark.parametrize(
    "line",
    [
        "tools list --toolsets -browser,-file",
        "--toolsets web tools list",
        "--toolsets=core --disabled-toolsets browser,file tools list",
        "--toolsets -browser --toolsets -file tools list",
    ],
)
def test_flags_may_come_before_the_command_and_a_list_may_start_with_a_minus(printed, line):
    assert [tool["name"] for tool in printed(*line.split())] == ["web_search"]
