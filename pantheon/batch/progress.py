"""How far a batch has got, on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from time import monotonic

from pantheon.batch.summary import Summary

_SECONDS_BETWEEN_LINES = 30


@contextlib.contextmanager
def showing_progress(summary: Summary, *, wanted: bool) -> Iterator[Callable[[], None]]:
    """Yield what to call when `summary` changes. A log gets a line now and then, not a bar."""
    if not wanted or sys.stderr is None:
        yield lambda: None
    elif sys.stderr.isatty():
        with _bar(summary) as update:
            yield update
    else:
        yield _lines(summary)


def _state(summary: Summary) -> str:
    parts = [f"{summary.tasks - summary.left:,} of {summary.tasks:,} tasks"]
    parts += [f"{summary.failed:,} failed"] if summary.failed else []
    parts += [f"{summary.pass_rate:.0%} pass"] if summary.scored else []
    return ", ".join(parts)


def _lines(summary: Summary) -> Callable[[], None]:
    last = monotonic()

    def update() -> None:
        nonlocal last
        if monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = monotonic()
            print(_state(summary), file=sys.stderr, flush=True)

    return update


@contextlib.contextmanager
def _bar(summary: Summary) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), "{task.description}", TimeRemainingColumn(elapsed_when_finished=True)
    console = Console(stderr=True)
    with Progress(*columns, console=console, redirect_stdout=sys.stdout.isatty()) as progress:
        recorded = summary.tasks - summary.left
        bar = progress.add_task(_state(summary), total=summary.tasks, completed=recorded)
        yield lambda: progress.update(
            bar, description=_state(summary), completed=summary.tasks - summary.left
        )
