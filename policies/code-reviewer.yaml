name: code-reviewer
description: Reads the project and its history, and changes nothing
default_action: deny
sandbox: {} # `run` contains the files; `egressguard run --explain` shows how
models: {tool_calls: enforce} # judge the tool calls in the model's replies
max_tool_calls: 500
blocked_tools: [fs.write, fs.delete, "shell:git * --output*", "shell:git * --ext-diff*", "shell:git * --no-index*"]

rules:
  - {action: allow, tool: fs.read, resource: "./**", description: Read the project}
  - {action: allow, tool: shell, resource: "git status *"}
  - {action: allow, tool: shell, resource: "git diff *"}
  - {action: allow, tool: shell, resource: "git log *"}
  - {action: allow, tool: shell, resource: "git show *"}
  - {action: allow, tool: shell, resource: "git blame *"}
