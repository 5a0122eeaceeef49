import subprocess
import sys

import pytest

from pantheon.agent import Agent
from pantheon.toolsets import KnowledgeToolSet
from tests.support import ROOT


def test_the_example_cites_the_handbook_as_it_now_stands(root):
    example = [sys.executable, ROOT / "examples/knowledge_handbook.py"]

    printed = subprocess.run(example, capture_output=True, text=True, check=True).stdout

    assert "within 30 days. Source: sales.md (lines 1-4, Sales > Refunds)" in printed
    assert "2 source(s) were up to date.\nPurchases are refunded within 14 days." in printed


@pytest.mark.model
async def test_the_embedded_model_looks_up_a_policy(root, local_model):
    toolsets = [KnowledgeToolSet("docs", workspace=root)]
    async with Agent("t", model=local_model, toolsets=toolsets, max_turns=4) as agent:
        policy = {
            "text": "Refund policy: purchases are refunded within 37 days.",
            "source": "policy",
        }
        await agent.call_tool("add_knowledge", policy)

        run = await agent.run("Look up the refund policy in the knowledge base.")

    assert run.results[0].tool_name == "search_knowledge"
    assert "37" in run.content
