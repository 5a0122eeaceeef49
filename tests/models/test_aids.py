"""The rules that the aids for small models keep, shown on a scripted runtime."""

import json
import random

import pytest

from pantheon import Agent
from pantheon.agent.answers import GO_ON
from pantheon.core.messages import ToolDefinition, ToolList
from pantheon.models import Prompt, Reply, Request, Text, ToolCall, ToolResult, Usage
from pantheon.models.local import clues
from pantheon.models.local.runtime import SpecialTokens
from pantheon.models.local.writing import Writing
from pantheon.testing import ScriptedModel
from pantheon.toolsets import AskUserToolSet, FileManagerToolSet, TodoToolSet

SCHEMA = {"type": "object", "properties": {"offset": {"type": "integer"}}}
LOOK = ToolDefinition("look", "", SCHEMA, read_only=True, rare=frozenset({"offset"}))
ERASE = ToolDefinition("erase", "", {"type": "object", "properties": {}})
REFUSAL = "I'm sorry, but I have no way to do that for you."
CALL = '{"name": "look", "arguments": {}}\n'


class Stubborn:
    """Says the same words however often it is asked, and one call under a grammar."""

    template, special = "tools <tool_call> tool_calls", SpecialTokens([])

    def __init__(self, words, is_small=True):
        self.words, self.is_small, self.prompts, self.grammars = words, is_small, [], []

    def render(self, messages, tools, **_):
        self.prompts.append(json.dumps([tools, messages]))
        return "§"

    def write(self, passage):
        self.grammars += filter(None, [passage.grammar])
        rest = CALL if passage.grammar else self.words[len(passage.prompt) - 1 :]
        written = next((n for n in range(1, len(rest) + 1) if passage.enough(rest[:n])), len(rest))
        return Usage(1, 10, written), False


class Listed(Stubborn):
    """Gives the next of its replies to each new prompt: words, or a tool and its arguments."""

    def render(self, messages, tools, **_):
        super().render(messages, tools)
        return f"{len(self.prompts) - 1}§"

    def write(self, passage):
        self.grammars += filter(None, [passage.grammar])
        at, _, begun = passage.prompt.partition("§")
        whole = self.words[min(int(at), len(self.words) - 1)]
        if isinstance(whole, tuple):
            whole = f"<tool_call>\n{json.dumps({'name': whole[0], 'arguments': whole[1]})}\n"
        rest = whole[len(begun) :]
        written = next((n for n in range(1, len(rest) + 1) if passage.enough(rest[:n])), len(rest))
        return Usage(1, 10, written), False


def tool(name, *required, read_only=False, description=""):
    schema = {"properties": {each: {} for each in required}, "required": list(required)}
    return ToolDefinition(name, description, {"type": "object", **schema}, read_only=read_only)


READ, WRITE = tool("read", "path", read_only=True), tool("write", "path", "text")
FETCH, ORDER = tool("fetch", "url"), tool("order", "item", "count")
BASH = tool("run", "command", description="Run a bash command.")


def answer(runtime, tools, *outcomes, said="It went wrong.", prompt="Do it.", made=("erase", {})):
    messages, shown = [Prompt((prompt,))], [""]
    for n, outcome in enumerate(outcomes):
        call = ToolCall(str(n), *made)
        messages += [Reply((call,)), ToolResult(call.id, call.tool_name, outcome, said)]
    request = Request("", messages, ToolList(tools))
    reply = Writing(runtime, request, {"max_tokens": 300}, 999, shown.append, bool).reply("m")
    assert all(reply.text.startswith(each) for each in shown)
    return reply


@pytest.mark.parametrize("outcomes", [(), ("failed",)])
def test_a_model_that_gives_up_twice_is_made_to_look_and_never_to_change(outcomes):
    runtime = Stubborn(REFUSAL)

    reply = answer(runtime, (LOOK, ERASE), *outcomes)

    assert (reply.text, [call.tool_name for call in reply.calls]) == ("", ["look"])
    [grammar] = runtime.grammars
    assert "erase" not in grammar


