"""Batches at scale, through `pantheon batch`.

    python benchmarks/batch.py [killed | memory | scaling | cluster-memory]

With no argument it runs the first three. The model is scripted and costs nothing, so the figures
are those of the batch itself. `scaling` needs two idle cores, and `cluster-memory` takes longest.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.batch.commands import batch, kill_worker, lines, rows, until, write_tasks
from tests.batch.lab import Lab, ask

QUIET = {"stdout": subprocess.DEVNULL}


def killed(folder):
    count, log, out = 10_000, folder / "log", folder / "out"
    tasks = write_tasks(folder, (ask("nap", seconds=0.1, log=str(log)) for _ in range(count)))
    start = time.monotonic()
    with batch(tasks, out, "--workers=2", "--concurrency=100", "--quiet", **QUIET) as process:
        until(lambda: len(lines(log)) >= count // 2, seconds=900)
        kill_worker(process, int(lines(log)[-1]))
        process.wait()
    recorded = Counter(row["id"] for row in rows(out) if row["status"] == "done")
    once = sum(recorded[n] == 1 for n in range(1, count + 1))
    print(
        f"a worker killed midway: {once:,} of {count:,} tasks recorded exactly once (target: all), "
        f"in {len(rows(out)):,} rows, from {len(lines(log)):,} tool calls on "
        f"{len(set(lines(log)))} processes, in {time.monotonic() - start:.0f} s"
    )
    return once == count == len(rows(out))


def peak_megabytes(folder, count, *flags):
    """Return the most that the command and its workers held together."""
    tasks = write_tasks(folder, (f"Question {n}: {'word ' * 40}" for n in range(count)))
    out, peak = folder / str(count), 0
    with batch(tasks, out, "--quiet", *flags, **QUIET) as process:
        command = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [command, *command.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.2)
    assert process.returncode == 0
    assert len(lines(out / "results.jsonl")) == count
    return peak / 1e6


def memory(folder, *flags):
    small, large = (peak_megabytes(folder, count, *flags) for count in (10_000, 100_000))
    print(
        f"peak memory {'on a cluster' if flags else 'in one process'}: {small:.0f} MB at 10,000 "
        f"tasks, {large:.0f} MB at 100,000: {large / small:.2f} times (target: at most 1.5)"
    )
    return large / small <= 1.5


def cluster_memory(folder):
    return memory(folder, "--workers=2")


def scaling(folder):
    count, start = 32, time.process_time()
    Lab().count(5_000_000)
    steps_in_a_second = int(5_000_000 / (time.process_time() - start))
    tasks = write_tasks(folder, [ask("count", steps=steps_in_a_second)] * count)
    rates = []
    for workers in (1, 2):
        out, start = folder / str(workers), time.monotonic()
        with batch(tasks, out, f"--workers={workers}", "--quiet", **QUIET) as process:
            assert process.wait() == 0
        rates.append(count / (time.monotonic() - start))
    print(
        f"CPU-bound tools of a second each, start-up included: {rates[0]:.2f} tasks a second on "
        f"one worker, {rates[1]:.2f} on two: {rates[1] / rates[0]:.2f} times (target: at least 1.3)"
    )
    return rates[1] / rates[0] >= 1.3


PARTS = {"killed": killed, "memory": memory, "scaling": scaling, "cluster-memory": cluster_memory}

if __name__ == "__main__":
    chosen = sys.argv[1:] or list(PARTS)[:3]
    if not set(chosen) <= PARTS.keys():
        sys.exit(__doc__)
    met = []
    for name in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            met.append(PARTS[name](Path(scratch)))
    sys.exit(0 if all(met) else 1)
