"""Running shell commands."""

from pantheon.toolsets.shell.toolset import ShellToolSet

__all__ = ["ShellToolSet"]
