"""When a small model's draft of a reply is doubtful, and how it is asked again.

The rules compare the draft with what was said in the conversation. None knows about any task, and
only a call that changes nothing is ever forced.
"""

import difflib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from pantheon.core.messages import Prompt, Request, ToolCall, ToolDefinition, ToolList, ToolResult
from pantheon.models.local import clues
from pantheon.models.local.turn import last_turn

_LONGEST_OPENING = 160
_LONGEST_PROMPT = 600  # A longer one holds pasted text, whose names and numbers ask for nothing.
_MOST_RESULTS = 6
_MOST_FAILURES = 3

_SENTENCE = re.compile(r".{24}.*?[.!?]\s", re.DOTALL)
_LANGUAGE = re.compile(r"\b(bash|PowerShell|Python)\b")
_NOT_THERE = re.compile("does not exist|no such file", re.IGNORECASE)
# Thirteen digits or more, in groups. No small model works out such a number: it is a copy.
_GROUPED = re.compile(r"(?<![\d.,])\d{1,3}(?:[,\s]\d{3}){4,}(?![.,]?\d)")
_BAD_STATUS = re.compile(r"\[exit status [1-9]\d*\]")


@dataclass(frozen=True, slots=True)
class Retry:
    """Another try at a reply. The draft stands unless it gives a call that `suits`.

    Attributes:
        nudge: What is said to the model first. It may call any tool, or decline.
        forced: In place of a nudge, read-only tools, of which it must call one.
    """

    nudge: str = ""
    suits: Callable[[ToolCall], bool] = lambda _: True
    forced: tuple[ToolDefinition, ...] = ()


