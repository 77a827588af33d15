name: read-only
description: Inspects the project and public repositories, with no shell and no writes
default_action: deny
sandbox: {} # `run` contains the files; `egressguard run --explain` shows how
models: {tool_calls: enforce} # judge the tool calls in the model's replies
presets: [github-read]
blocked_tools: [shell, fs.write, fs.delete]

rules:
  - {action: allow, tool: fs.read, resource: "./**", description: Read the project}
