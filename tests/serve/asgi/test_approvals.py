"""Who may let a call run."""

import pytest

from pantheon import Agent, Deny, tool
from pantheon.core.messages import Reply, ToolCall
from pantheon.serve.web.http import CONVERSATION
from pantheon.serve.web.routes import ROUTES
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import AskUserToolSet, FileManagerToolSet
from tests.serve.asgi.site import by_cookie, mounted, paused, shop
from tests.serve.web.client import of_kind


def is_staff(request, _):
    return by_cookie(request) == "staff"


STAFF = {"may_approve": is_staff, "may_review": is_staff}


async def decide(client, path, call_id, decision, status):
    body = {"decisions": {call_id: decision}}
    return await client.ask("POST", f"{path}/resume", body, status=status)


@pytest.mark.parametrize("rule", [None, lambda *_: Deny(), lambda *_: 1 / 0])
async def test_without_a_clear_yes_a_user_can_only_deny(rule):
    agent, refunds = shop(call("refund", amount=5), "No refund.")
    async with mounted(agent, may_approve=rule) as site:
        ann = site.by("ann")
        path, call_id = await paused(ann)
        assert (await ann.ask("GET", path))["pending"][0]["may_approve"] is False
        assert (await ann.ask("GET", "/approvals"))["approvals"] == []
        await decide(ann, path, call_id, True, 403)
        await decide(ann, path, call_id, {"approved": True, "args": {"amount": 1}}, 403)
        await decide(ann, path, "one-yet-to-come", True, 409)
        await ann.ask("POST", f"{path}/resume", {"answers": {call_id: "yes"}}, status=403)

        events = await ann.until(path, after=await ann.resume(path, {call_id: False}))

    assert (of_kind(events, "tool-result", "outcome"), refunds) == (["denied"], [])


@pytest.mark.parametrize(
    "rule",
    [
        lambda _, call: call.args["amount"] < 100,
        lambda _, call: call.args.get("amount", 0) < 100,
        lambda _, call: "000" not in str(call),
    ],
)
async def test_neither_an_edit_nor_remember_gets_around_a_rule_about_arguments(rule):
    agent, refunds = shop(call("refund", amount=5), "Done.")
    async with mounted(agent, may_approve=rule) as site:
        ann = site.by("ann")
        path, call_id = await paused(ann)
        await decide(ann, path, call_id, {"approved": True, "args": {"amount": 5000}}, 403)
        await decide(ann, path, call_id, {"approved": True, "args": {"amount": "5000"}}, 403)
        await decide(ann, path, call_id, {"approved": True, "args": {}}, 400)
        await decide(ann, path, call_id, {"approved": True, "remember": True}, 403)

        edited = {"approved": True, "args": {"amount": 7}}
        await ann.until(path, after=await ann.resume(path, {call_id: edited}))

    assert refunds == [("ann", None, 7)]


async def test_remember_works_for_one_who_may_approve_every_call_of_the_tool():
    async def rule(_, call):
        return call.tool_name == "refund"

    agent, refunds = shop(call("refund", amount=5), call("refund", amount=6), "Done.")
    async with mounted(agent, may_approve=rule) as site:
        ann = site.by("ann")
        path, call_id = await paused(ann)
        always = {"approved": True, "remember": True}
        await ann.until(path, after=await ann.resume(path, {call_id: always}))

    assert [amount for *_, amount in refunds] == [5, 6]


async def test_a_question_is_the_users_to_answer_and_another_external_call_is_not():
    @tool(effect="read", external=True)
    def was_paid() -> bool:
        """Ask the bank."""

    script = [call("ask_user", question="Which card?"), call("was_paid"), "Done."]
    agent, _ = shop(*script, toolsets=[AskUserToolSet])
    agent.tool(was_paid)
    async with mounted(agent, **STAFF) as site:
        ann, staff = site.by("ann"), site.by("staff")
        path, question = await paused(ann)
        assert (await staff.ask("GET", "/approvals"))["approvals"] == []
        answers = {"answers": {question: "Visa"}}
        after = (await ann.ask("POST", f"{path}/resume", answers, status=202))["after"]
        events = await ann.until(path, after=after)
        [external] = of_kind(events, "approval-request", "call_id")
        await ann.ask("POST", f"{path}/resume", {"answers": {external: True}}, status=403)

        [waiting] = (await staff.ask("GET", "/approvals"))["approvals"]
        await staff.ask("POST", f"/approvals/{waiting['id']}", {"approved": True, "answer": "no"})
        events += await ann.until(path, after=events[-1]["id"])

    assert of_kind(events, "tool-result", "content") == ["Visa", "no"]


@pytest.mark.parametrize("is_delegated", [False, True])
async def test_staff_find_and_decide_a_call_and_can_do_nothing_else(is_delegated):
    agent, refunds = shop(call("refund", amount=5), "Done.")
    if is_delegated:
        model = ScriptedModel([call("shop", task="Do it."), "Done."])
        agent = Agent("desk", model=model, toolsets=[agent.as_tool(effect="read")])
    async with mounted(agent, **STAFF) as site:
        ann, staff = site.by("ann"), site.by("staff")
        path, _ = await paused(ann, "My secret order.")
        [waiting] = (await staff.ask("GET", "/approvals"))["approvals"]
        assert (waiting["user"], waiting["args"]) == ("ann", {"amount": 5})
        assert "secret order" not in str(waiting)
        for route in (each for each in ROUTES if each.path.startswith(CONVERSATION)):
            await staff.ask(route.method, path + route.path.removeprefix(CONVERSATION), status=404)
        url, yes = f"/approvals/{waiting['id']}", {"approved": True}
        await ann.ask("POST", url, yes, status=404)
        await staff.ask("POST", url, yes | {"remember": True}, status=400)

        async with ann.stream(path) as stream:
            await stream.until("caught-up")
            assert await staff.ask("POST", url, yes) == {"resumed": True}
            assert (await stream.until("run-end"))[-1]["status"] == "done"
        await staff.ask("POST", url, yes, status=404)

    assert refunds == [("ann", None, 5)]


