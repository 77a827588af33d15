name: sandbox
description: Works on files in one folder, with no shell and no network
default_action: deny
sandbox: {} # `run` contains the files; `egressguard run --explain` shows how
models: {tool_calls: enforce} # judge the tool calls in the model's replies
blocked_domains: ["*"]
blocked_tools: [shell]

rules:
  - {action: allow, tool: "fs.*", resource: "./sandbox/**", description: Work in the sandbox}
