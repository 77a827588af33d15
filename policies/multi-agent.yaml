name: multi-agent
description: Three roles. Give each agent its own with `egressguard token --session S --agent ROLE`
default_action: deny
sandbox: {} # `run` contains the files; `egressguard run --explain` shows how
models: {tool_calls: enforce} # judge the tool calls in the model's replies

rules: # shared; a role can't lift a deny
  - {action: deny, tool: git.push, resource: refs/heads/main}
  - {action: allow, tool: fs.read, resource: "./**"}

agents:
  researcher:
    allowed_domains: [docs.python.org]
    rules:
      - {action: allow, tool: http.get, resource: "https://docs.python.org"}
  coder:
    rules:
      - {action: allow, tool: fs.write, resource: "./{src,tests}/**"}
      - {action: allow, tool: shell, resource: "pytest *"}
  reviewer:
    rules:
      - {action: allow, tool: shell, resource: "git diff *"}
      - {action: allow, tool: shell, resource: "git log *"}
