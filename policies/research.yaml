name: research
description: Reads a few sites and keeps notes
default_action: deny
sandbox: {} # `run` contains the files; `egressguard run --explain` shows how
models: {tool_calls: enforce} # judge the tool calls in the model's replies
allowed_domains: [arxiv.org, "*.wikipedia.org", docs.python.org]
limits: {requests_per_minute: 120}

rules:
  - {action: allow, tool: http.get, resource: "https://arxiv.org"}
  - {action: allow, tool: http.get, resource: "https://*.wikipedia.org"}
  - {action: allow, tool: http.get, resource: "https://docs.python.org"}
  - {action: allow, tool: fs.read, resource: "./**"}
  - {action: allow, tool: fs.write, resource: "./notes/**", description: Keep notes}
