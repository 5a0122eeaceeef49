"""Reading, searching and changing files, on any host."""

from pantheon.toolsets.files.toolset import FileManagerToolSet

__all__ = ["FileManagerToolSet"]
