"""`pantheon serve gateway`: answer on messaging platforms, and say who is served."""

import argparse
import asyncio
import contextlib
import logging
from collections.abc import Iterator

from pantheon._jobs.store import JobStore
from pantheon._launch.platforms import Choices, jobs_location, platform_agent
from pantheon.cli.flags import add_agent_flags, choices_from
from pantheon.cli.reporting import DONE, say
from pantheon.cli.signals import stop_event
from pantheon.config.projects import settings_in
from pantheon.config.settings import load_settings
from pantheon.core.text import printable
from pantheon.serve.gateway.channels import read_gateway
from pantheon.serve.gateway.gateway import gateway_folder, serving
from pantheon.serve.gateway.ledger import Database
from pantheon.serve.gateway.people import People
from pantheon.serve.many_users import workspace_of

log = logging.getLogger("pantheon.gateway")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_agent_flags(parser, without=["yes"])
    actions = parser.add_subparsers(dest="action", metavar="[ACTION]", title="instead of serving")
    actions.add_parser("pair", help="serve the person who was given CODE").add_argument("code")
    unpair = actions.add_parser("unpair", help="stop serving a person, and cancel their jobs")
    unpair.add_argument("who", metavar="PLATFORM:ID")
    actions.add_parser("people", help="list who is paired, and who has asked to be")


def main(args: argparse.Namespace) -> int:
    if args.action:
        asyncio.run(_manage_people(args))
    else:
        with _timed_log(), contextlib.suppress(asyncio.CancelledError):
            asyncio.run(_serve(choices_from(args)))
    return DONE


async def _serve(choices: Choices) -> None:
    settings, folder = settings_in(), gateway_folder()
    limits, channels = read_gateway(settings.gateway)
    async with contextlib.AsyncExitStack() as stack:
        agents = {}
        for channel in channels:
            agent = platform_agent(
                channel.platform,
                choices,
                workspace=lambda ctx: workspace_of(folder, ctx.user or ""),
                settings=settings,
            )
            agents[channel] = await stack.enter_async_context(agent)
        stop = stack.enter_context(stop_event())
        async with serving(agents, limits, folder, choices):
            log.info("Serving %s.", ", ".join(channel.platform for channel in channels))
            await stop.wait()
            log.info("Stopping. Runs get %g s to end; signal again to skip.", limits.drain_seconds)


async def _manage_people(args: argparse.Namespace) -> None:
    async with contextlib.aclosing(Database(gateway_folder())) as database:
        people = People(database)
        if args.action == "pair":
            person = await people.confirm(args.code)
            print(printable(f"{person} is served from now on."))
        elif args.action == "unpair":
            person = await people.find(args.who)
            store = JobStore(jobs_location(load_settings()))
            for job in store.active(person.address.owner):
                store.cancel(job.id)
                task = f"{job.task.what}, {job.task.when}"
                print(printable(f"Cancelled their job {job.id}: {task}."))
            await people.remove(args.who)  # Last, so that a command that is cut off can be redone.
            print(printable(f"{person} is no longer paired."))
        elif everyone := await people.everyone():
            for person in everyone:
                print(printable(f"{'waiting' if person.waiting else 'paired':<8}{person}"))
        else:
            say("Nobody is paired or waiting.")


@contextlib.contextmanager
def _timed_log() -> Iterator[None]:
    """A server's log needs times, repeats and good news, which other commands leave out."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True
