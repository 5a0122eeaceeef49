import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pantheon.batch import read_results, run_batch
from pantheon.core.messages import Reply, Text
from pantheon.errors import PantheonError, UsageError
from tests.batch import lab
from tests.batch.commands import (
    LAB,
    PANTHEON,
    batch,
    kill_worker,
    lines,
    rows,
    running,
    until,
    write_tasks,
)
from tests.batch.lab import ask
from tests.batch.namespaces import SCHEDULER
from tests.support import ROOT, missing, need_module, need_program

need_module("distributed", "dask")

pytestmark = pytest.mark.timeout(400)


def test_with_a_worker_killed_midway_each_task_is_recorded_once(tmp_path):
    log, gate, out = tmp_path / "log", tmp_path / "gate", tmp_path / "out"
    naps = [ask("nap", log=str(log), note=str(n)) for n in range(100)]
    held = [ask("wait_for", path=str(gate))] * 8
    tasks = write_tasks(tmp_path, [*naps[:50], *held, *naps[50:]])
    flags = "--workers=2", "--concurrency=8", "--quiet"

    with batch(tasks, out, *flags, stderr=subprocess.PIPE) as process:
        until(lambda: len(rows(out)) == 50 and len(os.listdir(out / "traces")) > 54)
        victim = int(rows(out)[-1]["content"])
        kill_worker(process, victim)
        gate.touch()
        assert (process.communicate()[1], process.returncode) == ("", 0)

    assert sorted(row["id"] for row in rows(out)) == list(range(1, 109))
    assert {row["status"] for row in rows(out)} == {"done"}
    assert len(lines(log)) == 100  # What had finished was not run again.
    assert list(out.glob("attempts/*/1/trace.yaml"))  # What was in flight was.


async def test_a_task_that_kills_its_workers_fails_alone_however_slowly_they_return(tmp_path):
    import dask
    import distributed  # noqa: F401  Its defaults must be in place before one is changed.

    tasks = [ask("nap", seconds=1), ask("crash"), ask("nap", seconds=1)]

    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}):
        summary = await run_batch(LAB, tasks, tmp_path, workers=1)

    found = {row["id"]: row for row in rows(tmp_path)}
    assert [found[n]["status"] for n in (1, 2, 3)] == ["done", "failed", "done"]
    assert "worker died" in found[2]["error"]
    assert summary.failed == 1


async def test_workers_need_the_agents_name(tmp_path):
    with pytest.raises(UsageError, match="put it in a module"):
        await run_batch(lab.agent, ["hi"], tmp_path, workers=1)