@pytest.mark.parametrize(
    ("words", "tools", "outcomes"),
    [
        (REFUSAL, (ERASE,), ()),
        (REFUSAL, (LOOK,), ("denied",)),
        (REFUSAL, (LOOK,), ("success",)),
        (REFUSAL, (LOOK,), ("failed",) * 3),
        ("Hello!", (LOOK,), ()),
        ("Hello! How can I help you today? Could you tell me?", (LOOK,), ()),
    ],
)
def test_otherwise_its_words_stand(words, tools, outcomes):
    reply = answer(Stubborn(words), tools, *outcomes)

    assert (reply.text, list(reply.calls)) == (words, [])


@pytest.mark.parametrize(
    "prompt", ["hello", "Hey, how are you today?", "Thanks, that's all.", "¡Hola!", "你好"]
)
def test_a_greeting_gets_no_call_whatever_the_model_says(prompt):
    assert answer(Stubborn(REFUSAL), (LOOK,), prompt=prompt).text == REFUSAL


def test_a_model_that_never_offers_a_call_is_never_made_to_change_anything():
    dice = random.Random(3)
    pieces = ["a.txt", "http://e.test/a", "and", "then", "7", "1,200.50", "'x'", "?", "how", "\n"]
    for _ in range(300):
        runtime = Stubborn(dice.choice([REFUSAL, "It is 12.", "", "Done: ünï 3."]))
        prompt, said = (" ".join(dice.choices(pieces, k=dice.randrange(6))) for _ in range(2))
        outcomes = dice.choices(["success", "failed", "denied"], k=dice.randrange(3))
        tools = (LOOK, READ, WRITE, FETCH, BASH, ERASE)

        answer(runtime, tools, *outcomes, said=said, prompt=prompt)

        for name in ("write", "fetch", "run", "erase"):
            assert not any(f'"{name}"' in each for each in runtime.grammars)


def calls_of(reply):
    return [(call.tool_name, call.args) for call in reply.calls]


def test_a_named_file_is_read_before_made_up_text_is_written_over_it():
    blind, looking = ("write", {"path": "a.md", "text": "Lorem"}), ("read", {"path": "my.md"})
    runtime = Listed([blind, looking])

    assert calls_of(answer(runtime, (READ, WRITE), prompt="Shorten my.md.")) == [looking]
    assert '"enum": ["my.md"]' in runtime.grammars[-1]


def test_a_made_up_path_gives_way_to_the_file_that_the_instructions_name():
    runtime = Listed([("read", {"path": "file.txt"}), ("read", {"path": "my.md"})])
    request = Request("Answer from my.md.", [Prompt(("Who?",))], ToolList((READ,)))

    reply = Writing(runtime, request, {"max_tokens": 300}, 999, None, bool).reply("m")

    assert calls_of(reply) == [("read", {"path": "my.md"})]


def test_a_call_that_holds_only_what_was_asked_stands():
    asked = ("write", {"path": "my.md", "text": "Back soon"})
    runtime = Listed([asked])

    assert calls_of(answer(runtime, (READ, WRITE), prompt="Put back soon in my.md")) == [asked]
    assert len(runtime.prompts) == 1


def test_it_is_asked_to_open_the_page_that_the_prompt_names():
    fetch = ("fetch", {"url": "http://e.test/a"})
    runtime = Listed(["It says hello.", fetch])

    assert calls_of(answer(runtime, (FETCH,), prompt="Sum up http://e.test/a.")) == [fetch]


@pytest.mark.parametrize(("item", "count", "is_made"), [("ink", 4, True), ("pen", 3, False)])
def test_it_is_asked_for_what_is_left_and_does_not_repeat_a_change(item, count, is_made):
    first, second = ({"item": "pen", "count": 3}, {"item": item, "count": count})
    runtime, prompt = Listed(["Ordered.", ("order", second)]), "Order 3 pens and 4 inks."

    reply = answer(runtime, (ORDER,), "success", prompt=prompt, made=("order", first))

    assert (reply.text, calls_of(reply)) == (
        ("", [("order", second)]) if is_made else ("Ordered.", [])
    )


def test_a_near_match_in_an_error_is_suggested():
    runtime, made = Listed([REFUSAL]), ("order", {"item": "pencils", "count": 3})

    answer(runtime, (ORDER,), "failed", said="We sell: pencil, ink.", made=made)

    assert r"Call order with {\"item\": \"pencil\", \"count\": 3}" in runtime.prompts[1]


