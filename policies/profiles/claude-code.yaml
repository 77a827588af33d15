name: claude-code
title: Claude Code
commands: [claude]
packages: ["@anthropic-ai/claude-code"]
resume: --resume

folders: [~/.claude, ~/.claude.json]
moved_by:
  ~/.claude: $CLAUDE_CONFIG_DIR
  ~/.claude.json: $CLAUDE_CONFIG_DIR/.claude.json
login:
  files: [~/.claude/.credentials.json]
  variables: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN, CLAUDE_CODE_OAUTH_TOKEN]
  token_routes:
    - api.anthropic.com/v1/oauth/token
    - claude.ai/v1/oauth/token
    - console.anthropic.com/v1/oauth/token
    - platform.claude.com/v1/oauth/token
    - platform.claude.com/v1/oauth/token/revoke
state:
  - ~/.claude/history.jsonl
  - ~/.claude/projects/{project_slug}
  - ~/.claude/projects/{project_slug}--claude-worktrees-*
  - ~/.claude/file-history
  - ~/.claude/paste-cache
  - ~/.claude/plans
  - ~/.claude/tasks
  - ~/.claude/todos
settings:
  ~/.claude/settings.json: [model, theme, effortLevel, skipDangerousModePermissionPrompt]
  ~/.claude.json:
    - hasCompletedOnboarding
    - lastOnboardingVersion
    - lastReleaseNotesSeen
    - numStartups
    - tipsHistory
    - theme
    - userID
    - oauthAccount
    - primaryApiKey
    - customApiKeyResponses
    - projects.{project}.hasTrustDialogAccepted
    - projects.{project}.hasCompletedProjectOnboarding
    - projects.{project}.last*
held_keys:
  ~/.claude.json: [mcpServers, env, "*Helper", projects.*.mcpServers, projects.*.allowedTools, projects.*.enabledMcp*]
settings_commands: [mcp add, mcp add-json, mcp remove, plugin install, plugin uninstall, plugin marketplace, config set]
private: [~/.claude/shell-snapshots, ~/.claude/session-env, ~/.claude/backups, ~/.claude/plugins/store]
environment:
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1" # every file of that clone would be held
autorun:
  - .mcp.json
  - .claude.json
  - .claude/settings*.json
  - .claude/hooks
  - .claude/commands
  - .claude/agents
  - .claude/skills
  - .claude/plugins
  - .claude/workflows
  - .claude/launch.json
  - .claude/scheduled_tasks.json
  - ~/.claude/remote-settings.json
  - ~/.claude/.config.json
  - ~/.claude/local
notes: [~/.claude/plans, ~/.claude/projects/*/memory]
telemetry:
  - statsig.anthropic.com
  - downloads.claude.ai
  - http-intake.logs.us5.datadoghq.com
  - browser-intake-us5-datadoghq.com

tools:
  Bash: shell
  PowerShell: shell
  Monitor: shell
  Read: fs.read
  Glob: {means: fs.read, arguments: {pattern: glob}}
  Grep: fs.read
  LSP: fs.read
  Write: fs.write
  Edit: fs.write
  MultiEdit: fs.write
  NotebookEdit: {means: fs.write, arguments: {new_source: text}}
  WebFetch: http.get
  WebSearch: web.search

  AskUserQuestion: agent.plan
  BashOutput: agent.plan
  EnterPlanMode: agent.plan
  ExitPlanMode: agent.plan
  TaskCreate: agent.plan
  TaskGet: agent.plan
  TaskList: agent.plan
  TaskOutput: agent.plan
  TaskUpdate: agent.plan
  TodoWrite: agent.plan
  ToolSearch: agent.plan

  Agent: agent.work
  CronList: agent.work
  EnterWorktree: agent.work
  ExitWorktree: agent.work
  KillShell: agent.work
  ListAgents: agent.work
  ListMcpResourcesTool: agent.work
  ReportFindings: agent.work
  ScheduleWakeup: agent.work
  SendMessage: agent.work
  Skill: agent.work
  StructuredOutput: agent.work
  Task: agent.work
  TaskStop: agent.work
  Workflow: agent.work
