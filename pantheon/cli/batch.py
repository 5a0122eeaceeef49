"""`pantheon batch`: an agent over every prompt in a file."""

import argparse
import ast
import asyncio
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, cast

from pantheon._launch.platforms import Choices
from pantheon.batch import Summary, at_least, called, judge, rescore, within
from pantheon.batch.driver import Options, run_job
from pantheon.batch.runner import Job
from pantheon.batch.scoring import UNNAMED, Score, Scores
from pantheon.cli import reporting
from pantheon.cli.flags import add_agent_flags, choices_from
from pantheon.cli.signals import cancelled_by_signals
from pantheon.core.errors import UsageError
from pantheon.core.text import json_text, printable

_READY: dict[str, Any] = {each.__name__: each for each in (within, at_least, called, judge)}
_SCORE_HELP = (
    "exact (the default), contains, MODULE:FUNCTION, or a call of within, at_least, called or "
    "judge, such as 'within(0.01)'; give several with a name for each"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", metavar="TASKS", help="a JSON Lines, CSV or xlsx file with a prompt for each task")
    add("--out", metavar="DIR", required=True, help="the folder for results; reuse it to go on")
    add_batch_flags(parser)
    add_agent_flags(parser, without=["trace"])


def add_batch_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `pantheon compare` has too."""
    add = parser.add_argument
    add("--sheet", metavar="NAME", help="the workbook's sheet, if several hold tasks")
    add("--limit", metavar="N", type=int, help="stop after N more tasks")
    add("--retry", action="store_true", help="also rerun tasks with an error or a denied call")
    add("--score", metavar="[NAME=]HOW", action="append", help=_SCORE_HELP)
    add("--rescore", action="store_true", help="score the recorded results again; run no agent")
    add("--output-type", metavar="MODULE:NAME", help="a type to validate each answer as")
    add("--json", action="store_true", help="print the summary as JSON")
    add("--quiet", action="store_true", help="show no progress")
    add = parser.add_argument_group("pace and place").add_argument
    add("--concurrency", metavar="N", type=int, help="tasks at once (default: 8 for each process)")
    add("--rate", metavar="N", type=float, help="model requests a minute, over all tasks")
    add("--max-turns", metavar="N", type=int, help="model requests in one task")
    add("--max-seconds", metavar="N", type=float, help="time for one task")
    add("--workers", metavar="N", type=int, help="start N Dask workers on this machine")
    add("--scheduler", metavar="ADDRESS", help="use the Dask cluster at ADDRESS")


def main(args: argparse.Namespace) -> int:
    job, options = job_from(args, choices_from(args)), options_from(args)
    if args.rescore:
        given = {"sheet": args.sheet, "output": job.output, "concurrency": options.concurrency}
        work = rescore(args.out, job.score, tasks=args.tasks, **given)
    else:
        work = run_job(job, args.tasks, args.out, options)
    try:
        summary = asyncio.run(cancelled_by_signals(work))
    except asyncio.CancelledError:
        reporting.say("Stopped. The same command goes on from here.")
        return reporting.INTERRUPTED
    derived = {"left": summary.left, "pass_rate": summary.pass_rate}
    print(json_text(asdict(summary) | derived) if args.json else printable(str(summary)))
    return exit_code([summary], args)


def job_from(args: argparse.Namespace, choices: Choices) -> Job:
    limits = {"max_turns": args.max_turns, "max_seconds": args.max_seconds}
    return Job(
        choices,
        score=scores_from(args.score),
        output=args.output_type,
        limits={name: value for name, value in limits.items() if value is not None},
    )


def options_from(args: argparse.Namespace) -> Options:
    given = {key: value for key, value in vars(args).items() if key in Options.__dataclass_fields__}
    return Options(**given, progress=not args.quiet)


def scores_from(given: list[str] | None) -> Scores:
    """Return what the `--score` flags mean. Of those with one name, or none, the last counts."""
    scores = {}
    for text in given or ():
        named = re.fullmatch(r"([\w -]+)=(.+)", text, re.DOTALL)
        name, how = named.groups() if named else (UNNAMED, text)
        scores[name] = _score(how) if how.partition("(")[0] in _READY else how
    return scores.get(UNNAMED) if scores.keys() <= {UNNAMED} else scores


def _score(text: str) -> Score:
    """Make a ready scorer from a call that has only literals and such calls. No code is run."""

    def value(node: ast.expr) -> Any:
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
            return ast.literal_eval(node)
        keywords = {str(each.arg): value(each.value) for each in node.keywords}
        return _READY[node.func.id](*map(value, node.args), **keywords)

    try:
        made = value(ast.parse(text, mode="eval").body)
    except UsageError:
        raise
    except (SyntaxError, ValueError, TypeError, KeyError) as error:
        why = f" ({error})" if isinstance(error, TypeError) else ""
        raise UsageError(
            f"Cannot read the score {text!r}{why}. Write it as in Python, with text in quotes: "
            """--score 'within(0.01)' or --score 'called("search")'."""
        ) from error
    return cast(Score, made)


def exit_code(summaries: Sequence[Summary], args: argparse.Namespace) -> int:
    """Return the exit code, and say what to do about tasks that did not get through."""
    failed, limited = any(s.failed for s in summaries), any(s.limited for s in summaries)
    denied, blocked = any(s.denied for s in summaries), any(s.blocked for s in summaries)
    if denied and not args.yes:
        reporting.say(
            "Only --yes or the policy approves a call in a batch. Add --yes --retry to run the "
            "tasks that had one denied again."
        )
    if failed:
        reporting.say("Each failed task's row has its error. Add --retry to run them again.")
        return reporting.FAILED
    if limited:
        return reporting.LIMIT
    return reporting.DENIED if denied or blocked else reporting.DONE
