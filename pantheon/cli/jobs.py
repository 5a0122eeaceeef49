"""`pantheon jobs`: list, inspect, cancel and run the jobs of every user and front end."""

import argparse
import asyncio
from collections.abc import Sequence
from dataclasses import asdict

from pantheon._jobs.front_ends import keep_jobs
from pantheon._jobs.records import Job
from pantheon._jobs.store import JobStore
from pantheon._launch.platforms import Choices, jobs_location, platform_agent
from pantheon.cli.reporting import DONE, say
from pantheon.cli.signals import run_until_stopped
from pantheon.config.settings import load_settings
from pantheon.core.errors import UsageError
from pantheon.core.text import json_text, printable
from pantheon.session.databases import location_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action="list", json=False)
    parser.add_argument(
        "--store", metavar="PATH_OR_URL", help="where the jobs are, in place of the `jobs` setting"
    )
    actions = parser.add_subparsers(dest="action")
    listing = actions.add_parser("list", help="list the jobs; this is the default")
    listing.add_argument("--json", action="store_true", help="print JSON")
    actions.add_parser("show", help="show a job's runs").add_argument("id", metavar="JOB")
    actions.add_parser("trace", help="print a run's trace").add_argument("id", metavar="RUN")
    cancel = actions.add_parser("cancel", help="cancel jobs, stopping any that is running")
    cancel.add_argument("ids", nargs="+", metavar="JOB")
    actions.add_parser("run", help="keep the front ends' jobs running until interrupted")
    for each in actions.choices.values():  # So that it may also follow the action.
        each.add_argument("--store", default=argparse.SUPPRESS, help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    given = None if args.store is None else location_of(args.store, "--store")
    store = JobStore(given or jobs_location(load_settings()))
    match args.action:
        case "show":
            _show(store, _find(store, args.id))
        case "trace":
            if (trace := store.trace(args.id)) is None:
                raise UsageError(f"There is no run {args.id!r}. `pantheon jobs show JOB` has them.")
            print(printable(trace), end="")
        case "cancel":
            for job in [_find(store, each) for each in args.ids]:
                store.cancel(job.id)
                print(printable(f"Cancelled {job.id}: {job.task.what}"))
        case "run":
            run_until_stopped(_run(store))
        case _:
            _list(store, store.active(), as_json=args.json)
    return DONE


def _list(store: JobStore, jobs: Sequence[Job], *, as_json: bool) -> None:
    if as_json:
        print(json_text([asdict(job) for job in jobs]))
    elif not jobs:
        print("There are no jobs. Ask an agent to make one: pantheon --toolsets +automation")
    else:
        for job in jobs:
            last = "".join(f"; last run: {run.status}" for run in store.runs(job.id, 1))
            print(printable(f"{job}\n  {_owner(job)}{last}"))


def _show(store: JobStore, job: Job) -> None:
    cancelled = "" if job.id in store.active_ids() else "; cancelled"
    print(printable(f"{job}\n  {_owner(job)}{cancelled}\n  On {job.rights.place}"))
    print(printable(f"\n{job.task.command or job.task.prompt}"))
    for run in reversed(store.runs(job.id)):
        print(printable(f"\nRun {run.id}\n{run.text}"))


def _owner(job: Job) -> str:
    maker = job.origin.platform or f"a program's agent {job.origin.agent!r}"
    return f"From {maker}" + (f", for {job.user}" if job.user else "")


def _find(store: JobStore, job_id: str) -> Job:
    if (job := store.job(job_id)) is None:
        raise UsageError(f"There is no job {job_id!r}. `pantheon jobs` lists them.")
    return job


async def _run(store: JobStore) -> None:
    async with keep_jobs(None, "jobs", None, choices=Choices(), build=platform_agent, store=store):
        say("Running jobs. Their results wait for the front ends that asked. Ctrl-C stops.")
        await asyncio.Event().wait()
