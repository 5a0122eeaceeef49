agent: a
event: setup
instructions: </pre></title><script>document.title = "ran"</script><img src=x>
tools:
- edit
---
agent: a
event: model-request
messages:
- kind: user-prompt
  content: Look é
- kind: image
  media_type: image/gif
---
agent: a
event: notice
content: </pre></title><script>document.title = "ran"</script><img src=x>
---
agent: a
event: model-response
messages:
- kind: thinking
  content: Hm.
- kind: text
  content: </pre></title><script>document.title = "ran"</script><img src=x>
- kind: tool-call
  tool_name: edit
  args:
    'n': 1208925819614629174706176
    </pre></title><script>document.title = "ran"</script><img src=x>: </pre></title><script>document.title = "ran"</script><img src=x>
---
agent: a
event: approval-decision
tool_name: edit
approved: true
args:
  'n': 1
---
agent: a
event: tool-result
kind: tool-return
tool_name: edit
outcome: success
content: </pre></title><script>document.title = "ran"</script><img src=x>
---
agent: a
event: compaction
messages: 3
summary: </pre></title><script>document.title = "ran"</script><img src=x>