async def test_a_call_that_staff_approve_runs_with_its_owners_deps_and_never_theirs():
    agent, refunds = shop(call("refund", amount=5), "Done.")
    async with mounted(agent, deps=lambda r: f"{by_cookie(r)}'s", **STAFF) as site:
        ann, staff = site.by("ann"), site.by("staff")
        path, _ = await paused(ann)
        [waiting] = (await staff.ask("GET", "/approvals"))["approvals"]

        answer = await staff.ask("POST", f"/approvals/{waiting['id']}", {"approved": True})
        assert (answer, refunds) == ({"resumed": False}, [])
        await ann.until(path, after=await ann.resume(path, {}))

    assert refunds == [("ann", "ann's", 5)]


async def test_staff_see_only_the_users_that_are_theirs_a_page_at_a_time():
    agent, _ = shop(*[call("refund", amount=n) for n in range(4)])
    rules = {"may_approve": is_staff, "may_review": lambda _, owner: owner.startswith("acme")}
    async with mounted(agent, **rules) as site:
        for who in "acme1", "other", "acme2", "acme3":
            await paused(site.by(who))
        staff = site.by("staff")
        pages = [await staff.ask("GET", f"/approvals?limit=2&offset={n}") for n in (0, 2)]
        for key in "", "%00.x", "AA.x", "é.x", "_w.x":
            await staff.ask("POST", f"/approvals/x{key}", {"approved": True}, status=404)

    users = [([each["user"] for each in page["approvals"]], page["more"]) for page in pages]
    assert users == [(["acme3", "acme2"], True), (["acme1"], False)]


async def test_after_a_handoff_and_a_restart_staff_approve_a_write_to_the_owners_folder(tmp_path):
    model = ScriptedModel([call("write_file", path="a.txt", content="x"), "Done."])
    clerk = Agent("clerk", model=model, toolsets=[FileManagerToolSet])
    desk = Agent("desk", model=ScriptedModel([call("transfer_to_clerk")]), handoffs=[clerk])
    async with mounted(desk, folder=tmp_path, **STAFF) as site:
        path, _ = await paused(site.by("ann"))

    async with mounted(desk, folder=tmp_path, **STAFF) as site:
        staff = site.by("staff")
        [waiting] = (await staff.ask("GET", "/approvals"))["approvals"]
        async with site.by("ann").stream(path) as stream:
            await stream.until("caught-up")
            await staff.ask("POST", f"/approvals/{waiting['id']}", {"approved": True})
            await stream.until("run-end")

    assert [each.parent.name[:4] for each in tmp_path.glob("workspaces/*/a.txt")] == ["ann-"]


async def test_what_staff_were_shown_cannot_be_swapped_for_another_call_with_its_id():
    replies = [Reply((ToolCall("same", "refund", {"amount": n}),)) for n in (5, 5000)]
    agent, refunds = shop(*replies)
    async with mounted(agent, **STAFF) as site:
        ann, staff = site.by("ann"), site.by("staff")
        path, _ = await paused(ann)
        [shown] = (await staff.ask("GET", "/approvals"))["approvals"]
        [prompt] = of_kind(await ann.until(path), "model-request", "id")
        await ann.until(path, after=await ann.send(path, "More.", replaces=prompt))
        assert (await ann.ask("GET", path))["pending"][0]["args"] == {"amount": 5000}

        await staff.ask("POST", f"/approvals/{shown['id']}", {"approved": True}, status=404)

    assert not refunds


async def test_a_question_is_known_under_any_name_and_a_lookalike_is_for_staff():
    @tool(effect="read", external=True)
    def x_ask_user(question: str) -> str:
        """Ask the identity service."""

    questions = {
        "shop_ask_user": AskUserToolSet("ask").prefixed("shop"),
        "enquire": AskUserToolSet("desk").renamed({"ask_user": "enquire"}),
        "made_ask_user": lambda: AskUserToolSet().prefixed("made"),
    }
    calls = [call(name, question="Which card?") for name in [*questions, "x_ask_user"]]
    agent, _ = shop(calls, toolsets=questions.values())
    agent.tool(x_ask_user)
    async with mounted(agent, **STAFF) as site:
        ann = site.by("ann")
        path, _ = await paused(ann)
        pending = {each["tool_name"]: each for each in (await ann.ask("GET", path))["pending"]}
        for_staff = (await site.by("staff").ask("GET", "/approvals"))["approvals"]
        for name, status in [("x_ask_user", 403), ("enquire", 202)]:
            answers = {"answers": {pending[name]["call_id"]: "Visa"}}
            await ann.ask("POST", f"{path}/resume", answers, status=status)

    assert {name for name, each in pending.items() if each["may_approve"]} == set(questions)
    assert [each["tool_name"] for each in for_staff] == ["x_ask_user"]
