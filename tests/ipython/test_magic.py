import pytest

from tests.serve import guarded

SETUP = '''
%reset -f
%load_ext pantheon
import asyncio, sqlite3
from pantheon.agent import Agent, Policy
from pantheon.testing import ScriptedModel, call

done = []
agent = Agent("helper", policy=Policy(ask=["discard"]))

@agent.tool
def discard(organ: str) -> str:
    """Throw a sample away."""
    done.append(organ)
    return "Gone."

def script(*steps):
    global model
    model = ScriptedModel(steps)

def live(code):
    script(call("run_in_notebook", code=code), "Done.")
'''

SLOW = '''
from pantheon.toolset import Context

@agent.tool
async def incubate(ctx: Context):
    """Take a long time."""
    ctx.progress("warming up")
    try:
        await asyncio.sleep(600)
    finally:
        done.append("cancelled")

script(call("incubate"), "Back again.")
'''

ASK = "%%agent --model model --out run {}\nGo on."


@pytest.fixture(autouse=True)
def fresh(notebook):
    notebook.run(SETUP)


def test_cells_continue_one_conversation_until_told_to_start_anew(notebook):
    notebook.run("script('**One**', 'Two', 'Three')")

    first = notebook.run("%%agent --model model\nCosts $5 or {done}?")
    notebook.run(ASK.format("agent"))
    notebook.run(ASK.format("--new"))

    assert "<strong>One</strong>" in first.frames[-1]
    assert notebook.run("[len(each.messages) for each in model.requests]").text == "[1, 3, 1]"
    assert notebook.run("model.requests[0].messages[0].text").text == "'Costs $5 or {done}?'"
    assert notebook.run("run.content").text == "'Three'"


def test_the_cell_shows_each_call_and_asks_before_it_runs(notebook):
    notebook.run("script(*(call('discard', organ=o) for o in 'abcde'), 'Done.')")

    shown = notebook.run(ASK.format(""), answers=["y", "", "Keep c.", "always"])

    assert len(shown.questions) == 4
    assert any("needs approval" in frame for frame in shown.frames)
    assert notebook.run("done").text == "['a', 'd', 'e']"
    assert notebook.run("run.results[2].content").text == "'Action denied by user: Keep c.'"


@pytest.mark.parametrize(("flag", "done"), [("", "[]"), ("--yes", "['a']")])
def test_where_nobody_can_answer_only_yes_lets_a_call_run(notebook, flag, done):
    notebook.run("script(call('discard', organ='a'), 'Done.')")

    notebook.run(ASK.format(flag))

    assert notebook.run("done").text == done


def test_progress_is_live_and_the_stop_button_leaves_a_usable_conversation(notebook):
    notebook.run(SLOW)

    stopped = notebook.attempt(ASK.format(""), stop_at="warming up")

    assert stopped.error == "KeyboardInterrupt"
    assert stopped.text == "KeyboardInterrupt"
    assert "Stopped." in stopped.frames[-1]
    assert notebook.run("done").text == "['cancelled']"
    assert "Back again." in notebook.run(ASK.format("")).frames[-1]
    assert notebook.run("model.requests[1].messages[2].outcome").text == "'interrupted'"


def test_the_stop_button_at_a_question_runs_nothing(notebook):
    notebook.run("script(call('discard', organ='a'), 'Back again.')")

    stopped = notebook.attempt(ASK.format(""), answers=[KeyboardInterrupt])

    assert stopped.error == "KeyboardInterrupt"
    assert "Back again." in notebook.run(ASK.format("")).frames[-1]
    assert notebook.run("done").text == "[]"


def test_live_code_is_approved_then_works_on_the_notebooks_variables_and_thread(notebook):
    notebook.run("db = sqlite3.connect(':memory:'); token = 'private'")
    notebook.run("""live("print('hi'); n, = db.execute('select 42').fetchone(); n")""")

    shown = notebook.run(ASK.format("--live"), answers=["y"])

    assert "run_in_notebook" in shown.questions[0]
    assert notebook.run("n, run.results[0].content").text == r"(42, 'hi\n42')"
    instructions = notebook.run("model.requests[0].instructions").text
    assert "db (Connection)" in instructions
    assert "private" not in instructions


def test_without_live_the_notebook_is_out_of_reach_even_after_a_live_cell(notebook):
    notebook.run("live('1')")
    notebook.run(ASK.format("--live --yes"))
    notebook.run("live('done.append(1)')")

    notebook.run(ASK.format("--yes"))

    assert notebook.run("done, run.results[0].outcome").text == "([], 'failed')"


