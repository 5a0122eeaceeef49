"""The tools of any Model Context Protocol server."""

from pantheon.toolsets.mcp.toolset import MCPToolSet

__all__ = ["MCPToolSet"]
