"""Where a task's trace and workspace go. An id is a user's text, so it is never a path as it is."""

import contextlib
import itertools
import re
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

_PLAIN = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))\w([\w.-]{0,78}\w)?", re.I | re.A)


def file_name(task_id: str, *, plain: bool = True) -> str:
    """Return the id if any system takes it as a file's name, or else a stand-in just for it."""
    if plain and _PLAIN.fullmatch(task_id):
        return task_id
    readable = re.sub(r"\W+", "-", task_id, flags=re.ASCII).strip("-")[:40] or "task"
    return f"{readable}+{blake2b(task_id.encode(), digest_size=8).hexdigest()}"


def trace_path(name: str) -> str:
    return f"traces/{name}.yaml"


@dataclass(frozen=True, slots=True)
class TaskFiles:
    """One task's files within a batch's folder."""

    folder: Path
    name: str

    @property
    def trace(self) -> Path:
        return self.folder / trace_path(self.name)

    @property
    def workspace(self) -> Path:
        return self.folder / "workspaces" / self.name

    def start_afresh(self) -> None:
        """Move aside what an earlier attempt left, which would mislead this one."""
        self.tidy()
        if left := [path for path in (self.trace, self.workspace) if path.exists()]:
            attempts = (self.folder / "attempts" / self.name / str(n) for n in itertools.count(1))
            attempt = next(each for each in attempts if not each.exists())
            attempt.mkdir(parents=True)
            for path in left:
                path.rename(attempt / ("trace.yaml" if path == self.trace else "workspace"))

    def tidy(self) -> None:
        """Remove the workspace if it is empty."""
        with contextlib.suppress(OSError):
            self.workspace.rmdir()