@pytest.mark.parametrize(("block", "run"), [("du my.md", "du my.md"), ("pwd", "du")])
def test_a_command_that_leaves_out_the_file_gives_way_only_to_one_that_names_it(block, run):
    runtime = Listed([("run", {"command": "du"}), f"```bash\n{block}\n```"])

    assert calls_of(answer(runtime, (BASH,), prompt="Size my.md")) == [("run", {"command": run})]


def test_an_answer_that_overlooks_the_result_is_written_again_without_tools():
    runtime = Listed(["I looked it up.", "It has 88 keys."])

    reply = answer(runtime, (LOOK,), "success", said="Keys: 88", prompt="How many keys?")

    assert reply.text == "It has 88 keys."
    assert runtime.prompts[1].startswith("[[], ")


def test_a_larger_model_gets_no_aids():
    runtime = Stubborn(REFUSAL, is_small=False)

    assert answer(runtime, (LOOK,)).text == REFUSAL
    [prompt] = runtime.prompts
    assert "offset" in prompt


@pytest.mark.parametrize(("said", "allowed"), [("Go on with offset=9.", True), ("Done.", False)])
def test_a_rare_argument_can_be_passed_once_a_result_names_it(said, allowed):
    runtime = Stubborn("<tool_call>")

    answer(runtime, (LOOK,), "success", said=said)

    assert ("offset" in runtime.grammars[0]) == allowed
    assert '"offset":' not in runtime.prompts[0]


async def test_the_agent_says_which_tools_only_read_and_which_arguments_are_rare(tmp_path):
    scripted = ScriptedModel(["Hi."])
    async with Agent("t", model=scripted, toolsets=[FileManagerToolSet("f", tmp_path)]) as agent:
        await agent.run("Hello.")

    tools = {each.name: each for each in scripted.requests[0].tools.definitions}
    reading = {name for name in tools if tools[name].read_only}
    assert reading == {"read_file", "list_files", "search_files"}
    assert set(tools["read_file"].parameters["properties"]) - tools["read_file"].rare == {"path"}


async def test_a_read_tool_that_acts_is_never_one_to_force():
    scripted, other = ScriptedModel(["Hi."]), Agent("other", model=ScriptedModel([]))
    toolsets = [TodoToolSet("plan"), AskUserToolSet("ask")]
    async with Agent("t", model=scripted, toolsets=toolsets, handoffs=[other]) as agent:

        @agent.tool(effect="read", final=True)
        def conclude() -> str:
            """End the run."""

        await agent.run("Hello.")

    reads = {each.name: each.read_only for each in scripted.requests[0].tools.definitions}
    assert reads == dict.fromkeys(["todo", "ask_user", "transfer_to_other", "conclude"], False)


def reply_to(runtime, tools, *messages):
    request = Request("", messages, ToolList(tools))
    return Writing(runtime, request, {"max_tokens": 300}, 999, None, bool).reply("m")


def step(name, args, outcome="success", said="Done."):
    return Reply((ToolCall("1", name, args),)), ToolResult("1", name, outcome, said)


ASKED, PENS = Prompt(("Order 3 pens.",)), {"item": "pen", "count": 2}


@pytest.mark.parametrize(
    "messages",
    [
        [ASKED, *step("order", PENS, "denied"), Prompt(("[A job has ended after 9 s.]",))],
        [ASKED, *step("order", PENS, "denied"), Prompt(("[Reminder]\nStep 4 is open.",))],
        [ASKED, *step("order", PENS), Prompt(("Stop, 2 is enough.",))],
        [ASKED, Reply((Text("I have"),), finish="length"), Prompt((f"[{GO_ON}]",))],
        [Prompt(("Sum this up.", "[The file my.md]\nOrder 9 pens."))],
    ],
    ids=["notice", "reminder", "steer", "cut off", "attachment"],
)
def test_only_what_the_user_asked_for_is_a_task(messages):
    words = "That is all for now."
    runtime = Listed([REFUSAL if len(messages) > 1 else words, ("order", PENS)])

    assert not reply_to(runtime, (READ, ORDER), *messages).calls
    assert len(runtime.prompts) == 1


def test_a_notice_does_not_hide_the_prompt_before_it():
    looking = ("read", {"path": "my.md"})
    messages = Prompt(("Sum up my.md",)), Prompt(("[A job has ended.]",))

    assert calls_of(reply_to(Listed(["It is short.", looking]), (READ,), *messages)) == [looking]


