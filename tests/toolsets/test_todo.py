from pantheon import Agent
from pantheon.toolsets import TodoToolSet

PLAN = [{"text": "Read", "status": "done"}, {"text": "Write"}]


async def test_a_plan_belongs_to_its_conversation_and_is_stored_with_it(tmp_path):
    async with Agent("t", toolsets=[TodoToolSet()], store=tmp_path / "log.db") as agent:
        await agent.call_tool("todo", {"steps": PLAN}, session="a")

    async with Agent("t", toolsets=[TodoToolSet()], store=tmp_path / "log.db") as agent:
        assert (await agent.call_tool("todo", session="a")).content == "[x] Read\n[ ] Write"
        assert (await agent.call_tool("todo", session="b")).content == "The plan is empty."
