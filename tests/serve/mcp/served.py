"""The toolset that the tests serve."""

import asyncio
import base64
import subprocess
import sys
from pathlib import Path

from pantheon import Context, Image, ToolSet, tool

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
print("Printed on import.")


class Tally(ToolSet):
    instructions = "Count with care."
    total = 0

    def cleanup(self):
        if self.total:
            Path(f"closed-{self.total}").touch()

    @tool(effect="write")
    def add(self, amount: int) -> dict[str, int]:
        """Add to the total."""
        self.total += amount
        return {"total": self.total}

    @tool(effect="read")
    def picture(self) -> Image:
        """Draw the total."""
        return Image(PNG)

    @tool(effect="read")
    def rows(self) -> list[int]:
        """List a great many rows."""
        return list(range(20_000))

    @tool
    def noisy(self) -> str:
        """Print, and start a child that reads its input."""
        print("Printed by a tool.")
        child = "import sys; print('Printed by a child.'); sys.exit(len(sys.stdin.read()))"
        return f"The child read {subprocess.call([sys.executable, '-Sc', child])} characters."

    @tool
    async def wait(self, ctx: Context) -> None:
        """Wait until cancelled."""
        ctx.progress("waiting")
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            Path("tidied").touch()
