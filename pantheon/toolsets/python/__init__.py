"""Running Python in a Jupyter kernel whose state lasts."""

from pantheon.toolsets.python.toolset import PythonInterpreterToolSet

__all__ = ["PythonInterpreterToolSet"]
