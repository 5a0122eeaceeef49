"""A toolset of Tool classes in a Harness. It prints its trace.

Run it with `python examples/user_facts.py`, or add `--scripted` to need no model at all.
"""

import sys

from pantheon import Harness, Tool, ToolError, Toolset, classes
from pantheon.testing import ScriptedModel, call

AGES = {"Maya": 34, "Noor": 27}


class AgeTool(Tool):
    """Look up a user's age."""

    user: str

    async def run(self) -> str:
        if self.user not in AGES:
            raise ToolError(f"Nobody is called {self.user!r}. The users are: {', '.join(AGES)}.")
        return f"{self.user} is {AGES[self.user]} years old."


class UserFactsToolset(Toolset):
    @classes
    def Tools(cls):
        return [AgeTool]


class DemoHarness(Harness):
    instructions = "Use the tools to tell the user facts about themself."

    @classes
    def Toolsets(cls):
        return [UserFactsToolset]


if __name__ == "__main__":
    script = [call("UserFactsToolset-AgeTool", user="Maya"), "Maya, you're 34 years old."]
    model = ScriptedModel(script) if "--scripted" in sys.argv else None
    with DemoHarness(model=model, trace=sys.stdout) as harness:
        harness.run_sync("How old am I? My name is Maya.")
