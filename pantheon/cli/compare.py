"""`pantheon compare`: several agents over the same tasks."""

import argparse
import asyncio
import itertools
import re
from dataclasses import replace
from pathlib import Path

from pantheon.batch.comparing import REPORT, compare_jobs, read_comparison, rescore_comparison
from pantheon.batch.comparison import Comparison
from pantheon.batch.driver import read_tasks
from pantheon.batch.report_text import report_json
from pantheon.batch.runner import Job
from pantheon.cli import reporting
from pantheon.cli.batch import add_batch_flags, exit_code, job_from, options_from, scores_from
from pantheon.cli.flags import add_agent_flags, choices_from
from pantheon.cli.signals import cancelled_by_signals
from pantheon.core.errors import UsageError
from pantheon.core.text import json_text

_NAMED = re.compile(r"([^=:/\\]+)=(.+)", re.DOTALL)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", metavar="TASKS", nargs="?", help="the task file; without it, only report")
    add("--out", metavar="DIR", help="the folder for results and the report; reuse it to go on")
    add("--repeats", metavar="N", type=int, default=1, help="run each task N times")
    add("--html", metavar="FILE", help="also save the report here")
    add("--excel", metavar="FILE", help="save a row for each run in this workbook")
    add = parser.add_argument_group("what to compare; give a flag once for each").add_argument
    for flag, value, about in (
        ("agent", "MODULE:NAME", "an agent; FILE.py:NAME works too"),
        ("model", "PROVIDER/NAME", "a model, with which each agent is run"),
        ("folder", "DIR", "a batch that has been run, in place of TASKS and --out"),
    ):
        shown = f"[LABEL=]{value}"
        add(f"--{flag}", dest=f"{flag}s", metavar=shown, action="append", default=[], help=about)
    add_batch_flags(parser)
    add_agent_flags(parser, without=["trace", "agent", "model"])


def main(args: argparse.Namespace) -> int:
    if args.excel and not args.excel.lower().endswith(".xlsx"):
        raise UsageError(f"A workbook's name ends in .xlsx, and {args.excel} does not.")
    try:
        comparison = asyncio.run(cancelled_by_signals(_compared(args)))
    except asyncio.CancelledError:
        reporting.say("Stopped. The same command goes on from here.")
        return reporting.INTERRUPTED
    print(json_text(report_json(comparison)) if args.json else comparison)
    if args.html:
        comparison.to_html(args.html)
    if args.excel:
        comparison.to_excel(args.excel)
    if not (args.tasks or args.rescore):
        return reporting.DONE
    if not args.quiet:
        reporting.say(f"The report is in {args.html or Path(args.out, REPORT)}.")
    return exit_code(list(comparison.values()), args)


async def _compared(args: argparse.Namespace) -> Comparison:
    if args.folders:
        if args.tasks or args.out or args.agents or args.models or args.rescore or args.score:
            raise UsageError("--folder only reports. To run or to score, give TASKS and --out.")
        return read_comparison(_labelled(args.folders, "--folder"))
    if not args.out:
        raise UsageError("Give --out DIR, the folder for the results.")
    options = options_from(args)
    if args.rescore:
        tasks = list(read_tasks(args.tasks, args.sheet)) if args.tasks else None
        root, score = Path(args.out).expanduser().absolute(), scores_from(args.score)
        await rescore_comparison(root, score, tasks, args.output_type, options.concurrency)
    elif args.tasks:
        return await compare_jobs(_jobs(args), args.tasks, args.out, args.repeats, options)
    elif args.agents or args.models or args.score:
        raise UsageError("Give the task file to run, or --rescore to score the results again.")
    return read_comparison(args.out)


def _jobs(args: argparse.Namespace) -> dict[str, Job]:
    agents, models = _labelled(args.agents, "--agent"), _labelled(args.models, "--model")
    if not (agents or models):
        raise UsageError(
            "Say what to compare, as in --agent old=v1:agent --agent new=v2:agent, or with "
            "--model twice."
        )
    jobs = {}
    for agent, model in itertools.product(agents or [""], models or [""]):
        # What all have in common is left out of their names.
        varying = [label for label, kind in ((agent, agents), (model, models)) if len(kind) > 1]
        chosen = replace(choices_from(args), agent=agents.get(agent), model=models.get(model))
        jobs[" with ".join(varying) or agent or model] = job_from(args, chosen)
    return jobs


def _labelled(given: list[str], flag: str) -> dict[str, str]:
    labelled: dict[str, str] = {}
    for text in given:
        label, value = named.groups() if (named := _NAMED.fullmatch(text)) else (text, text)
        if label in labelled:
            raise UsageError(f"{flag} {label} is there twice. Label each, as in {flag} b={value}.")
        labelled[label] = value
    return labelled
