"""Which tasks are left to run. It is kept on disk, so memory does not grow with the batch."""

import pickle
import sqlite3
from collections.abc import Iterator
from pathlib import PurePosixPath

from pantheon.batch.folder import file_name
from pantheon.batch.tasks import Task
from pantheon.core.errors import FormatError, UsageError
from pantheon.core.messages import Json

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE recorded (id TEXT PRIMARY KEY, row BLOB);
CREATE TABLE seen (id TEXT PRIMARY KEY, place BLOB);
CREATE TABLE names (name TEXT PRIMARY KEY COLLATE NOCASE, id TEXT);
CREATE TABLE waiting (name TEXT, task BLOB);
"""


class Plan:
    """Give it the recorded rows, then every task, and only then ask what is `waiting`.

    It holds its own copy of the tasks, so the file may change while they run.

    Args:
        retry: Whether a recorded task that had an error or a denied call runs again.
    """

    def __init__(self, *, retry: bool) -> None:
        self._retry = retry
        # With no name, SQLite uses a private file that goes when the process does.
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def add_result(self, row: Json) -> None:
        key = str(row["id"])
        brief = {name: row[name] for name in row.keys() - {"prompt", "content", "output"}}
        self._db.execute("REPLACE INTO recorded VALUES (?, ?)", (key, pickle.dumps(brief)))
        self._claim(PurePosixPath(row["trace"]).stem, key)

    def add_task(self, task: Task) -> Json | None:
        """Return the task's recorded row, or else note that it is to run."""
        key = str(task.id)
        self._refuse_duplicate(task)
        found = self._db.execute("SELECT row FROM recorded WHERE id = ?", (key,)).fetchone()
        row: Json | None = pickle.loads(found[0]) if found else None
        if row and not (self._retry and (row.get("error") or row.get("denied"))):
            if row["digest"] != task.digest:
                raise _changed(task)
            return row
        # Some file systems ignore letter case, and there `A` and `a` would share a workspace.
        name = file_name(key, plain=self._claim(file_name(key), key))
        try:
            packed = pickle.dumps(task)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise UsageError(f"{task.place}: a task must hold plain data ({error}).") from error
        self._db.execute("INSERT INTO waiting VALUES (?, ?)", (name, packed))
        return None

    def strays(self) -> int:
        """Return how many recorded tasks are no longer among the tasks."""
        query = "SELECT count(*) FROM recorded WHERE id NOT IN (SELECT id FROM seen)"
        return int(self._db.execute(query).fetchone()[0])

    def waiting(self) -> Iterator[tuple[Task, str]]:
        """Yield each task that is to run, in order, with the name for its files."""
        for name, packed in self._db.execute("SELECT name, task FROM waiting ORDER BY rowid"):
            yield pickle.loads(packed), name

    def _claim(self, name: str, key: str) -> bool:
        self._db.execute("INSERT OR IGNORE INTO names VALUES (?, ?)", (name, key))
        [owner] = self._db.execute("SELECT id FROM names WHERE name = ?", (name,)).fetchone()
        return bool(owner == key)

    def _refuse_duplicate(self, task: Task) -> None:
        key = str(task.id)
        try:
            # Pickled, as a file's name may hold bytes that SQLite's text cannot.
            self._db.execute("INSERT INTO seen VALUES (?, ?)", (key, pickle.dumps(task.place)))
        except sqlite3.IntegrityError:
            [first] = self._db.execute("SELECT place FROM seen WHERE id = ?", (key,)).fetchone()
            raise FormatError(
                f"{task.place}: the id {key!r} is already used ({pickle.loads(first)}). Give each "
                "task its own. A task with no id goes by its number."
            ) from None


def _changed(task: Task) -> UsageError:
    if task.row.get("id") in (None, ""):
        advice = "Tasks with no id go by their order, so add new ones at the end"
    else:
        advice = "Give it a new id, or delete its line from the results to run it again"
    return UsageError(
        f"{task.place}: task {task.id!r} has changed since its result was recorded, so nothing "
        f"was run. {advice}. To start over, use another folder."
    )
