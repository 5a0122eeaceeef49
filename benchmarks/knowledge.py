"""What it costs to index a folder again when nothing in it has changed."""

import asyncio
import random
import tempfile
import time
from pathlib import Path

from pantheon.agent import Agent
from pantheon.toolsets import KnowledgeToolSet

FILES = 200
WORDS = ["sample", "liver", "frozen", "order", "refund", "parcel", "office", "the", "of", "is"]


def make_notes(folder: Path) -> None:
    chance = random.Random(0)
    folder.mkdir()
    for number in range(FILES):
        parts = (f"## Part {n}\n{' '.join(chance.choices(WORDS, k=120))}\n" for n in range(3))
        (folder / f"note{number}.md").write_text("\n".join(parts))


async def timed_index(folder: Path):
    """Open the store afresh, as a new run of a program would, and add the notes."""
    knowledge = KnowledgeToolSet("notes", folder / "store", workspace=folder)
    async with Agent("bench", toolsets=[knowledge]) as agent:
        started = time.perf_counter()
        result = await agent.call_tool("add_knowledge", {"path": "notes"})
        assert result.outcome == "success", result.content
        return time.perf_counter() - started, result.value


async def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Imports and the model's download are kept out of both figures.
        async with Agent("warm", toolsets=[KnowledgeToolSet("warm", folder / "warm")]) as agent:
            await agent.call_tool("add_knowledge", {"text": "Warm up."})
        make_notes(folder / "notes")
        first, added = await timed_index(folder)
        again, checked = await timed_index(folder)
    assert len(added.added) == len(checked.unchanged) == FILES
    print(f"First index of {FILES} files: {first:.1f} s, {added.passages / first:.0f} passages/s")
    print(f"Unchanged folder: {again:.2f} s, {again / first:.1%} of the first (target: under 5%)")


if __name__ == "__main__":
    asyncio.run(main())
