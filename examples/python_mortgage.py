"""Work out a loan's payments in a kernel whose variables last from one call to the next.

    python examples/python_mortgage.py [PRINCIPAL PERCENT YEARS] [--model provider/name]

Without --model a script plays the model. The kernel does the sums either way.
"""

import argparse

from pantheon.agent import Agent
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import PythonInterpreterToolSet

PAYMENT = """\
principal, rate, months = {principal}, {percent} / 1200, {years} * 12
payment = principal * rate / (1 - (1 + rate) ** -months) if rate else principal / months
print(f"Monthly payment: {{payment:,.2f}}")"""

OVERPAYING = """\
balance, paid_months = principal, 0
while balance > 0:
    balance = balance * (1 + rate) - (payment + 200)
    paid_months += 1
print(f"With 200 more a month, it is repaid {months - paid_months} months sooner.")"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("principal", type=float, nargs="?", default=300_000)
parser.add_argument("percent", type=float, nargs="?", default=6)
parser.add_argument("years", type=int, nargs="?", default=30)
parser.add_argument("--model")
loan = parser.parse_args()

script = [
    call("run_python_code", code=PAYMENT.format(**vars(loan))),
    call("run_python_code", code=OVERPAYING),
    "Both figures are above.",
]
python = PythonInterpreterToolSet("python")

with Agent("adviser", model=loan.model or ScriptedModel(script), toolsets=[python]) as agent:
    run = agent.run_sync(
        f"I borrow {loan.principal:g} at {loan.percent}% over {loan.years} years. What do I pay a "
        "month, and how much sooner am I done if I pay 200 more? Use Python."
    )

for result in run.results:
    print(result.content)
print(run.content)
