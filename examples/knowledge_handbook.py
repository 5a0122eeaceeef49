"""Answer a question from a handbook, with a citation, and again after the handbook changes.

It needs the `knowledge` extra. With no argument a script plays the model. To use a real one:

    python examples/knowledge_handbook.py openai/gpt-5
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from pantheon.agent import Agent
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import KnowledgeToolSet

HANDBOOK = {
    "sales.md": "# Sales\n\n## Refunds\nPurchases are refunded within 30 days.\n\n"
    "## Shipping\nParcels leave the warehouse on weekdays.\n",
    "office.md": "# Office\n\n## Visitors\nGuests sign in at reception.\n",
    "prices.csv": "plan;price\nBasic;10\nTeam;45\n",
}
QUESTION = "How long does a customer have to get their money back?"


def quote_the_best_hit(request):
    found = request.messages[-1].content
    citation, *passage = found.partition("[1] ")[2].partition("\n\n[2] ")[0].splitlines()
    return f"{passage[-1]} Source: {citation.rstrip(':')}"


async def main() -> None:
    script = [call("search_knowledge", query=QUESTION), quote_the_best_hit] * 2
    model = sys.argv[1] if sys.argv[1:] else ScriptedModel(script)
    with tempfile.TemporaryDirectory() as folder:
        handbook = Path(folder, "handbook")
        handbook.mkdir()
        for name, text in HANDBOOK.items():
            (handbook / name).write_text(text)

        knowledge = KnowledgeToolSet("handbook", Path(folder, "store"), workspace=handbook)
        instructions = "Answer from the knowledge base, and cite the source."
        async with Agent("support", instructions, model=model, toolsets=[knowledge]) as agent:
            for days in ("30", "14"):
                (handbook / "sales.md").write_text(HANDBOOK["sales.md"].replace("30", days))
                print((await agent.call_tool("add_knowledge", {"path": "."})).content)
                print((await agent.run(QUESTION)).content, end="\n\n")


if __name__ == "__main__":
    asyncio.run(main())
