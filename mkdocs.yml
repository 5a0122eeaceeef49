site_name: Pantheon
site_description: An agent framework in which a class is a toolset and a run is a YAML trace.
strict: true
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: black
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: black

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

exclude_docs: "*.py"

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/records_in_reference.py]
            heading_level: 3
            show_root_toc_entry: false
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}

nav:
  - Start:
      - index.md
      - tutorial.md
      - migrating.md
  - Write tools:
      - tools.md
      - state.md
      - handles.md
      - choosing-tools.md
      - registry.md
  - Run agents:
      - agents.md
      - conversations.md
      - models.md
      - providers.md
      - answers.md
      - storage.md
      - teams.md
  - Stay in control:
      - approval.md
      - people.md
      - middleware.md
      - cost.md
      - hosts.md
      - security.md
  - Test and measure:
      - traces.md
      - recordings.md
      - batches.md
      - comparing.md
  - Built-in tools:
      - toolsets/files.md
      - toolsets/shell.md
      - toolsets/python.md
      - toolsets/notebook.md
      - toolsets/web.md
      - toolsets/knowledge.md
      - toolsets/browser.md
      - toolsets/terminal.md
      - toolsets/git.md
      - toolsets/skills.md
      - toolsets/desktop.md
      - toolsets/vision.md
      - toolsets/automation.md
      - toolsets/todo-and-memory.md
      - code-mode.md
  - Work interactively:
      - notebooks.md
      - command-line.md
      - chat.md
      - settings.md
      - projects.md
      - editors.md
  - Serve:
      - web-app.md
      - service.md
      - production.md
      - workers.md
      - protocols.md
      - mcp.md
      - gateway.md
      - other-frameworks.md
  - Reference:
      - reference.md
      - windows.md
      - figures.md
      - architecture.md
