# Café settings
version: 1
model: ollama/qwen3
instructions: Réponds en français.
toolsets:
  - developer
  - {use: "acme:Jira", name: work, with: {token: "${JIRA_TOKEN}"}}
disabled_toolsets: [browser]
platform_toolsets:
  telegram: [web, todo]  # strangers may write here
bundles:
  review:
    description: Read a change
    tools: [read_file]
    includes: [git]
policy:
  deny: [delete_file]
  allow_commands: ["git status"]
mcpServers:
  docs:
    url: http://127.0.0.1:8000/mcp
gateway:
  signal:
    allow: [+4930123456, 007, no]
