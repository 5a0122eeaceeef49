"""A real kernel, driven the way that Jupyter's front end drives it."""

import contextlib
import os
import tempfile
from dataclasses import dataclass, field

from jupyter_client.manager import KernelManager

from tests.support import ROOT


@dataclass
class Shown:
    """What a cell showed. `frames` has the HTML of every display and update, in order."""

    error: str | None = None
    text: str = ""
    frames: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)


class Frontend:
    def __init__(self, manager, client):
        self.manager, self._client = manager, client

    def attempt(self, code, *, answers=None, stop_at=None):
        """Run a cell, typing `answers`, and press stop once a display holds `stop_at`."""
        shown, typed, stop = Shown(), list(answers or ()), [stop_at] if stop_at else []

        def on_output(message):
            content = message["content"]
            data = content.get("data", {})
            shown.text += content.get("text", "") + "\n".join(content.get("traceback", ()))
            if "text/html" in data:
                shown.frames.append(data["text/html"])
            else:
                shown.text += data.get("text/plain", "")
            if stop and stop[0] in shown.text + data.get("text/html", ""):
                stop.clear()
                self.manager.interrupt_kernel()

        def on_question(message):
            shown.questions.append(message["content"]["prompt"])
            if (answer := typed.pop(0)) is KeyboardInterrupt:
                self.manager.interrupt_kernel()
            else:
                self._client.input(answer)

        reply = self._client.execute_interactive(
            code,
            allow_stdin=answers is not None,
            stop_on_error=False,
            output_hook=on_output,
            stdin_hook=on_question,
            timeout=120,
        )
        shown.error = reply["content"].get("ename")
        return shown

    def run(self, code, **options):
        shown = self.attempt(code, **options)
        assert shown.error is None, shown.text
        return shown


@contextlib.contextmanager
def notebook_kernel(folder):
    env = {
        k: v for k, v in os.environ.items() if not k.endswith(("_API_KEY", "_BASE_URL", "_MODEL"))
    }
    env.update(PYTHONPATH=str(ROOT), PANTHEON_HOME=str(folder), IPYTHONDIR=str(folder))
    with tempfile.TemporaryDirectory() as sockets:
        manager = KernelManager(transport="ipc", ip=f"{sockets}/kernel")
        manager.start_kernel(cwd=folder, env=env)
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(120)
            yield Frontend(manager, client)
        finally:
            client.stop_channels()
            manager.shutdown_kernel()