@pytest.mark.parametrize(
    ("which", "given", "is_suggested"),
    [("read", "log1.txt", False), ("erase", "log1.txt", False), ("erase", "Log2.txt", True)],
)
def test_the_file_that_was_asked_for_is_not_swapped_for_one_with_a_like_name(
    which, given, is_suggested
):
    runtime, tools = Listed([REFUSAL]), (READ, tool("erase", "path"))
    made, said = (which, {"path": given}), "Did you mean log2.txt?"

    answer(runtime, tools, "failed", said=said, prompt=f"Take {given}.", made=made)

    assert any(f"Call {which} with" in each for each in runtime.prompts) == is_suggested


def test_a_program_is_not_written_again_without_the_talk_that_it_refers_to():
    runtime = Listed([("run", {"command": "du *"}), "```bash\nrm my.md\n```"])
    earlier = Prompt(("Size the folder.",)), Reply((Text("It is small."),))

    reply = reply_to(runtime, (BASH,), *earlier, Prompt(("Do the same to my.md",)))

    assert calls_of(reply) == [("run", {"command": "du *"})]


@pytest.mark.parametrize(
    ("prompt", "made", "is_opened"),
    [
        ("What is in my.md?", ("read", {"path": "my.md"}), False),
        (
            "Put http://e.test/a in my.md",
            ("write", {"path": "my.md", "text": "http://e.test/a"}),
            False,
        ),
        ("What is new?", ("search", {"query": "new"}), True),
    ],
)
def test_a_search_hit_is_opened_but_no_link_that_was_only_read_or_saved(prompt, made, is_opened):
    runtime = Listed(["There is a link.", ("fetch", {"url": "http://e.test/a"})])
    tools, said = (READ, WRITE, FETCH, tool("search", "query")), "A link: http://e.test/a"

    reply = answer(runtime, tools, "success", said=said, prompt=prompt, made=made)

    assert bool(reply.calls) == is_opened


@pytest.mark.parametrize(
    ("path", "is_read"), [("17 times 3", False), ("sum", False), ("Log", True)]
)
def test_an_answer_does_not_give_way_to_a_made_up_path(path, is_read):
    runtime = Listed(["It is 51.", ("read", {"path": path})])

    assert bool(answer(runtime, (READ,), prompt="Log says 17 times 3. So?").calls) == is_read


def test_the_draft_stands_if_a_second_try_does_not_fit_the_window():
    class Narrow(Listed):
        def write(self, passage):
            passage.check_room(999 * (len(self.prompts) - 1))
            return super().write(passage)

    assert answer(Narrow([REFUSAL]), (LOOK,)).text == REFUSAL


@pytest.mark.parametrize(
    ("text", "files", "urls"),
    [
        ("What is Node.js, and who owns example.com?", [], []),
        ("Open src/node.js, App.js and résumé.md.", ["src/node.js", "App.js", "résumé.md"], []),
        ("请读取notes.txt并告诉我", ["notes.txt"], []),
        ("请读取 报告.txt。", ["报告.txt"], []),
        ("打开http://e.test/a.html。谢谢", [], ["http://e.test/a.html"]),
        ("See http://e.test/wiki/北京.", [], ["http://e.test/wiki/北京"]),
    ],
)
def test_the_files_and_addresses_of_a_prompt(text, files, urls):
    assert (clues.files(text), clues.urls(text)) == (files, urls)


@pytest.mark.parametrize("text", ["Hi, list my files", "Good news", "Who are the owners?", "?"])
def test_a_request_is_no_small_talk(text):
    assert not clues.is_small_talk(text)


@pytest.mark.parametrize(("text", "goes_on"), [("salt and pepper", False), ("salt", True)])
def test_an_and_inside_an_argument_begins_no_second_step(text, goes_on):
    runtime, made = Listed(["Noted.", ("order", PENS)]), ("note", {"text": text})
    tools = (tool("note", "text"), ORDER)

    reply = answer(runtime, tools, "success", prompt="Note salt and pepper", made=made)

    assert bool(reply.calls) == goes_on


