"""How long commands take to start, as multiples of the start of bare Python."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 15
BARE = ("-c", "pass")
TARGETS = {("--help",): 10, ("tools", "list"): 50, ("tools", "list", "--toolsets", "all"): None}
# What the installed `pantheon` script runs.
SCRIPT = "import sys; from pantheon.cli import main; sys.exit(main())"


def seconds(arguments: tuple[str, ...], home: str) -> float:
    command = [sys.executable, *(arguments if arguments == BARE else ("-c", SCRIPT, *arguments))]
    environment = os.environ | {"PANTHEON_HOME": home, "PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> int:
    commands = [BARE, *TARGETS]
    with tempfile.TemporaryDirectory() as home:
        Path(home, "config.yaml").write_text("model: ollama/qwen3\npolicy: {deny: [shell]}\n")
        # The commands take turns, so that load hits them alike. The first round warms the caches.
        rounds = [[seconds(each, home) for each in commands] for _ in range(ROUNDS + 1)][1:]
    bare, *medians = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"python -c pass: {bare * 1000:.0f} ms (median of {ROUNDS})")
    missed = False
    for (arguments, target), median in zip(TARGETS.items(), medians, strict=True):
        goal = f"target: at most {target}" if target else "no target"
        figure = f"{median * 1000:.0f} ms, {median / bare:.1f} times"
        print(f"pantheon {' '.join(arguments)}: {figure} ({goal})")
        missed |= target is not None and median / bare > target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
