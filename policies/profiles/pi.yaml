name: pi
title: Pi
commands: [pi]
packages: ["@mariozechner/pi-coding-agent"]

folders: [~/.pi]
moved_by:
  ~/.pi/agent: $PI_CODING_AGENT_DIR
login:
  files: [~/.pi/agent/auth.json]
state: ["~/.pi/agent/sessions/-{project_dashed}--"]
settings:
  # Pi runs a key that starts with ! as a command.
  ~/.pi/agent/auth.json: ["*.type", "*.key=[!!]*", "*.access", "*.refresh", "*.expires", "*.accountId"]
  ~/.pi/agent/settings.json: [defaultProvider, defaultModel, defaultThinkingLevel, theme, lastChangelogVersion]
settings_commands: [install, remove]
private: [~/.pi/agent/bin]
autorun:
  - .pi/settings.json
  - .pi/extensions
  - .pi/skills
  - .pi/npm
  - .pi/git
  - ~/.pi/agent/settings.json
  - ~/.pi/agent/models.json
  - ~/.pi/agent/extensions
  - ~/.pi/agent/skills
  - ~/.pi/agent/git
telemetry: [pi.dev]

tools:
  bash: shell
  read: fs.read
  grep: fs.read
  find: {means: fs.read, arguments: {pattern: glob}}
  ls: fs.read
  write: fs.write
  edit: fs.write
