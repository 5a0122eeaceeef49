"""Rename a setting across a project whose files come from Windows, Unix and an old editor.

With no argument a script plays the model. To let a real one work, name it:

    python examples/files_rename_setting.py openai/gpt-5
"""

import sys
import tempfile
from pathlib import Path

from pantheon.agent import Agent
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import FileManagerToolSet

PROJECT = {
    "settings.ini": "[db]\r\ntimeout = 30\r\n".encode("utf-16"),
    "connect.py": b'def connect(db):\n\treturn open_db(db["timeout"])\n',
    "NOTES.txt": "Zürich office: set timeout to 60.\n".encode("cp1252"),
    "build/cache.txt": b"timeout\n",
    ".gitignore": b"build/\n",
}

# As models do, it uses spaces for the tab and knows nothing of encodings or line ends.
PATCH = """\
*** Begin Patch
*** Update File: settings.ini
-timeout = 30
+timeout_seconds = 30
*** Update File: connect.py
 def connect(db):
-    return open_db(db["timeout"])
+    return open_db(db["timeout_seconds"])
*** Update File: NOTES.txt
-Zürich office: set timeout to 60.
+Zürich office: set timeout_seconds to 60.
*** End Patch
"""

SCRIPT = [
    call("search_files", pattern=r"\btimeout\b"),
    call("patch", diff=PATCH),
    call("search_files", pattern=r"\btimeout\b"),
    "I renamed the setting in three files.",
]


def main() -> None:
    model = sys.argv[1] if sys.argv[1:] else ScriptedModel(SCRIPT)
    with tempfile.TemporaryDirectory() as folder:
        for name, content in PROJECT.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)

        with Agent("editor", model=model, toolsets=[FileManagerToolSet("files", folder)]) as agent:
            run = agent.run_sync("Rename the setting `timeout` to `timeout_seconds` everywhere.")

        for result in run.results:
            print(f"{result.tool_name}:\n{result.content}\n")
        print(run.content)
        print("On disk:", Path(folder, "connect.py").read_bytes())
        print("On disk:", Path(folder, "NOTES.txt").read_bytes())


if __name__ == "__main__":
    main()