class Doubts:
    """What was asked and done since the last prompt, against which a draft is judged."""

    def __init__(self, request: Request, tools: ToolList) -> None:
        self._request, self._tools = request, {each.name: each for each in tools.definitions}
        self._reading = {each.name: each for each in tools.definitions if each.read_only}
        self._turn = turn = last_turn(request)
        self._prompt, self._steps, self._said = turn.prompt, turn.steps, turn.said
        self._worked = [(call, result) for call, result in self._steps if not _went_wrong(result)]
        self._found = "\n\n".join(result.content for _, result in self._worked)
        self._found_numbers = set(clues.numbers(self._found)) - set(clues.numbers(self._prompt))
        named = self._prompt if len(self._prompt) <= _LONGEST_PROMPT else ""
        self._urls, self._files = clues.urls(named), clues.files(named)
        self._plain = clues.without_names(named)
        self._parts = clues.parts(named, self._used()) if named else [self._prompt]
        self._is_small_talk = clues.is_small_talk(self._plain) and not (self._files or self._urls)
        is_brief = len(request.instructions) <= _LONGEST_PROMPT
        self._standing = clues.files(request.instructions) if is_brief else []

    @property
    def are_settled(self) -> bool:
        """Whether it is left to itself: on small talk, a steer or a denial, or out of chances."""
        return (
            self._is_small_talk
            or self._turn.is_interrupted
            or not self._prompt
            or any(result.outcome not in ("success", "failed") for _, result in self._steps)
            or len(self._steps) >= _MOST_RESULTS
            or len(self._steps) - len(self._worked) >= _MOST_FAILURES
        )

    @property
    def wants_no_call(self) -> bool:
        """Whether the talk opens with a greeting, and the instructions name no tool for it."""
        is_told = any(name in self._request.instructions for name in self._tools)
        return self._is_small_talk and self._turn.stands_alone and not (self._steps or is_told)

    def can_judge(self, opening: str) -> bool:
        """Say whether there is enough of a reply: a sentence, or a number that a tool gave."""
        whole_numbers = clues.numbers(opening.rstrip("0123456789.,"))
        return (
            len(opening) >= _LONGEST_OPENING
            or bool(_SENTENCE.match(opening))
            or not self._found_numbers.isdisjoint(whole_numbers)
        )

    def about_call(self, call: ToolCall) -> Iterator[Retry]:
        if (tool := self._tools.get(call.tool_name)) is None:
            return
        if not any(url in _written(call) for url in self._urls):
            yield from self._open(self._urls)
        if not self._steps:
            yield from self._about_first(tool, call)
        elif not _went_wrong(self._steps[-1][1]):
            if not self._is_new(call):
                yield from self._finish()
            elif not (tool.read_only or clues.numbers(self._plain)) and self._has_new_number(call):
                yield Retry(self._prompt, lambda other: not self._has_new_number(other))
        elif not self._is_new(call):
            yield from self._recover()
        elif (missing := self._missing()) and not tool.read_only:
            yield from self._keep_to(missing, call)
        elif call.tool_name != self._steps[-1][0].tool_name:
            yield from self._correct()
        elif tool.read_only and _is_invented(call, self._prompt) and not any(self._correct()):
            yield from self._look()

    def about_words(self, opening: str) -> Iterator[Retry]:
        is_baseless, again = self._is_baseless(opening), f"Use a tool for this. {self._prompt}"
        yield from self._open(self._urls)
        if not self._steps:
            yield from self.about_unread_files()
            if clues.GIVING_UP.search(opening):
                yield Retry(again)
                yield from self._look()
            elif is_baseless or self._unused():
                yield Retry(again, self._has_no_made_up_path)
        elif _went_wrong(self._steps[-1][1]):
            yield from self._recover()
        else:
            last, result = self._steps[-1]
            has_only_hits = "query" in last.args and not any(
                "url" in c.args for c, _ in self._steps
            )
            if is_baseless or has_only_hits:
                yield from self._open(clues.urls(result.content))
            if (
                self._found_numbers.isdisjoint(clues.numbers(opening))
                or not self._ends_in_a_question()
            ):
                yield from self._finish()
            if is_baseless:
                yield Retry(again, self._is_no_repeat)

    def recopied(self, opening: str) -> str | None:
        """Return the words up to a result's long number, if grouping its digits has changed it."""
        whole = [each for each in self._found_numbers if each.isdecimal()]
        for written in _GROUPED.finditer(opening):
            near = difflib.get_close_matches(re.sub(r"\D", "", written[0]), whole, 1, 0.8)
            if near and written[0].replace(",", "") not in clues.numbers(self._said):
                return opening[: written.start()] + near[0]
        return None

    def about_unread_files(self) -> Iterator[Retry]:
        """Doubt any answer that comes before a look at the file that the prompt names."""
        if not self._steps and self._files and self._path_readers():
            yield from self._look()

    def plain_program(self, call: ToolCall) -> tuple[Request, str] | None:
        """Return a request for the program of a doubtful call, with no tools, and its language.

        A small model writes better code in a block of Markdown than in a string of JSON.
        """
        tool = self._tools.get(call.tool_name)
        if tool is None or _required(tool) not in (["code"], ["command"]) or not self._plain:
            return None
        if not self._turn.stands_alone:  # It would have to guess what "do the same" means.
            return None
        language = _LANGUAGE.search(tool.description)
        has_run = any(made.tool_name == call.tool_name for made, _ in self._worked)
        if not language or has_run or (self._is_new(call) and not self._left_out(call)):
            return None
        kind = "command" if "command" in call.args else "program"
        asked = f"{self._prompt}\n\nWrite a short {language[0]} {kind} to do this."
        if "?" in self._prompt:
            asked = f"Write a short {language[0]} {kind} that prints the answer: {self._prompt}"
        request = replace(self._request, messages=[Prompt((asked,))], tools=ToolList())
        return request, language[0].lower()

    def is_better(self, call: ToolCall, draft: ToolCall) -> bool:
        has_more = len(self._left_out(call)) < len(self._left_out(draft))
        return self._is_new(call) and (has_more or not self._is_new(draft))

    def plain_question(self, opening: str) -> Request | None:
        """Return the results and the question with no tools, if the draft overlooks the answer."""
        if (
            not self._worked
            or not clues.QUESTION.search(self._prompt)
            or self.draws_on_results(opening)
        ):
            return None
        asked = Prompt((f"{self._found}\n\nAnswer from the text above. {self._prompt}",))
        return replace(self._request, messages=[asked], tools=ToolList())

    def draws_on_results(self, opening: str) -> bool:
        """Say whether a reply has a number or a word that only the results could have given it."""
        known = " ".join([self._prompt, *(each.description for each in self._tools.values())])
        words = (clues.words(opening) & clues.words(self._found)) - clues.words(known)
        has_number = not self._found_numbers.isdisjoint(clues.numbers(opening))
        return not self._is_baseless(opening) and (has_number or any(len(w) > 3 for w in words))

    def without_inventions(self, call: ToolCall) -> ToolCall:
        """Leave out the optional arguments that it made up, if the tool has just refused them."""
        if not self._steps or (tool := self._tools.get(call.tool_name)) is None:
            return call
        made, result = self._steps[-1]
        if made.tool_name != call.tool_name or result.outcome != "failed":
            return call
        kept = {
            name: value
            for name, value in call.args.items()
            if name in _required(tool)
            or f"`{name}`" not in result.content
            or not _is_invented(replace(call, args={name: value}), self._prompt)
        }
        return replace(call, args=kept or call.args)

    def _about_first(self, tool: ToolDefinition, call: ToolCall) -> Iterator[Retry]:
        needed = {name: call.args.get(name) for name in _required(tool)}
        if tool.read_only:
            path = call.args.get("path")
            is_detour = self._files and tool not in self._path_readers()
            if path is not None and (is_detour or (self._standing and str(path) not in self._said)):
                yield from self._look()
            return
        if _is_invented(replace(call, args=needed), self._said):
            yield from self._look()

    def _recover(self) -> Iterator[Retry]:
        yield from self._correct()
        again = f"That failed. Make a different call for this: {self._prompt}"
        if missing := self._missing():
            # It may make the file or search for it. Sent to look around, it takes another for it.
            if self._steps[-1][0].tool_name in self._reading:
                yield Retry(again, lambda call: self._is_new(call) and missing in _written(call))
            return
        if self._steps[-1][0].tool_name in self._reading or (self._files and self._path_readers()):
            yield from self._look()
        yield Retry(again, self._is_new)
        yield from self._look()

    def _keep_to(self, missing: str, call: ToolCall) -> Iterator[Retry]:
        """Ask for a change to the file that was named, and not to one that an error suggested."""
        path = str(call.args.get("path", missing))
        if path not in self._prompt and not path.casefold().endswith(missing.casefold()):
            nudge = f'Call {call.tool_name} with path "{missing}": {self._prompt}'
            yield Retry(nudge, lambda other: other.args.get("path") == missing)

    def _look(self) -> Iterator[Retry]:
        """Make it read: a file that was named, or else with a tool that it has not tried."""
        readers = self._path_readers()
        names = {each.name for each in readers}
        read = [call.args.get("path") for call, _ in self._steps if call.tool_name in names]
        named = self._files or self._standing
        if readers and (unread := [name for name in named if name not in read]):
            only = {"properties": {"path": {"enum": list(dict.fromkeys(unread))}}}
            yield Retry(forced=tuple(replace(t, parameters=t.parameters | only) for t in readers))
            return
        tried = {call.tool_name for call, _ in self._steps}
        others = tuple(each for each in self._reading.values() if each.name not in tried)
        if others and not self._missing():
            yield Retry(forced=others)

    def _missing(self) -> str | None:
        """Return the prompt's file that the last call could not find, if that is how it failed."""
        for call, result in self._steps[-1:]:
            path = call.args.get("path")
            if _went_wrong(result) and path in self._files and _NOT_THERE.search(result.content):
                return str(path)
        return None

    def _open(self, urls: list[str]) -> Iterator[Retry]:
        """Ask it to open a page. That uses the network, so it is not forced."""
        opened = [call.args.get("url") for call, _ in self._steps]
        # An address that was saved or sent has been dealt with.
        opened += [url for url in urls if url in self._used()]
        fetchers = [each.name for each in self._tools.values() if _required(each) == ["url"]]
        unopened = [url for url in urls if url not in opened]
        if unopened and len(fetchers) == 1 and re.search("fetch|read|get|open", fetchers[0]):
            nudge = f"Call {fetchers[0]} on {unopened[0]}"
            yield Retry(nudge, lambda call: call.args.get("url") in unopened)

    def _correct(self) -> Iterator[Retry]:
        """Ask for the failed call again, with a near match from its error or fewer arguments."""
        failed, error = self._steps[-1]
        words, args = set(re.findall(r"[\w./-]*\w", error.content)), {}
        for name, value in self.without_inventions(failed).args.items():
            is_name = isinstance(value, str) and 0 < len(value) <= _LONGEST_OPENING
            near = difflib.get_close_matches(value, words - {value}, 1, 0.8) if is_name else []
            args[name] = near[0] if near and self._may_stand_in(near[0], value) else value
        if self._is_new(replace(failed, args=args)):
            nudge = f"Call {failed.tool_name} with {json.dumps(args, ensure_ascii=False)}"
            yield Retry(nudge, lambda c: c.tool_name == failed.tool_name and self._is_new(c))

    def _may_stand_in(self, near: str, given: str) -> bool:
        """Say whether `near` is what was meant: report2.txt is no stand-in for report1.txt."""
        one, other = sorted((near.casefold(), given.casefold()), key=len)
        if other in (one, f"{one}s", f"{one}es"):
            return True
        if self._steps[-1][0].tool_name in self._reading:
            return given not in self._files or other.endswith(f"/{one}")
        return near in self._prompt and given not in self._prompt

    def _finish(self) -> Iterator[Retry]:
        """Ask for a part of the request that no call has touched."""
        parts = self._parts
        has_just_changed = self._steps[-1][0].tool_name not in self._reading
        is_unanswered = has_just_changed and self._reading and self._ends_in_a_question()
        if unused := self._unused():
            part = next((each for each in parts if unused[0] in each), self._prompt)
            takes_paths = any("path" in _properties(each) for each in self._tools.values())
            how = f' with path "{unused[0]}"' if takes_paths and unused[0] in self._files else ""

            def uses_one(call: ToolCall) -> bool:
                given = str(call.args.get("path", "")) if how else _written(call)
                return self._adds_something(call) and any(each in given for each in unused)

            yield Retry(f"Not done yet. Use a tool{how}: {part}", uses_one)
        elif self._plain and len(parts) > 1 and (len(self._worked) < len(parts) or is_unanswered):
            yield Retry(f"Use a tool: {parts[-1]}", self._is_no_repeat)
        elif not clues.QUESTION.search(self._prompt) and all(
            call.tool_name in self._reading for call, _ in self._worked
        ):
            yield Retry(self._prompt, self._adds_something)

    def _ends_in_a_question(self) -> bool:
        return bool(clues.QUESTION.search(self._parts[-1]))

    def _unused(self) -> list[str]:
        """Return the files and numbers of the prompt that no call has dealt with."""
        used = " ".join(_written(call) for call, _ in self._worked)
        numbers = [each for each in clues.numbers(self._plain) if each not in clues.numbers(used)]
        return [name for name in self._files if name not in self._used()] + numbers

    def _used(self) -> str:
        """Return the arguments of the calls that worked. To search for a name is not to use it."""
        return " ".join(_written(call) for call, _ in self._worked if list(call.args) != ["query"])

    def _left_out(self, call: ToolCall) -> list[str]:
        """Return the prompt's files, quotations and words in capitals that are not in a call."""
        names = [*self._files, *clues.literals(self._plain)]
        return [each for each in names if each not in _written(call)]

    def _path_readers(self) -> list[ToolDefinition]:
        return [each for each in self._reading.values() if _required(each) == ["path"]]

    def _is_new(self, call: ToolCall) -> bool:
        return all((call.tool_name, call.args) != (c.tool_name, c.args) for c, _ in self._steps)

    def _adds_something(self, call: ToolCall) -> bool:
        """Say whether a call has a tool, or a word or number from the talk, that is yet unused.

        Asked to go on when nothing is left, a model makes its last call again with a small change.
        """
        earlier = [made for made, _ in self._worked if made.tool_name == call.tool_name]
        fresh = _terms(_written(call)).difference(call.args, *map(_terms, map(_written, earlier)))
        return self._is_new(call) and (not earlier or not fresh.isdisjoint(_terms(self._said)))

    def _is_no_repeat(self, call: ToolCall) -> bool:
        """Say whether a call is new, and cannot be a change that was made already."""
        changing = {made.tool_name for made, _ in self._worked} - self._reading.keys()
        return self._adds_something(call) and call.tool_name not in changing

    def _has_no_made_up_path(self, call: ToolCall) -> bool:
        """Asked to use a tool for a sum, a model with only files reads the file "17 times 3"."""
        path = str(call.args.get("path", "."))
        is_given = path.casefold() in self._said.casefold() and " " not in path
        return path == "." or is_given or bool(self._files)

    def _has_new_number(self, call: ToolCall) -> bool:
        numbers = {key: each for key, each in call.args.items() if not isinstance(each, str)}
        return _is_invented(replace(call, args=numbers), self._said)

    def _is_baseless(self, opening: str) -> bool:
        has_new_number = not set(clues.numbers(opening)) <= set(clues.numbers(self._said))
        return has_new_number or bool(clues.GIVING_UP.search(opening))


def _went_wrong(result: ToolResult) -> bool:
    return result.outcome != "success" or bool(_BAD_STATUS.search(result.content))


def _is_invented(call: ToolCall, said: str) -> bool:
    """Say whether an argument holds a word or a number that is not in `said`."""
    words = clues.words(" ".join(each for each in call.args.values() if isinstance(each, str)))
    numbers = clues.numbers(
        " ".join(str(v) for v in call.args.values() if isinstance(v, int | float))
    )
    folded = said.casefold()
    return any(word not in folded for word in words) or not set(numbers) <= set(clues.numbers(said))


def _terms(text: str) -> set[str]:
    return clues.words(text) | set(clues.numbers(text))


def _written(call: ToolCall) -> str:
    return json.dumps(call.args, ensure_ascii=False).replace("\\n", " ")


def _required(tool: ToolDefinition) -> list[str]:
    return list(tool.parameters.get("required", ()))


def _properties(tool: ToolDefinition) -> list[str]:
    return list(tool.parameters.get("properties", ()))