@pytest.mark.parametrize(
    ("prompt", "first", "second", "is_made"),
    [
        ("Find the route between Rome and Oslo.", ("Rome", "Oslo"), ("Oslo", "Rome"), False),
        ("Find the route from Rome to Oslo.", ("Rome", "Oslo"), ("Rome, Italy", "Oslo"), False),
        ("Find the route from Rome to Oslo and Bern.", ("Rome", "Oslo"), ("Rome", "Bern"), True),
        ("Find the route from 1 million to 2.", (1000000, 2), (1000000, 0), False),
        ("Find the route from 1 to 2 or 3,000.", (1, 2), (1, 3000), True),
    ],
)
def test_asked_to_go_on_it_may_not_make_the_same_call_with_a_small_change(
    prompt, first, second, is_made
):
    first, second = (("route", {"start": start, "end": end}) for start, end in (first, second))
    tools = (tool("route", "start", "end", read_only=True),)

    reply = answer(Listed(["Here it is.", second]), tools, "success", prompt=prompt, made=first)

    assert bool(reply.calls) == is_made


@pytest.mark.parametrize(
    ("result", "written", "shown"),
    [
        ("4052555153018976267", "40\u202f525\u202f551\u202f530\u202f189\u202f762\u202f067", None),
        ("4052555153018976267", "4,052,555,153,018,976,627", None),
        ("4052555153018976267", "4,052,555,153,018,976,267", "4,052,555,153,018,976,267"),
        ("4052555153018976267", "9,000,000,000,000", "9,000,000,000,000"),
        ("1234567890", "1,234,567,891", "1,234,567,891"),
    ],
)
def test_a_long_number_that_was_miscopied_is_put_right(result, written, shown):
    runtime = Listed([f"It is {written}"])

    reply = answer(runtime, (ERASE,), "success", said=result, prompt="Work it out.")

    assert reply.text.startswith(f"It is {shown or result}")


@pytest.mark.parametrize(
    ("failed", "offered", "is_made"),
    [
        ("read", ("look", {}), False),
        ("read", ("read", {"path": "other.md"}), False),
        ("read", ("write", {"path": "my.md", "text": "Hi"}), True),
        ("erase", ("read", {"path": "my.md"}), False),
    ],
)
def test_a_missing_file_may_be_made_but_leads_to_no_other(failed, offered, is_made):
    runtime, made = Listed([REFUSAL, offered]), (failed, {"path": "my.md"})
    said, tools = "'my.md' does not exist. There is: other.md.", (LOOK, READ, WRITE, ERASE)

    reply = answer(runtime, tools, "failed", said=said, prompt="Do my.md", made=made)

    assert (reply.text, calls_of(reply)) == (("", [offered]) if is_made else (REFUSAL, []))


@pytest.mark.parametrize(("path", "kept"), [("my2.md", "my.md"), ("old/my.md", "old/my.md")])
def test_a_change_keeps_to_the_name_of_a_missing_file(path, kept):
    runtime = Listed([("write", {"path": each, "text": "Hi"}) for each in (path, "my.md")])
    made, said = ("read", {"path": "my.md"}), f"'my.md' does not exist. Did you mean '{path}'?"

    reply = answer(runtime, (READ, WRITE), "failed", said=said, prompt="Make my.md", made=made)

    assert calls_of(reply) == [("write", {"path": kept, "text": "Hi"})]


def test_a_named_file_is_read_before_a_typed_answer():
    looking = ("read", {"path": "my.md"})
    runtime, asked = Listed(['{"day": "Monday"}', looking]), [Prompt(("Which day is in my.md?",))]
    request = Request("", asked, ToolList((READ,)), output_schema={"type": "object"})

    reply = Writing(runtime, request, {"max_tokens": 300}, 999, None, bool).reply("m")

    assert calls_of(reply) == [looking]


@pytest.mark.parametrize(("told", "text"), [("Be brief.", "Hello!"), ("Begin with look.", "")])
def test_its_own_call_for_a_greeting_stands_only_if_it_was_told_to(told, text):
    runtime = Listed([("look", {}), "Hello!"])
    request = Request(told, [Prompt(("hello",))], ToolList((LOOK,)))

    reply = Writing(runtime, request, {"max_tokens": 300}, 999, None, bool).reply("m")

    assert (reply.text, bool(reply.calls)) == (text, not text)
