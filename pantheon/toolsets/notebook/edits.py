"""The changes that the tools make to a notebook. Each says what it did."""

from pantheon.toolsets.notebook.document import Notebook
from pantheon.toolsets.notebook.listing import label


def add(
    notebook: Notebook, source: str, cell_type: str = "code", position: int | None = None
) -> str:
    return f"Added {label(notebook, notebook.insert(position, source, cell_type))}."


def update(notebook: Notebook, cell: int, source: str, cell_type: str | None = None) -> str:
    notebook.update(cell, source, cell_type)
    return f"Updated {label(notebook, cell)}."


def move(notebook: Notebook, cell: int, position: int) -> str:
    notebook.move(cell, position)
    return f"Moved cell {cell}. It is now {label(notebook, position)}."


def delete(notebook: Notebook, cell: int) -> str:
    gone = label(notebook, cell)
    del notebook.cells[cell]
    return f"Deleted {gone}." + (" Later cells moved up by one." if notebook.cells[cell:] else "")
