name: codex
title: Codex
commands: [codex]
packages: ["@openai/codex"]
resume: resume

folders: [~/.codex]
moved_by:
  ~/.codex: $CODEX_HOME
login:
  files: [~/.codex/auth.json, ~/.codex/.credentials.json]
  variables: [CODEX_API_KEY, OPENAI_API_KEY]
  token_routes: [auth.openai.com/oauth/token, auth.openai.com/oauth/revoke, mtls.auth.openai.com/oauth/token]
state:
  - ~/.codex/history.jsonl
  - ~/.codex/session_index.jsonl
  - ~/.codex/sessions
  - ~/.codex/archived_sessions
  - ~/.codex/installation_id
  - ~/.codex/*.sqlite*
settings:
  ~/.codex/config.toml:
    - model
    - model_reasoning_effort
    - personality
    - service_tier
    - notice
    - projects.{project}.trust_level
    - tui.theme
    - tui.*nux*
    - tui.*_done*
    - tui.*seen*
settings_commands: [mcp add, mcp remove, features enable, features disable]
private:
  - ~/.codex/shell_snapshots
  - ~/.codex/tmp
  - ~/.codex/.tmp
  - ~/.codex/skills/.system
  - ~/.codex/packages/app-server-daemon
  - ~/.codex/app-server-daemon
  - ~/.codex/app-server-control
autorun:
  - .codex/*config.toml
  - .codex/environments.toml
  - .codex/hooks.json
  - .codex/.env
  - .codex/hooks
  - .codex/agents
  - .codex/prompts
  - .codex/rules
  - .codex/skills
  - .codex/plugins
  - .agents/skills
  - .agents/plugins
  - ~/.codex/packages
ca_variables: [CODEX_CA_CERTIFICATE]
telemetry: [ab.chatgpt.com]

tools:
  exec_command: {means: shell, arguments: {cmd: command, workdir: folder}}
  shell_command: shell
  local_shell: shell
  write_stdin: shell.input
  view_image: fs.read
  apply_patch: fs.write
  web_search: web.search
  web__run: web.search

  request_user_input: agent.plan
  update_plan: agent.plan

  clock__curr_time: agent.work
  close_agent: agent.work
  create_goal: agent.work
  followup_task: agent.work
  get_goal: agent.work
  interrupt_agent: agent.work
  list_agent_models: agent.work
  list_agents: agent.work
  list_mcp_resource_templates: agent.work
  list_mcp_resources: agent.work
  request_user_input_async: agent.work
  resume_agent: agent.work
  send_input: agent.work
  send_message: agent.work
  send_message_to_user_async: agent.work
  sleep: agent.work
  spawn_agent: agent.work
  tool_search: agent.work
  update_goal: agent.work
  wait: agent.work
  wait_agent: agent.work
