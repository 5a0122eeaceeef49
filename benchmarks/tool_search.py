"""Tool search over every function in the BFCL data: `python benchmarks/tool_search.py`.

Each `simple_python` question is the query, word for word. Where several questions define a
function of one name, the first definition stands for all of them.
"""

import asyncio
import json
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

from pantheon import Agent, ToolSet, tool  # noqa: E402
from tests.bfcl import SETS, function_for, questions  # noqa: E402

DATA = ROOT.parent / "shared" / "data" / "bfcl"


def catalogue() -> ToolSet:
    definitions: dict[str, dict] = {}
    for question in (each for name in SETS for each in questions(DATA, name)):
        for definition in question["function"]:
            definitions.setdefault(definition["name"], definition)
    members = {
        f"tool_{n}": staticmethod(tool(function_for(definition), name=name))
        for n, (name, definition) in enumerate(definitions.items())
    }
    return type("Catalogue", (ToolSet,), members)()


async def main() -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")

    def tokens(definitions: list[dict]) -> int:
        return len(tokenizer.encode(json.dumps(definitions, separators=(",", ":"))).ids)

    toolset = catalogue()
    everything = await Agent("all", toolsets=[toolset]).definitions()
    agent = Agent("deferred", toolsets=[toolset.deferred()])
    asked, hits, most = questions(DATA, "simple_python"), 0, 0
    for question in asked:
        query = {"query": question["question"][0][0]["content"]}
        await agent.call_tool("search_tools", query, session=question["id"])
        offered = await agent.definitions(session=question["id"])
        assert len(offered) <= 6
        hits += question["function"][0]["name"] in [each["function"]["name"] for each in offered]
        most = max(most, tokens(offered))
    print(f"{len(everything)} tools")
    print(f"right tool in the top five: {hits / len(asked):.1%} of {len(asked)} (target: 90%)")
    print(f"schema tokens, worst question: 1/{tokens(everything) // most} of all (target: 1/20)")


if __name__ == "__main__":
    if not DATA.is_dir():
        sys.exit("This needs the third-party data in ../shared/data/bfcl.")
    asyncio.run(main())
