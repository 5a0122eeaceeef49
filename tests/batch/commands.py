"""Running `pantheon batch` as a process of its own, for tests and benchmarks."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

LAB = f"{Path(__file__).with_name('lab.py')}:agent"
PANTHEON = [sys.executable, "-m", "pantheon"]


def write_tasks(folder, tasks):
    path = folder / "tasks.jsonl"
    with path.open("w") as file:
        for task in tasks:
            print(json.dumps({"prompt": task} if isinstance(task, str) else task), file=file)
    return path


def lines(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


def rows(out):
    """Return every line's row, so that a task that was recorded twice shows twice."""
    return [json.loads(line) for line in lines(out / "results.jsonl")]


@contextlib.contextmanager
def running(*words, **options):
    """Start a process. On leaving, end it and those that it started."""
    with subprocess.Popen(list(map(str, words)), text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                started = psutil.Process(process.pid).children(recursive=True)
                process.kill()
                for each in started:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()


def batch(tasks, out, *flags, **options):
    return running(*PANTHEON, "batch", tasks, "--agent", LAB, "--out", out, *flags, **options)


def until(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.05)
    return value


def kill_worker(process, pid):
    """Kill a worker, having checked that it is one of this batch's."""
    [worker] = [p for p in psutil.Process(process.pid).children(recursive=True) if p.pid == pid]
    worker.kill()
