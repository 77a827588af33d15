name: copilot-cli
title: Copilot CLI
commands: [copilot]
packages: ["@github/copilot"]

folders: [~/.copilot, ~/.cache/copilot, ~/.config/github-copilot]
moved_by:
  ~/.copilot: $COPILOT_HOME
  ~/.cache: $XDG_CACHE_HOME
  ~/.config: $XDG_CONFIG_HOME
login:
  files: [~/.copilot/config.json, ~/.config/github-copilot/hosts.json, ~/.config/github-copilot/apps.json]
  variables: [COPILOT_GITHUB_TOKEN, COPILOT_PROVIDER_API_KEY]
  token_routes: [github.com/login/oauth/access_token]
state: [~/.copilot/session-state, ~/.copilot/session-store.db*, ~/.copilot/command-history-state.json]
settings:
  ~/.copilot/config.json: [copilotTokens, loggedInUsers, lastLoggedInUser, firstLaunchAt, trustedFolders]
  ~/.copilot/settings.json: [model, theme, effortLevel]
settings_commands: [mcp add, mcp remove, plugin install, plugin uninstall]
private: [~/.cache/copilot, ~/.copilot/pkg]
autorun:
  - .mcp.json
  - .github/hooks
  - .github/mcp.json
  - .github/lsp.json
  - .github/extensions
  - .github/copilot/settings*.json
  - ~/.copilot/*config.json
  - ~/.copilot/settings.json
  - ~/.copilot/hooks
  - ~/.copilot/agents
  - ~/.copilot/skills
  - ~/.copilot/extensions
  - ~/.copilot/installed-plugins
notes: [~/.copilot/session-state/*/plan.md, ~/.copilot/session-state/*/files]

mcp_prefix: SERVER-
tools:
  bash: shell
  write_bash: shell.input
  view: fs.read
  glob: {means: fs.read, arguments: {pattern: glob}}
  grep: fs.read
  rg: fs.read
  create: fs.write
  edit: fs.write
  apply_patch: fs.write
  web_fetch: http.get
  semantic_code_search: web.search

  ask_user: agent.plan
  report_intent: agent.plan

  fetch_copilot_cli_documentation: agent.work
  list_agents: agent.work
  list_bash: agent.work
  read_agent: agent.work
  read_bash: agent.work
  session_store_sql: agent.work
  skill: agent.work
  sql: agent.work
  stop_bash: agent.work
  task: agent.work
  write_agent: agent.work