def test_live_plots_and_errors_go_to_the_model(notebook):
    notebook.run(r"live('import matplotlib.pyplot as plt\nplt.plot([1, 2])\n1 / 0')")

    shown = notebook.run(ASK.format("--live --yes"))

    assert "<img" in shown.frames[-1]
    content = notebook.run("print(run.results[0].content)").text
    assert "1 / 0" in content
    assert "ZeroDivisionError" in content
    assert "live.py" not in content


def test_the_stop_button_stops_live_code_and_gives_the_notebook_its_output_back(notebook):
    say = "import sys; print('looping', file=real, flush=True)"
    notebook.run(f"import sys; real = sys.stdout; live({say!r} + '\\nwhile True: pass')")

    stopped = notebook.attempt(ASK.format("--live --yes"), stop_at="looping")

    assert stopped.error == "KeyboardInterrupt"
    assert notebook.run("print(len(await agent.definitions()))").text == "1\n"


def test_with_no_agent_defined_the_magic_brings_its_own(notebook):
    notebook.run("del agent; live('done.append(1)')")

    notebook.run(ASK.format("--live --yes"))

    assert notebook.run("done").text == "[1]"


@pytest.mark.parametrize(
    ("before", "line", "complaint"),
    [
        ("", "agnet", "Did you mean 'agent'?"),
        ("a, b = agent, Agent('b'); del agent", "", "Say which agent"),
        ("", "what is this", "The prompt goes on the lines below"),
        ("", "--out 1x", "a variable's name"),
        ("", "--model nope/x", "nope"),
        ("script('Hi.')", "--model model --max-cost 0.5", "max_cost cannot be kept"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(notebook, before, line, complaint):
    notebook.run(before)

    shown = notebook.attempt(f"%%agent {line}\nHello")

    assert shown.error == "UsageError"
    assert complaint in shown.text
    assert "Traceback" not in shown.text


def test_a_harness_may_use_the_names_of_agents_methods_and_its_block_is_shown(notebook):
    notebook.run(f"import runpy; agent = runpy.run_path({guarded.__file__!r})['agent']")

    asked = notebook.run("%%agent --new --live\nGo.", answers=["y"])
    blocked = notebook.run("%%agent\nA secret.")

    assert any(r"Echo a\u202eb" in frame for frame in asked.frames)
    assert "Done." in asked.frames[-1]
    assert "No secrets." in blocked.frames[-1]


def test_a_variable_named_in_a_live_prompt_is_passed_as_itself(notebook):
    notebook.run("""
import pandas as pd
sales, salaries, got = pd.DataFrame({"n": [1]}), pd.DataFrame({"pay": [98765]}), []

@agent.tool
def take(table: pd.DataFrame):
    got.append(table)

script(call("take", table="$sales"), "No.", call("take", table="$sales"), "Yes.")
""")

    for flag in ("", "--live"):
        cell = f"%%agent --model model --out run {flag}\nSum $sales, in $USD over $5."
        assert ("$sales is only text here" in notebook.run(cell).text) == (not flag)

    assert (
        notebook.run("len(got), got[0] is sales, list(run.objects)").text == "(1, True, ['sales'])"
    )
    assert notebook.run("'98765' in repr(model.requests)").text == "False"


@pytest.mark.parametrize("ending", ["return axes", "print('Drawn.'); plt.show()"])
def test_a_tools_plot_is_shown_once_and_the_model_gets_it(notebook, ending):
    notebook.run(f"""
import pandas as pd, matplotlib.pyplot as plt

@agent.tool
def draw():
    axes = pd.DataFrame({{"x": [1], "y": [2]}}).plot.scatter("x", "y")
    {ending}

script(call("draw"), "There.")
""")

    shown = notebook.run(ASK.format(""))

    assert "<Figure" not in shown.text
    assert "<img" in shown.frames[-1]
    assert notebook.run("len(run.results[0].images)").text == "1"


def test_a_question_is_answered_in_the_cell_even_with_yes(notebook):
    notebook.run(
        "from pantheon.toolsets import AskUserToolSet\n"
        "agent = Agent('shop', toolsets=[AskUserToolSet])\n"
        "script(call('ask_user', question='Which size?', choices=['S', 'M']), 'Ordered.')"
    )

    shown = notebook.run(ASK.format("--yes"), answers=["2"])

    assert any("Which size?" in frame for frame in shown.frames)
    assert notebook.run("run.results[0].content").text == "'M'"


def test_a_reply_cannot_control_the_terminal_that_shows_its_plain_text(notebook):
    notebook.run("script('Hi\\x1b[2J')\nfrom IPython.utils.capture import capture_output")
    notebook.run(f"with capture_output() as kept: get_ipython().run_cell({ASK.format('')!r})")

    assert notebook.run("print(kept.outputs[-1].data['text/plain'])").text == "Hi\\x1b[2J\n"
