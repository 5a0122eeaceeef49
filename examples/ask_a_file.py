"""Answer a question about a file, and print the trace: `ask_a_file.py FILE QUESTION`.

It uses the provider whose key is set, or else the embedded model.
"""

import sys
from pathlib import Path

from pantheon import Agent
from pantheon.errors import PantheonError
from pantheon.toolsets import FileManagerToolSet

INSTRUCTIONS = "Use read_file to find the answer. Reply in one short sentence."
# A small model invents values for optional arguments, so these are fixed and hidden.
FROM_THE_TOP = {"offset": 1, "limit": 2000, "column": 1, "raw": False}

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    file, question = Path(sys.argv[1]), sys.argv[2]
    files = FileManagerToolSet("files", file.parent)
    reading = files.only("read_file").configured("read_file", args=FROM_THE_TOP)
    try:
        with Agent(
            "reader", INSTRUCTIONS, toolsets=[reading], trace=sys.stdout, max_turns=3
        ) as agent:
            agent.run_sync(f"{question} Use read_file on {file.name}.")
    except PantheonError as error:
        sys.exit(str(error))
