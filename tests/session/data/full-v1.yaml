agent: a
session: s
event: run-start
user: ann
time: '2023-11-14T22:13:20.000+00:00'
version: 1
---
agent: a
session: s
event: setup
instructions: </pre></title><script>document.title = "ran"</script><img src=x>
tools:
- edit
time: '2023-11-14T22:13:21.000+00:00'
version: 1
---
agent: a
session: s
event: model-request
messages:
- kind: user-prompt
  content: Look é
- kind: image
  media_type: image/gif
  data: R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7
time: '2023-11-14T22:13:22.000+00:00'
version: 1
---
agent: a
session: s
event: notice
content: </pre></title><script>document.title = "ran"</script><img src=x>
time: '2023-11-14T22:13:23.000+00:00'
version: 1
---
agent: a
session: s
event: model-response
messages:
- kind: thinking
  content: Hm.
- kind: text
  content: </pre></title><script>document.title = "ran"</script><img src=x>
- kind: tool-call
  call_id: c1
  tool_name: edit
  args:
    'n': 1208925819614629174706176
    </pre></title><script>document.title = "ran"</script><img src=x>: </pre></title><script>document.title = "ran"</script><img src=x>
finish: stop
model: xai/m
usage:
  requests: 1
  input_tokens: 1200
  output_tokens: 34
  cache_read_tokens: 5
  cache_write_tokens: 6
seconds: 1.5
time: '2023-11-14T22:13:25.000+00:00'
version: 1
---
agent: a
session: s
event: approval-request
call_id: c1
tool_name: edit
args: {}
preview: </pre></title><script>document.title = "ran"</script><img src=x>
effect: execute
toolset: ''
time: '2023-11-14T22:13:26.000+00:00'
version: 1
---
agent: a
session: s
event: approval-decision
call_id: c1
tool_name: edit
approved: true
args:
  'n': 1
remember: true
reason: </pre></title><script>document.title = "ran"</script><img src=x>
time: '2023-11-14T22:13:27.000+00:00'
version: 1
---
agent: a
session: s
event: tool-result
kind: tool-return
call_id: c1
tool_name: edit
outcome: success
content: </pre></title><script>document.title = "ran"</script><img src=x>
images:
- media_type: image/gif
  data: R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7
diff: |
  -old
  +<b>new
seconds: 3.0
time: '2023-11-14T22:13:31.000+00:00'
version: 1
---
agent: a
session: s
event: compaction
messages: 3
summary: </pre></title><script>document.title = "ran"</script><img src=x>
usage:
  requests: 1
  input_tokens: 1200
  output_tokens: 34
  cache_read_tokens: 5
  cache_write_tokens: 6
time: '2023-11-14T22:13:32.000+00:00'
version: 1
---
agent: a
session: s
event: run-end
status: limit
content: Bye
usage:
  requests: 1
  input_tokens: 1200
  output_tokens: 34
  cache_read_tokens: 5
  cache_write_tokens: 6
reason: </pre></title><script>document.title = "ran"</script><img src=x>
time: '2023-11-14T22:13:33.000+00:00'
version: 1
