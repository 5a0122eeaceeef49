class Calls:
    """Calls an agent's tools, and checks how each one ended."""

    def __init__(self, agent):
        self.agent = agent

    async def ok(self, name, session=None, **args):
        result = await self.agent.call_tool(name, args, session=session)
        assert result.outcome == "success", result.content
        return result

    async def fails(self, name, session=None, **args):
        result = await self.agent.call_tool(name, args, session=session)
        assert result.outcome == "failed", result.content
        return result.content


def fill(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def snapshot(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}
