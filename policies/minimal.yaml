name: minimal
description: Reads the project, and does nothing else
default_action: deny
sandbox: {} # `run` contains the files; `egressguard run --explain` shows how
models: {tool_calls: enforce} # judge the tool calls in the model's replies

# presets: [anthropic]            # a model provider's hosts; secrets in prompts are redacted
# allowed_domains: [api.github.com]

rules: # the first match wins
  - {action: allow, tool: fs.read, resource: "./**", description: Read the project}
  # - {action: allow, tool: shell, resource: "git log *"}
  # - {action: allow, tool: http.get, resource: "https://api.github.com/repos/acme/**"}
