"""The `%%agent` cell magic."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any, NoReturn

from IPython.core.error import UsageError as MagicError
from IPython.utils.process import arg_split  # type: ignore[attr-defined]

from pantheon._launch.platforms import approving_all
from pantheon._runtime.loops import block_on, uninterrupted
from pantheon.agent import Agent, Conversation, Policy, chat_id, describe
from pantheon.core.errors import PantheonError, did_you_mean
from pantheon.core.events import ModelRequest, Rewound, Run
from pantheon.ipython.cell import Cell
from pantheon.ipython.live import LiveNotebook, mentioned_variables
from pantheon.testing.recording import Recording


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MagicError(f"{message}. The prompt goes on the lines below; see `%%agent?`.")


def _parse(line: str) -> Namespace:
    parser = _Parser(prog="%%agent", add_help=False)
    parser.add_argument("name", nargs="?")
    for flag in ("--live", "--yes", "--new"):
        parser.add_argument(flag, action="store_true")
    for option in ("--model", "--out", "--recording"):
        parser.add_argument(option)
    parser.add_argument("--max-cost", type=float)
    return parser.parse_args([word.strip("\"'") for word in arg_split(line, strict=False)])


class AgentMagic:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self._own_agent: Agent | None = None
        self._cell_id: str | None = None
        # For each conversation, the cells that ran with a recording, and the prompts before each.
        self._recorded: dict[str, dict[str, int]] = {}
        shell.events.register("pre_run_cell", self._note_cell)

    def _note_cell(self, info: Any) -> None:
        self._cell_id = getattr(info, "cell_id", None)

    def agent(self, line: str, prompt: str) -> None:
        """Send the cell's text to an agent, continuing its conversation.

        %%agent [NAME] [--live] [--yes] [--new] [--model MODEL] [--out VARIABLE]
                [--max-cost DOLLARS] [--recording FILE]

        NAME     The variable that holds the agent: by default `agent`, or the only one there is.
        --live   Let it run code on this notebook's variables. `$name` in the prompt passes one.
        --yes    Approve its calls without asking.
        --new    Start a new conversation.
        --model  A model's name, or a variable that holds a model.
        --out    A variable to keep the Run in.
        --max-cost  End the run once it has cost this much.
        --recording  A file to keep replies in, or a variable that holds a Recording. A cell that
                 is run again then takes the place of its first run, and asks no model.
        """
        options = _parse(line)
        if not prompt.strip():
            raise MagicError("Write the prompt on the lines below %%agent.")
        if options.out is not None and not options.out.isidentifier():
            raise MagicError(f"--out takes a variable's name, not {options.out!r}.")
        agent, cell = self._choose(options.name), Cell(self.shell)
        try:
            run = block_on(self._chat(agent, prompt.strip(), options, cell), cell.serve)
        except BaseException as error:
            cell.show_unfinished("Failed." if isinstance(error, Exception) else "Stopped.")
            # The frames in between are ours, and would tell the user nothing.
            if isinstance(error, PantheonError):
                raise MagicError(str(error)) from error
            if isinstance(error, KeyboardInterrupt):
                vars(error)["_render_traceback_"] = lambda: ["KeyboardInterrupt"]
            raise
        cell.show(run)
        if options.out:
            self.shell.user_ns[options.out] = run

    def _choose(self, name: str | None) -> Agent:
        agents = {
            key: value
            for key, value in self.shell.user_ns.items()
            if isinstance(value, Agent) and (key == name or not key.startswith("_"))
        }
        if (name or "agent") in agents:
            return agents[name or "agent"]
        if name:
            raise MagicError(
                f"No variable {name!r} holds an Agent.{did_you_mean(name, agents)} "
                "The prompt goes on the lines below %%agent."
            )
        if len(set(agents.values())) > 1:
            raise MagicError(f"Say which agent, as in `%%agent NAME`: {', '.join(agents)}.")
        if agents:
            return next(iter(agents.values()))
        self._own_agent = self._own_agent or Agent("assistant")
        return self._own_agent

    def _recording(self, given: str | None) -> list[Recording]:
        if given is None:
            return []
        found = self.shell.user_ns.get(given, given)
        if found is given and given.isidentifier():
            raise MagicError(
                f"No variable {given!r} holds a Recording. For a file, write {given}.yaml."
            )
        return [found if isinstance(found, Recording) else Recording(found)]

    async def _take_back_earlier_run(self, talk: Conversation, prompt: str) -> None:
        """Rewind to before this cell's last run, so that it makes the same requests again."""
        cells, prompts = self._recorded.setdefault(talk.id, {}), 0
        async for event in talk.events():
            prompts = event.to if isinstance(event, Rewound) else prompts
            prompts += isinstance(event, ModelRequest)
        cell = self._cell_id or prompt
        # Where cells have no ids, only the latest prompt, sent again, is taken for a rerun.
        if cells.get(cell, prompts) < prompts and (self._cell_id or cells[cell] == prompts - 1):
            await talk.rewind(to=(prompts := cells[cell]))
        self._recorded[talk.id] = {k: n for k, n in cells.items() if n < prompts} | {cell: prompts}

    async def _chat(self, agent: Agent, prompt: str, options: Namespace, cell: Cell) -> Run:
        # Methods are called through the class: a Harness may use their names for its own tools.
        if options.new:
            Agent.new_chat(agent)
        talk, info = Conversation(agent, chat_id(agent)), describe(agent)
        model = self.shell.user_ns.get(options.model, options.model)
        approve = info.approve or (approving_all(cell.approve) if options.yes else cell.approve)
        added = self._recording(options.recording)
        if any(isinstance(each, Recording) for each in (*info.middleware, *added)):
            await self._take_back_earlier_run(talk, prompt)
        policies, live, objects = [*info.policies], None, {}
        if options.live:
            objects = mentioned_variables(self.shell, prompt)
            live = LiveNotebook(self.shell, cell.on_cell_thread)
            policies.append(Policy(ask=[live.name]))
            # The agent may be serving other conversations, which were not given the notebook.
            await Agent.toolset(agent, live.filtered(lambda ctx, tool: ctx.session_id == talk.id))
        elif named := mentioned_variables(self.shell, prompt):
            note = f"${next(iter(named))} is only text here. To pass the variable, add --live."
            await cell.on_cell_thread(lambda: print(note, file=sys.stderr))
        try:
            with Agent.override(agent, policy=policies):
                stream = talk.stream(
                    prompt,
                    model=model,
                    approve=approve,
                    objects=objects,
                    max_cost=options.max_cost,
                    middleware=added,
                )
                return await cell.follow(stream)
        finally:
            if live is not None:
                await uninterrupted(Agent.detach(agent, live.name))
