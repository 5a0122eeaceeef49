"""Answer a question about a file, and print the trace: `ask_a_file.py FILE PROMPT`.

It uses the provider whose key is set, or else the embedded model.
"""

import sys
from pathlib import Path

from pantheon import Agent
from pantheon.errors import PantheonError
from pantheon.toolsets import FileManagerToolSet

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    files = FileManagerToolSet("files", Path(sys.argv[1]).parent).only("read_file")
    try:
        with Agent("reader", toolsets=[files], trace=sys.stdout, max_turns=5) as agent:
            run = agent.run_sync(sys.argv[2])
    except PantheonError as error:
        sys.exit(str(error))
    print(f"\n# Answer: {' '.join(run.content.split())}")
