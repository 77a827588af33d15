name: deploy-gate
description: Lets a deploy tool release to staging, and to production once a person agrees
default_action: deny
sandbox: {} # `run` contains the files and hides credentials. For a cluster, add show: [~/.kube]
models: {tool_calls: enforce} # judge the tool calls in the model's replies
max_tool_calls: 40
capabilities: {deploy: [write]}
allowed_domains: [status.corp.example]
private_hosts: [status.corp.example]

rules:
  - {action: allow, tool: deploy, resource: "staging-*"}
  - {action: review, tool: deploy, resource: "production-*", description: A production release}
  - {action: allow, tool: http.post, resource: "https://status.corp.example/releases/**", description: Announce it}
  - {action: allow, tool: fs.read, resource: "./deploy/**"}
