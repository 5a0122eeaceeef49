"""Scenarios that fork and kill. They run in a process of their own, which has no threads."""

import asyncio
import json
import os
import random
import signal
import sys
import traceback
from pathlib import Path

from pantheon.agent import Agent, Policy
from pantheon.core.errors import SessionError
from pantheon.core.messages import Reply
from pantheon.session import open_store
from pantheon.testing import ScriptedModel, call

ROUNDS = 3
COUNTED_FILES = ("/sqlite.py", "/file_locks.py", "/crashes.py", "/journal.py")


def note(path, line):
    with open(path, "a") as file:
        file.write(f"{line}\n")


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def payer(store, effects, **options):
    def step(request):
        n = sum(isinstance(message, Reply) for message in request.messages)
        return [call("pay", n=2 * n), call("pay", n=2 * n + 1)] if n < ROUNDS else "Paid."

    agent = Agent("payer", model=ScriptedModel([step] * 9), store=store, **options)

    @agent.tool(effect="write")
    def pay(n: int) -> str:
        """Pay."""
        note(effects, n)
        return str(n)

    return agent


def forked(job, *args):
    if pid := os.fork():
        return pid
    try:
        asyncio.run(job(*args))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


async def run_until_killed(folder, fuse):
    """Count the C calls of every thread, SQL statements among them, and die at number `fuse`."""
    import threading

    count = 0

    def burn(frame, kind, function):
        nonlocal count
        if kind == "c_return" and frame.f_code.co_filename.endswith(COUNTED_FILES):
            count += 1
            if count == fuse:
                os.kill(os.getpid(), signal.SIGKILL)

    def seen(event):
        note(folder / "seen", json.dumps(event.to_json()))

    agent = payer(folder / "chats.db", folder / "effects", on_event=seen)
    threading.setprofile(burn)
    sys.setprofile(burn)
    await agent.run("Pay.", session="s")
    sys.setprofile(None)
    note(folder / "count", count)


async def recover(folder):
    store = open_store(folder / "chats.db")
    log = await store.read("s")
    stored = [json.dumps(event.to_json()) for event in log]
    assert set(lines(folder / "seen")) <= set(stored), "An event was lost."

    agent = payer(store, folder / "effects")
    prompted = any(event.kind == "model-request" for event in log)
    run = await (agent.resume("s") if prompted else agent.run("Pay.", session="s"))
    results = [event.result for event in await store.read("s") if event.kind == "tool-result"]
    effects = lines(folder / "effects")
    assert run.status == "done"
    assert len(results) == 2 * ROUNDS
    assert len(effects) == len(set(effects)), "An effect happened twice."
    assert {r.content for r in results if r.outcome == "success"} <= set(effects)
    if any(result.outcome == "interrupted" for result in results):
        note(folder.parent / "interrupted", folder.name)


def kill_at_random_points(root):
    assert exit_code(forked(run_until_killed, root, -1)) == 0
    points = int(lines(root / "count")[0])
    for fuse in random.Random(4).sample(range(1, points - 5), 100):
        folder = root / str(fuse)
        folder.mkdir()
        assert exit_code(forked(run_until_killed, folder, fuse)) == -signal.SIGKILL, fuse
        assert exit_code(forked(recover, folder)) == 0, fuse


def resume_together(root, target):
    policy = Policy(ask=lambda call: call.args["n"] == 1)

    async def pause(session):
        async with payer(target, root / session, policy=policy) as agent:
            note(root / "pending", (await agent.run("Pay.", session=session)).pending[0].id)

    async def resume(session, gate):
        agent = payer(target, root / session, policy=policy)
        await agent.sessions()
        os.read(gate, 1)
        try:
            await agent.resume(session, {lines(root / "pending")[-1]: True})
        except SessionError:
            note(root / "refused", session)

    for session in "abc":
        assert exit_code(forked(pause, session)) == 0
        gate, opener = os.pipe()
        rivals = [forked(resume, session, gate) for _ in range(2)]
        os.write(opener, b"go")
        assert [exit_code(pid) for pid in rivals] == [0, 0]


if __name__ == "__main__":
    import pantheon.session.sqlite  # noqa: F401  (Loaded once here, not in every child.)

    asyncio.run(Agent("warm", model=ScriptedModel(["Hi."])).run("Hi."))
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
