name: opencode
title: OpenCode
commands: [opencode]
packages: [opencode-ai]

folders: [~/.local/share/opencode, ~/.local/state/opencode, ~/.cache/opencode, ~/.config/opencode]
moved_by:
  ~/.local/share: $XDG_DATA_HOME
  ~/.local/state: $XDG_STATE_HOME
  ~/.cache: $XDG_CACHE_HOME
  ~/.config: $XDG_CONFIG_HOME
login:
  files: [~/.local/share/opencode/auth.json, ~/.local/share/opencode/mcp-auth.json]
  variables: [OPENCODE_API_KEY]
state:
  - ~/.local/share/opencode/opencode*.db*
  - ~/.local/share/opencode/storage
  - ~/.local/state/opencode/prompt-history.jsonl
  - ~/.local/state/opencode/model.json
  - ~/.local/state/opencode/kv.json
settings:
  # A login of the type wellknown makes OpenCode fetch settings from a server.
  ~/.local/share/opencode/auth.json: ["*.type=api", "*.type=oauth", "*.key", "*.access", "*.refresh", "*.expires", "*.accountId"]
  ~/.config/opencode/opencode.json: [$schema, model, theme]
  ~/.config/opencode/opencode.jsonc: [$schema, model, theme]
settings_commands: [mcp add]
private: [~/.cache/opencode, ~/.config/opencode/.gitignore, ~/.config/opencode/node_modules]
autorun: [.opencode, opencode.json, opencode.jsonc, ~/.config/opencode]
telemetry: [models.opencode.ai]

mcp_prefix: SERVER_
tools:
  bash: {means: shell, arguments: {workdir: folder}}
  read: fs.read
  glob: {means: fs.read, arguments: {pattern: glob}}
  grep: fs.read
  write: fs.write
  edit: fs.write
  apply_patch: {means: fs.write, arguments: {patchText: patch}}
  webfetch: http.get
  websearch: web.search
  codesearch: web.search

  question: agent.plan
  todowrite: agent.plan

  skill: agent.work
  task: agent.work
