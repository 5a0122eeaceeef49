agent: DemoHarness
event: setup
instructions: Use the tools to tell the user facts about themself.
tools:
- UserFactsToolset-AgeTool
---
agent: DemoHarness
event: model-request
messages:
- kind: user-prompt
  content: How old am I? My name is Maya.
---
agent: DemoHarness
event: model-response
messages:
- kind: tool-call
  tool_name: UserFactsToolset-AgeTool
  args:
    user: Maya
---
agent: DemoHarness
event: tool-result
kind: tool-return
tool_name: UserFactsToolset-AgeTool
outcome: success
content: Maya is 34 years old.
---
agent: DemoHarness
event: model-response
messages:
- kind: text
  content: Maya, you're 34 years old.
