import subprocess
import sys

from pantheon.core import events
from pantheon.core.messages import Prompt, Reply, ToolCall, ToolResult
from pantheon.session import open_store
from tests.session.crashes import lines, payer
from tests.support import ROOT


def scenario(*args):
    subprocess.run([sys.executable, "-m", "tests.session.crashes", *args], cwd=ROOT, check=True)


def test_after_a_kill_at_any_point_nothing_is_lost_or_done_twice(tmp_path):
    scenario("kill_at_random_points", tmp_path)

    assert 5 < len(lines(tmp_path / "interrupted")) < 100


def test_of_two_processes_that_resume_together_one_runs_the_call(tmp_path, target):
    scenario("resume_together", tmp_path, target)

    assert lines(tmp_path / "refused") == ["a", "b", "c"]
    for session in "abc":
        assert sorted(lines(tmp_path / session)) == list("012345")


async def test_a_log_with_an_unanswered_call_a_stray_result_and_a_torn_end_is_mended(tmp_path):
    store, paying = open_store(tmp_path / "live.db"), ToolCall("c", "pay", {"n": 0})
    await store.acquire("s", agent="payer", user=None)
    for event in (
        events.RunStarted("payer", "s"),
        events.ModelRequest("payer", "s", Prompt(("Pay.",))),
        events.ModelResponse("payer", "s", Reply((paying,))),
        events.ToolFinished("payer", "s", ToolResult("stray", "pay", "success", "?")),
        events.ToolStarted("payer", "s", paying, "write"),
        events.ToolFinished("payer", "s", ToolResult("c", "pay", "success", "0")),
    ):
        await store.append(event)
    (tmp_path / "torn.db").write_bytes((tmp_path / "live.db").read_bytes())
    (tmp_path / "torn.db-wal").write_bytes((tmp_path / "live.db-wal").read_bytes()[:-100])
    await store.close()

    async with payer(tmp_path / "torn.db", tmp_path / "effects") as agent:
        run = await agent.resume("s")

    assert [result.outcome for result in run.results] == ["interrupted"] + ["success"] * 4
    assert sorted(lines(tmp_path / "effects")) == list("2345")
