"""Check the stock of 100 parts in one model turn, by calling a tool from a script.

    python examples/python_code_mode.py [--model provider/name]

Without --model a script plays the model. Every call still passes the policy: the approver below
turns down the large orders.
"""

import argparse

from pantheon.agent import Agent, Policy
from pantheon.testing import ScriptedModel, call
from pantheon.toolset import ToolSet, tool
from pantheon.toolsets import PythonInterpreterToolSet

RESTOCK = """\
for part in list_parts():
    missing = 5 - stock_level(part)
    if missing > 0:
        try:
            print(order(part, quantity=missing))
        except ToolError as error:
            print(f"The order of {missing} x {part} was {error.outcome}.")"""


class Warehouse(ToolSet):
    def __init__(self) -> None:
        super().__init__("warehouse")
        self.stock = {f"P{number:03}": number * 37 % 100 for number in range(100)}

    @tool(effect="read")
    def list_parts(self) -> list[str]:
        """List every part's number."""
        return list(self.stock)

    @tool(effect="read")
    def stock_level(self, part: str) -> int:
        """Count how many of a part are in stock."""
        return self.stock[part]

    @tool(effect="write")
    def order(self, part: str, quantity: int) -> str:
        """Order more of a part."""
        self.stock[part] += quantity
        return f"Ordered {quantity} x {part}."


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model")
script = ScriptedModel([call("run_python_code", code=RESTOCK), "The orders are listed above."])

with Agent(
    "buyer",
    model=parser.parse_args().model or script,
    toolsets=[Warehouse(), PythonInterpreterToolSet("python", code_mode=True)],
    policy=Policy(ask=["order"]),
    approve=lambda pending: pending.args["quantity"] <= 3,
) as agent:
    run = agent.run_sync("Bring every part up to 5 in stock.")

for result in run.results:
    print(result.content)
calls = sum(event.kind == "tool-result" for event in run.events)
print(f"{run.content} It took {calls} tool calls and {run.usage.requests} model requests.")
