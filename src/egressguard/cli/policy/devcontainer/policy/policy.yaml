# Edit this file outside the container. The proxy reloads it when it changes.
name: devcontainer
extends: [base.yaml]
models: {root: /workspace, home: /home/node}
agents:
  coder: {description: The agent in the dev container}
identity: {require: true} # or a stopped agent could go on without its token
credentials:
  - {placeholder_env: ANTHROPIC_API_KEY, from_env: ANTHROPIC_API_KEY, to: [api.anthropic.com]}
# Add the hosts that your project needs, such as its package index.
allowed_domains: []
