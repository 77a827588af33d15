name: gemini-cli
title: Gemini CLI
commands: [gemini]
packages: ["@google/gemini-cli"]
resume: --resume

folders: [~/.gemini]
moved_by:
  ~/.gemini: $GEMINI_CLI_HOME/.gemini
  ~/.gemini/trustedFolders.json: $GEMINI_CLI_TRUSTED_FOLDERS_PATH
login:
  files: [~/.gemini/oauth_creds.json, ~/.gemini/gemini-credentials.json, ~/.gemini/*-oauth-tokens*.json]
  variables: [GEMINI_API_KEY, GOOGLE_API_KEY]
  token_routes: [oauth2.googleapis.com/token, oauth2.googleapis.com/revoke, oauth2.googleapis.com/tokeninfo]
state:
  - ~/.gemini/google_accounts.json
  - ~/.gemini/installation_id
  - ~/.gemini/state.json
  - ~/.gemini/tmp/{project_name}
  - ~/.gemini/tmp/{project_name}-[0-9]*
settings:
  ~/.gemini/settings.json: [security.auth.selectedType, ui.theme, model.name, ide.hasSeenNudge]
  ~/.gemini/trustedFolders.json: ["{project}"]
  ~/.gemini/projects.json: ["projects.{project}"]
settings_commands: [mcp add, mcp remove, extensions install, extensions uninstall]
private: [~/.gemini/tmp/bin]
autorun:
  - .gemini/settings*.json
  - .gemini/.env
  - .gemini/hooks
  - .gemini/commands
  - .gemini/agents
  - .gemini/skills
  - .gemini/extensions
  - .gemini/policies
  - .gemini/sandbox*
  - .agents/skills
  - ~/.gemini/trustedFolders.json
  - ~/.gemini/trusted_hooks.json
notes: [~/.gemini/tmp]
telemetry: [play.googleapis.com]

mcp_prefix: mcp_SERVER_
tools:
  run_shell_command: {means: shell, arguments: {dir_path: folder, directory: folder}}
  read_file: fs.read
  read_many_files: fs.read
  list_directory: fs.read
  glob: {means: fs.read, arguments: {pattern: glob}}
  grep_search: fs.read
  search_file_content: fs.read
  write_file: fs.write
  replace: fs.write
  web_fetch: {means: http.get, arguments: {prompt: prompt}}
  google_web_search: web.search

  ask_user: agent.plan
  enter_plan_mode: agent.plan
  exit_plan_mode: agent.plan
  update_topic: agent.plan
  write_todos: agent.plan

  activate_skill: agent.work
  complete_task: agent.work
  get_internal_docs: agent.work
  invoke_agent: agent.work
  list_background_processes: agent.work
  read_background_output: agent.work
