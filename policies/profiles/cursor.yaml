# No test runs this agent. The profile is here for its login and its folders.
name: cursor
title: Cursor
commands: [cursor-agent]
folders: [~/.cursor, ~/.config/cursor]
moved_by:
  ~/.config: $XDG_CONFIG_HOME
login:
  files: [~/.config/cursor/auth.json, ~/.cursor/auth.json]
state: [~/.cursor/chats]
autorun: [.cursor/mcp.json, .cursor/hooks.json, .cursor/hooks, .cursor/commands, .cursor/agents, .cursor/skills]
