import subprocess
import sys

import pytest

from tests.support import ROOT

SHOP = """
import os
from pantheon import Agent

agent = Agent("shop")

@agent.tool
def stock(item: str) -> str:
    '''Count.'''
    return f"{os.environ['LEFT']} of {item}"
"""
TRACE = """\
agent: shop
event: model-request
messages:
- kind: user-prompt
  content: Tea?
---
agent: shop
event: model-response
messages:
- kind: tool-call
  tool_name: stock
  args:
    item: tea
---
agent: shop
event: tool-result
kind: tool-return
tool_name: stock
outcome: success
content: 12 of tea
"""


@pytest.fixture
def trace_command(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "run.yaml").write_text(TRACE)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    start = [sys.executable, "-c", "from pantheon.cli import main; raise SystemExit(main())"]
    return lambda *args: subprocess.run(
        [*start, "trace", *args], cwd=tmp_path, capture_output=True, text=True
    )


def test_replay_exits_with_1_and_a_diff_unless_the_change_is_ignored(trace_command, monkeypatch):
    monkeypatch.setenv("LEFT", "11")
    replay = ["replay", "run.yaml", "--agent", "shop:agent"]

    changed, ignored = trace_command(*replay), trace_command(*replay, "--ignore", r"\d+")

    assert (changed.returncode, ignored.returncode) == (1, 0)
    assert "-12 of tea\n+11 of tea" in changed.stdout


def test_view_writes_a_page_beside_the_trace_and_never_over_it(trace_command, tmp_path):
    assert trace_command("view", "run.yaml").stdout == "run.html\n"
    assert "12 of tea" in (tmp_path / "run.html").read_text()
    assert "would replace" in trace_command("view", "run.yaml", "-o", "run.yaml").stderr
    assert (tmp_path / "run.yaml").read_text() == TRACE


def test_replay_takes_toolsets_in_place_of_an_agent(trace_command, tmp_path):
    (tmp_path / "run.yaml").write_text(
        TRACE.replace("stock", "read_file").replace("item: tea", "path: left.txt")
    )
    (tmp_path / "left.txt").write_text("11 of tea")

    changed = trace_command("replay", "run.yaml", "--toolsets", "file-manager")

    assert changed.returncode == 1
    assert "11 of tea" in changed.stdout
    assert "--agent MODULE:NAME or --toolsets" in trace_command("replay", "run.yaml").stderr
