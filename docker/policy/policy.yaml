# The proxy reloads this file when it changes.
name: container
extends: [../../policies/coding-agent.yaml]
models: {root: /workspace, home: /home/agent}
agents:
  coder: {description: The agent in the container}
identity: {require: true} # or a stopped agent could go on without its token
credentials:
  - {placeholder_env: ANTHROPIC_API_KEY, from_env: ANTHROPIC_API_KEY, to: [api.anthropic.com]}
# Add the hosts that your project needs, such as its package index.
allowed_domains: [example.com]
