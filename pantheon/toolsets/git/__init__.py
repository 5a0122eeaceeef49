"""Reading a Git repository."""

from pantheon.toolsets.git.toolset import GitToolSet

__all__ = ["GitToolSet"]
