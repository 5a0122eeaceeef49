"""Cells of text and code, and writing them as an `.ipynb` or `.py` file."""

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from pantheon._runtime.secrets import hide_secrets
from pantheon.core.errors import UsageError
from pantheon.core.messages import Json
from pantheon.core.records import record
from pantheon.core.text import visible


@record()
class Note:
    """Our own `heading`, over `text` from a user or a model, which must never be interpreted."""

    heading: str
    text: str = ""


@record()
class Code:
    """Statements, then an expression to show. `recorded` is what the model read of its value."""

    source: str
    shown: str = ""
    recorded: str | None = None


def checked_path(path: str | os.PathLike[str]) -> Path:
    target = Path(path).expanduser().absolute()
    if target.suffix.lower() not in (".ipynb", ".py"):
        raise UsageError(f"A run is exported as an .ipynb or a .py file, and {path} is neither.")
    modules = (getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values()))
    namesakes = [Path(f) for f in modules if isinstance(f, str) and f.endswith(target.name)]
    if any(each.resolve() == target.resolve() for each in namesakes):
        raise UsageError(f"The export would replace {path}, which is in use. Name another file.")
    return target


def write_cells(cells: Sequence[Note | Code], path: Path) -> None:
    if path.suffix.lower() == ".py":
        text = "\n\n".join(map(_as_script, cells)) + "\n"
    else:
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = {
            "cells": [_as_cell(each) | {"id": f"cell-{n}"} for n, each in enumerate(cells, 1)],
            "metadata": {"kernelspec": kernel},
            "nbformat": 4,
            "nbformat_minor": 5,
        }
        text = json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"
    write_file(path, hide_secrets(text).encode(errors="replace"))


def write_file(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name another file.") from error


def _as_script(cell: Note | Code) -> str:
    if isinstance(cell, Code):
        return "\n".join(filter(None, [cell.source, cell.shown and f"print({cell.shown})"]))
    # Behind `>`, no line can be a cell marker, or a comment that a tool obeys.
    quoted = [f"# > {line}".rstrip() for line in _inert(cell.text).splitlines()]
    return "\n".join([f"# {cell.heading}", *quoted])


def _as_cell(cell: Note | Code) -> Json:
    if isinstance(cell, Note):
        text = _inert(cell.text)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        source = f"{cell.heading}\n\n{fence}text\n{text}\n{fence}" if text else cell.heading
        return {"cell_type": "markdown", "metadata": {}, "source": source.splitlines(True)}
    source = "\n".join(filter(None, [cell.source, cell.shown]))
    recorded = {"output_type": "stream", "name": "stdout", "text": _inert(cell.recorded or "")}
    return {
        "cell_type": "code",
        "execution_count": None,
        "metadata": {},
        "source": source.splitlines(True),
        "outputs": [recorded] if cell.recorded else [],
    }


def _inert(text: str) -> str:
    return visible(hide_secrets(text).replace("\r\n", "\n"))
