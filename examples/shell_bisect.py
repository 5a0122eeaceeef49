"""Find the commit that broke a project's check, with `git bisect` in a lasting shell.

A script plays the model, so this runs with no key. Name a model to let it find its own way:

    python examples/shell_bisect.py [provider/model]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from pantheon import Agent
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import ShellToolSet

HISTORY = {
    "Add prices": "round(net * 1.2, 2)",
    "Reorder the sum": "round(1.2 * net, 2)",
    "Round prices down": "int(1.2 * net)",
    "Add tax separately": "int(net + 0.2 * net)",
    "Reorder the tax": "int(net + net * 0.2)",
}
SCRIPT = [
    call("run_command", command=f"cd shop && export CHECK='{sys.executable} -B check.py'"),
    call("run_command", command="git bisect start HEAD HEAD~4 && git bisect run $CHECK"),
    call("run_command", command="git log -1 --format='Culprit: %s' bisect/bad; git bisect reset"),
    "The commit is named above.",
]


def make_project(shop: Path) -> None:
    shop.mkdir()
    git = ["git", "-C", str(shop), "-c", "user.name=Example", "-c", "user.email=a@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    (shop / "check.py").write_text("from prices import gross\nassert gross(9.5) == 11.4\n")
    for message, formula in HISTORY.items():
        (shop / "prices.py").write_text(f"def gross(net):\n    return {formula}\n")
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-qm", message], check=True)


def main() -> None:
    model = sys.argv[1] if len(sys.argv) > 1 else ScriptedModel(SCRIPT)
    with tempfile.TemporaryDirectory() as folder:
        make_project(Path(folder, "shop"))
        with Agent("debugger", model=model, toolsets=[ShellToolSet("shell", folder)]) as agent:
            run = agent.run_sync("In shop/, `python check.py` fails. Which commit broke it?")
    for result in run.results:
        print(result.content)
    print(run.content)


if __name__ == "__main__":
    main()