async def test_an_address_that_is_none_is_explained(tmp_path):
    with pytest.raises(PantheonError, match="No Dask scheduler answers"):
        await run_batch(LAB, ["hi"], tmp_path, scheduler="nonsense://127.0.0.1")


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers that outlive a batch, and work in another folder."""
    (elsewhere := tmp_path / "elsewhere").mkdir()
    file = elsewhere / "scheduler.json"
    dask = [sys.executable, "-m", "dask"]
    flags = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    flags += ["--scheduler-file", file]
    env = os.environ | {"PANTHEON_HOME": str(elsewhere), "PYTHONPATH": str(ROOT)}
    options = {"cwd": elsewhere, "stderr": subprocess.DEVNULL, "env": env}
    worker = [*dask, "worker", *flags, "--nthreads=4", "--no-nanny"]
    with (
        running(*dask, "scheduler", "--port=0", *flags, **options) as scheduler,
        running(*worker, **options),
        running(*worker, **options),
    ):
        from distributed import Client

        until(lambda: file.exists() and file.read_text().endswith("}"))
        scheduler.address = json.loads(file.read_text())["address"]
        with Client(scheduler.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=150)
        yield scheduler


async def test_one_cluster_serves_batch_after_batch(tmp_path, cluster, own_home):
    address = cluster.address

    # A module that was edited is not served from the workers' memory.
    code = "from pantheon import Agent\nfrom pantheon.testing import ScriptedModel\nimport words\n"
    (tmp_path / "mine.py").write_text(code + "agent = Agent('a', model=ScriptedModel(words.ALL))")
    for word in ("old", "new"):
        (tmp_path / "words.py").write_text(f"ALL = [{word!r}] * 8")
        await run_batch(f"{tmp_path}/mine.py", ["hi"] * 8, tmp_path / word, scheduler=address)
        assert [row["content"] for row in read_results(tmp_path / word)] == [word] * 8

    # The rate limit is one for all workers: the twelfth request waits for eleven others.
    class Clock:
        async def respond(self, request, on_text=None):
            return Reply((Text(str(time.time())),))

    await run_batch(LAB, ["?"] * 12, tmp_path / "paced", model=Clock(), scheduler=address, rate=600)
    asked = [(float(row["content"]), row["seconds"]) for row in rows(tmp_path / "paced")]
    assert max(at for at, _ in asked) - min(at - seconds for at, seconds in asked) > 1.09

    # An agent that cannot load stops the batch, and fails no task.
    (tmp_path / "words.py").write_text("import not_on_the_workers")
    with pytest.raises(UsageError, match=r"cannot start.*not_on_the_workers"):
        await run_batch(f"{tmp_path}/mine.py", ["hi"], tmp_path / "broken", scheduler=address)
    assert rows(tmp_path / "broken") == []

    # Our limit on cost holds there, which a model with no price cannot be kept to.
    (own_home / "config.yaml").write_text("max_cost: 1\n")
    tasks = write_tasks(tmp_path, ["hi"])
    with batch(tasks, tmp_path / "dear", "--scheduler", address, stderr=subprocess.PIPE) as process:
        assert "max_cost" in process.communicate()[1]
    assert rows(tmp_path / "dear") == []

    # Our policy holds there; and when the scheduler goes, what was recorded stays.
    (own_home / "config.yaml").write_text("policy:\n  deny: [write]\n")
    tasks = write_tasks(tmp_path, [ask("save", text="x"), ask("nap", seconds=600)])
    out = tmp_path / "lost"
    with batch(tasks, out, "--scheduler", address, "--yes", stderr=subprocess.PIPE) as process:
        until(lambda: rows(out))
        cluster.kill()
        assert "scheduler is gone" in process.communicate()[1]
    assert [(row["id"], row["denied"]) for row in rows(out)] == [(1, 1)]


SURVEY = """
import os
from pathlib import Path

from pantheon import Agent
from pantheon.toolsets import FileManagerToolSet
from models.obedient import Obedient

agent = Agent("survey", model=Obedient(), toolsets=[lambda ctx: FileManagerToolSet("files")])

@agent.tool
def where(tasks: str) -> list:
    import greeting

    return [os.readlink("/proc/self/ns/net"), Path(tasks).exists(), greeting.TEXT]
"""


def test_a_cluster_in_other_network_namespaces_with_no_shared_folder_finishes_a_batch(tmp_path):
    need_program("ip", "apt install iproute2")
    private = [need_program("unshare", "apt install util-linux"), "--map-root-user", "--net"]
    private += ["--pid", "--fork", "--kill-child", "--mount-proc"]
    probe = subprocess.run([*private, "ip", "link", "add", "type", "veth"], capture_output=True)
    if probe.returncode:
        missing(f"network namespaces with veth: {probe.stderr.decode()}")
    (tmp_path / "survey.py").write_text(SURVEY)
    (tmp_path / "greeting.py").write_text("TEXT = 'shipped'")
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "__init__.py").touch()
    (tmp_path / "models" / "obedient.py").write_text(Path(lab.__file__).read_text())
    looks = [ask("where", tasks=str(tmp_path / "tasks.jsonl"))] * 30
    write = {"id": "../w", "prompt": ask("write_file", path="a/b.txt", content="5 µl")}
    tasks = write_tasks(tmp_path, [*looks, write])
    command = [*PANTHEON, "batch", tasks, "--agent=survey:agent", "--out=out", "--yes"]
    command += ["--scheduler", SCHEDULER]

    script = Path(__file__).with_name("namespaces.py")
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    with running(*private, sys.executable, script, tmp_path, *command, env=env) as process:
        assert process.wait() == 0

    out = tmp_path / "out"
    seen = [json.loads(row["content"]) for row in rows(out) if row["id"] != "../w"]
    assert len(seen) == 30
    assert len({namespace for namespace, *_ in seen} - {os.readlink("/proc/self/ns/net")}) == 2
    assert {(sees_our_folder, text) for _, sees_our_folder, text in seen} == {(False, "shipped")}
    assert all("tool-result" in (out / row["trace"]).read_text() for row in rows(out))
    assert [path.read_text() for path in out.glob("workspaces/*/a/b.txt")] == ["5 µl"]
