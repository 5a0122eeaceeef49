"""One reply of an in-process model: free words, then a call or a typed answer under a grammar."""

import contextlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from pantheon.core.errors import ContextOverflowError, ModelError
from pantheon.core.messages import (
    Json,
    Part,
    Prompt,
    Reply,
    Request,
    Sampling,
    Text,
    Thinking,
    ToolCall,
    ToolList,
    Usage,
)
from pantheon.models.apis.encoding import choice_in_words
from pantheon.models.local import aids
from pantheon.models.local.chat_format import (
    calls_as_text,
    ends_a_call,
    read_calls,
    template_messages,
    template_tools,
    words_so_far,
)
from pantheon.models.local.doubts import Doubts, Retry
from pantheon.models.local.grammar import answer_grammar, call_grammar
from pantheon.models.local.runtime import Passage, Runtime
from pantheon.models.wire import ThinkingFilter, split_thinking, strip_think_tags

_OPEN = "<tool_call>"


@dataclass(slots=True)
class _Draft:
    """A prompt, and what the model has written after it."""

    prompt: str
    text: str = ""
    tokens: int = 0
    has_ended: bool = False
    is_cut_off: bool = False
    met_a_stop: bool = False


class Writing:
    """A reply in the making. Each step continues a draft, so the runtime's cache serves it."""

    def __init__(
        self,
        runtime: Runtime,
        request: Request,
        sampling: Sampling,
        window: int,
        show: Callable[[str], None] | None,
        cancelled: Callable[[], bool],
    ) -> None:
        self._runtime, self._request = runtime, _with_choice(request)
        allowed, self._doubts = self._request.tools, None
        if runtime.is_small and allowed.definitions:
            allowed = aids.callable_tools(self._request)
            self._request = aids.simplified(self._request)
            self._doubts = Doubts(self._request, allowed)
        self._sampling, self._window = sampling, window
        self._show, self._cancelled = show, cancelled
        self._tools = template_tools(allowed)
        # Only this way of writing a call has a grammar. The others are read as they come.
        self._tags_json = _OPEN in runtime.template and "<function=" not in runtime.template
        self._usage: Usage | None = None

    def reply(self, name: str) -> Reply:
        draft = self._write()
        block = split_thinking(draft.text)[0]
        words, call = self._read(draft)
        parts: list[Part] = [Thinking(strip_think_tags(block))] if block else []
        parts += [Text(words)] if words else []
        parts += [replace(call, id=f"call_{os.urandom(6).hex()}")] if call else []
        usage = self._usage or Usage(1)
        return Reply(tuple(parts), usage, "length" if draft.is_cut_off else "stop", name, "local")

    def _read(self, draft: _Draft) -> tuple[str, ToolCall | None]:
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in self._tools}
        words, calls = read_calls(split_thinking(draft.text)[1], schemas, cut_off=draft.is_cut_off)
        if not calls:
            return words, None
        return words, self._doubts.without_inventions(calls[0]) if self._doubts else calls[0]

    def _draft(self, request: Request) -> _Draft:
        runtime, tools = self._runtime, template_tools(request.tools)
        if not runtime.template:
            raise ModelError("it has no chat template. Choose a chat or instruct model")
        if tools and "tools" not in runtime.template:
            raise ModelError("its chat template ignores tools. Choose a model that calls them")
        messages = template_messages(request, runtime.special.control)
        if self._tags_json and runtime.is_small:
            messages = aids.without_failed_calls(request, messages)
        if self._tags_json and "tool_calls" not in runtime.template:
            messages = calls_as_text(messages)
        # A grammar leaves no room for thoughts, and on a CPU they take minutes before each call.
        is_direct = self._tools or request.output_schema
        variables = {"enable_thinking": False} if is_direct else {}
        return _Draft(runtime.render(messages, tools, **variables))

    def _write(self) -> _Draft:
        draft, schema = self._draft(self._request), self._request.output_schema
        if not self._tools:
            self._continue(draft, grammar=answer_grammar(schema) if schema else None)
        elif not self._tags_json:
            # Small models go on to write calls that depend on the first, guessing its result.
            self._continue(draft, until=ends_a_call)
        elif self._request.tool_choice:
            self._call(draft, self._tools)
        elif schema and not self._begins_a_call(draft):
            if self._doubts and not self._doubts.are_settled:
                for retry in self._doubts.about_unread_files():
                    if reading := self._retried(retry):
                        return reading
            draft = _Draft(draft.prompt)
            self._continue(draft, grammar=answer_grammar(schema))
        elif schema:
            self._call(draft, self._tools)
        else:
            if self._doubts and self._doubts.wants_no_call:
                self._open(draft, self._doubts)
                if _OPEN in draft.text:
                    draft = self._draft(replace(self._request, tools=ToolList()))
            elif self._doubts and not self._doubts.are_settled:
                draft = self._reviewed(draft, self._doubts)
            if _OPEN not in draft.text and not draft.has_ended:
                self._continue(draft, until=lambda text: _OPEN in text)
                if _OPEN in ThinkingFilter().feed(draft.text):
                    self._call(draft, self._tools)
        return draft

    def _reviewed(self, draft: _Draft, doubts: Doubts) -> _Draft:
        """Write a call or an opening sentence, unseen. Return it, or a better one."""
        self._open(draft, doubts)
        if _OPEN in draft.text:
            self._call(draft, self._tools)
        elif mended := doubts.recopied(draft.text):
            draft = _Draft(draft.prompt, mended, draft.tokens)
        if not (draft.is_cut_off or draft.met_a_stop):
            # A second try repeats the prompt, and may not fit where the draft did.
            with contextlib.suppress(ContextOverflowError):
                return self._improved(draft, doubts)
        return draft

    def _improved(self, draft: _Draft, doubts: Doubts) -> _Draft:
        words, call = self._read(draft)
        for retry in doubts.about_call(call) if call else doubts.about_words(words):
            if better := self._retried(retry):
                return self._with_better_program(better, doubts)
        if call:
            return self._with_better_program(draft, doubts)
        if question := doubts.plain_question(words):
            self._open(answer := self._draft(question), doubts)
            if _OPEN not in answer.text and doubts.draws_on_results(answer.text):
                return answer
        return draft

    def _retried(self, retry: Retry) -> _Draft | None:
        nudge = [Prompt((retry.nudge,))] if retry.nudge else []
        draft = self._draft(replace(self._request, messages=[*self._request.messages, *nudge]))
        if not (retry.forced or self._begins_a_call(draft)):
            return None
        tools = template_tools(ToolList(retry.forced)) if retry.forced else self._tools
        self._call(draft, tools)
        call = self._read(draft)[1]
        return draft if call and not call.problem and retry.suits(call) else None

    def _with_better_program(self, draft: _Draft, doubts: Doubts) -> _Draft:
        """Return the draft, or the same call with a program that was written outside JSON."""
        call = self._read(draft)[1]
        if not call or call.problem or not (plain := doubts.plain_program(call)):
            return draft
        block, fence = self._draft(plain[0]), f"```{plain[1]}\n"
        block.text = fence
        self._continue(block, until=lambda text: "```" in text[len(fence) :], shown=False)
        program, is_whole, _ = block.text.removeprefix(fence).partition("```")
        name = "code" if "code" in call.args else "command"
        other = replace(call, args=call.args | {name: program.strip()})
        if not is_whole or not doubts.is_better(other, call):
            return draft
        written = json.dumps({"name": call.tool_name, "arguments": other.args})
        return _Draft(draft.prompt, f"{_OPEN}\n{written}\n")

    def _open(self, draft: _Draft, doubts: Doubts) -> None:
        def is_known(text: str) -> bool:
            # A text that ends inside a character cannot be continued.
            return _OPEN in text or (doubts.can_judge(text) and draft.text[-1] != "\ufffd")

        self._continue(draft, until=is_known, shown=False)

    def _begins_a_call(self, draft: _Draft) -> bool:
        self._continue(
            draft, until=lambda text: not _OPEN[:-1].startswith(text.strip()), shown=False
        )
        return _OPEN in draft.text

    def _call(self, draft: _Draft, tools: list[Json]) -> None:
        draft.text = f"{draft.text.rpartition(_OPEN)[0]}{_OPEN}\n"
        self._continue(draft, grammar=call_grammar(tools), until=ends_a_call, shown=False)

    def _continue(
        self,
        draft: _Draft,
        *,
        grammar: str | None = None,
        until: Callable[[str], bool] = lambda _: False,
        shown: bool = True,
    ) -> None:
        left = self._sampling["max_tokens"] - draft.tokens
        if left <= 0 or draft.met_a_stop or self._cancelled():
            draft.is_cut_off = left <= 0
            return
        draft.has_ended = True
        start, stops = draft.text, self._sampling.get("stop", ())

        def enough(more: str) -> bool:
            text = draft.text = start + more
            if ends := [text.index(each) for each in stops if each in text]:
                draft.text, draft.met_a_stop = text[: min(ends)], True
                return True
            # Half a character decodes to U+FFFD, and the last characters may begin a stop.
            answer = ThinkingFilter().feed(text.rstrip("\ufffd"))
            if self._show and shown:
                sure = answer[: max(0, len(answer) - max(map(len, stops), default=0))]
                self._show(sure if grammar else words_so_far(sure))
            draft.has_ended = not until(answer)
            return not draft.has_ended

        sampling: Sampling = {**self._sampling, "max_tokens": left}
        usage, draft.is_cut_off = self._runtime.write(
            Passage(draft.prompt + start, sampling, self._window, grammar, enough, self._cancelled)
        )
        draft.tokens += usage.output_tokens
        spent = self._usage.output_tokens if self._usage else 0
        self._usage = replace(self._usage or usage, output_tokens=spent + usage.output_tokens)


def _with_choice(request: Request) -> Request:
    """Offer only what may be called, and ask for it: not every format of call can be forced."""
    if (choice := request.tool_choice) is None:
        return request
    if choice == "none":
        return replace(request, tools=ToolList())
    kept = tuple(each for each in request.tools.definitions if choice in ("required", each.name))
    return replace(request, tools=ToolList(kept), instructions=choice_in_words(request))
