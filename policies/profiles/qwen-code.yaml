name: qwen-code
title: Qwen Code
commands: [qwen]
packages: ["@qwen-code/qwen-code"]

folders: [~/.qwen]
moved_by:
  ~/.qwen: $QWEN_HOME
login:
  files: [~/.qwen/oauth_creds.json, ~/.qwen/*-oauth-tokens*.json]
  variables: [OPENAI_API_KEY, DASHSCOPE_API_KEY]
  token_routes: [chat.qwen.ai/api/v1/oauth2/token]
state:
  - ~/.qwen/installation_id
  - ~/.qwen/projects/{project_slug}
  - ~/.qwen/tmp/{project_hash}
  - ~/.qwen/plans
  - ~/.qwen/todos
  - ~/.qwen/usage
  - ~/.qwen/usage_record.jsonl
settings:
  ~/.qwen/settings.json: [$version, security.auth.selectedType, ui.theme, model.name]
  ~/.qwen/trustedFolders.json: ["{project}"]
settings_commands: [mcp add, mcp remove, extensions install, extensions uninstall]
private: [~/.qwen/extension-store, ~/.qwen/extensions/extension-enablement.json, ~/.qwen/memories/MEMORY.md]
autorun:
  - .qwen/settings*.json
  - .qwen/.env
  - .qwen/hooks
  - .qwen/commands
  - .qwen/agents
  - .qwen/skills
  - .qwen/extensions
  - .qwen/sandbox*
  - ~/.qwen/trustedFolders.json
notes: [~/.qwen/plans, ~/.qwen/projects/*/memory]
telemetry: ["*.rum.aliyuncs.com"]

tools:
  tool_call: {means: wrapper, arguments: {name: tool, arguments: arguments}}
  run_shell_command: {means: shell, arguments: {directory: folder}}
  monitor: {means: shell, arguments: {directory: folder}}
  read_file: fs.read
  lsp: fs.read
  list_directory: fs.read
  glob: {means: fs.read, arguments: {pattern: glob}}
  grep_search: fs.read
  write_file: fs.write
  edit: fs.write
  notebook_edit: {means: fs.write, arguments: {new_source: text}}
  web_fetch: http.get
  web_search: web.search

  ask_user_question: agent.plan
  enter_plan_mode: agent.plan
  exit_plan_mode: agent.plan
  todo_write: agent.plan

  agent: agent.work
  cron_list: agent.work
  enter_worktree: agent.work
  exit_worktree: agent.work
  get_goal: agent.work
  list_agents: agent.work
  report_findings: agent.work
  send_message: agent.work
  skill: agent.work
  structured_output: agent.work
  task_create: agent.work
  task_list: agent.work
  task_stop: agent.work
  task_update: agent.work
  tool_search: agent.work
  update_goal: agent.work
