"""Creating, reading, editing and running Jupyter notebooks."""

from pantheon.toolsets.notebook.toolset import IntegratedNotebookToolSet

__all__ = ["IntegratedNotebookToolSet"]
