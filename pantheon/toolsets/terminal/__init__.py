"""Interactive programs on pseudo-terminals."""

from pantheon.toolsets.terminal.toolset import TerminalToolSet

__all__ = ["TerminalToolSet"]
