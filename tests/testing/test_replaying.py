import pytest

from pantheon.agent import Agent, Approve, Policy
from pantheon.core.errors import UsageError
from pantheon.core.loops import block_on
from pantheon.session import Trace
from pantheon.testing import ScriptedModel, call, replay


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.yaml"


@pytest.fixture(params=["default", "full"])
def trace(request, path):
    return Trace(path, full=request.param == "full")


def bank(ran, script=(), *, name="bank", fee=0, **options):
    agent = Agent(name, model=ScriptedModel(script), **options)

    @agent.tool
    def pay(amount: int) -> str:
        """Pay."""
        ran.append(amount)
        return f"Paid\n{amount + fee}"

    return agent


def test_conversations_and_direct_calls_replay_in_order_and_record_nothing(trace, path):
    ran = []
    script = [call("pay", amount=1), "a", call("pay", "{bad"), call("pay", amount=3), "b"]
    agent = bank(ran, script, trace=trace, store=path.with_suffix(".db"))
    with agent:
        agent.run_sync("one")
        block_on(agent.call_tool("pay", {"amount": 2}))
        agent.run_sync("two")
        before = path.read_bytes()

        assert replay(agent, path).calls == 4
        assert len(block_on(agent.sessions())) == 3
    assert ran == [1, 2, 3] * 2
    assert path.read_bytes() == before


async def test_a_changed_result_fails_with_a_diff_awaited_or_not(trace, path):
    await bank([], [call("pay", amount=5), "ok"], trace=trace).run("go")

    assert (await replay(bank([]), path)).calls == 1
    with pytest.raises(AssertionError, match=r" Paid\n-5\n\+6"):
        replay(bank([], fee=1), path)
    with pytest.raises(AssertionError, match=r"\+outcome: failed"):
        await replay(Agent("bank"), path)
    assert replay(bank([], fee=1), path, normalize=lambda text: text[:4]).calls == 1


def test_decisions_are_replayed_and_a_denied_call_never_runs(trace, path):
    decisions, ran, policy = {1: False, 2: Approve({"amount": 9}), 3: True}, [], Policy(ask="pay")
    script = [[call("pay", amount=n) for n in decisions], "ok"]
    options = {"policy": policy, "approve": lambda asked: decisions[asked.args["amount"]]}
    bank([], script, trace=trace, **options).run_sync("go")

    replay(bank(ran, policy=policy), path)
    with pytest.raises(AssertionError, match="No rule stops this call"):
        replay(bank(ran), path)
    assert sorted(ran) == [3, 3, 9, 9]


def test_a_call_that_still_waits_for_approval_is_not_run(trace, path):
    ran = []
    bank([], [call("pay", amount=1)], trace=trace, policy=Policy(ask="pay")).run_sync("go")

    assert (replay(bank(ran), path).calls, ran) == (0, [])


@pytest.mark.parametrize("by_another_agent", [False, True])
async def test_of_two_like_calls_only_the_one_approved_later_replays(trace, path, by_another_agent):
    ran, options = [], {"policy": Policy(ask="pay"), "store": path.with_suffix(".db")}
    first = bank([], [[call("pay", amount=1), call("pay", amount=2)]], trace=trace, **options)
    async with first, bank([], trace=path, **options) as second:
        run = await first.run("go")
        await (second if by_another_agent else first).resume(
            run.session_id, {run.pending[1].id: True}
        )

    assert (replay(bank(ran), path).calls, ran) == (1, [2])


def test_a_delegated_agent_replays_too(trace, path):
    def team(fee, script=(), own=(), **options):
        clerk = bank([], script, name="clerk", fee=fee)
        return Agent("boss", model=ScriptedModel(own), toolsets=[clerk.as_tool()], **options)

    own = [call("clerk", task="pay"), "done"]
    team(0, [call("pay", amount=1), "paid"], own, trace=trace).run_sync("go")

    assert replay(team(0), path).calls == 2
    with pytest.raises(AssertionError, match="1 different"):
        replay(team(1), path)


def test_a_trace_of_other_agents_is_no_pass(trace, path):
    for name in "ab":
        bank([], ["hi"], name=name, trace=trace).run_sync("go")

    with pytest.raises(UsageError, match="'a', 'b'"):
        replay(bank([]), path)
