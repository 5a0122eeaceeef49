"""Prompts that a run took and did not add to the history, since toolsets are set up first."""

from itertools import filterfalse

from pantheon.core import events as ev
from pantheon.core.messages import Prompt
from pantheon.core.records import record
from pantheon.session.log import Log, is_direct

_KEY = "prompt.waiting"
# What can be logged while a prompt waits. Any other event means that the conversation went on.
_MEANWHILE = (
    *(ev.RunStarted, ev.RunFinished, ev.Setup, ev.Notice, ev.Steered, ev.StateSaved),
    *ev.ABOUT_A_CALL,
)


@record()
class WaitingPrompt:
    """`prompt` is None if it was lost. `is_screened` says whether middleware has seen it."""

    prompt: Prompt | None
    is_screened: bool = False


def text_to_keep(prompt: Prompt, *, needs_screening: bool) -> tuple[str, ...]:
    """Return the value for `RunStarted.prompt`."""
    texts = tuple([part for part in prompt.parts if type(part) is str])  # Not an Attachment.
    return () if needs_screening or len(texts) < len(prompt.parts) else texts


def event_that_keeps(source: tuple[str, str], screened: Prompt) -> ev.StateSaved:
    """Return an event for a prompt that `RunStarted` could not keep."""
    return ev.StateSaved(*source, _KEY, ev.ModelRequest(*source, screened).to_json())


def waiting_prompt(log: Log) -> WaitingPrompt | None:
    """Return the latest prompt if it never reached the history."""
    for event in filterfalse(is_direct, reversed(log.branch)):
        if isinstance(event, ev.StateSaved) and event.key == _KEY:
            request = ev.event_from_json(event.value)
            assert isinstance(request, ev.ModelRequest)
            return WaitingPrompt(request.prompt, is_screened=True)
        if isinstance(event, ev.RunStarted) and event.prompt is not None:
            return WaitingPrompt(Prompt(event.prompt) if event.prompt else None)
        if not isinstance(event, _MEANWHILE):
            break
    return None
