description: Anthropic's API and its sign-in
allowed_domains: [api.anthropic.com, claude.ai, claude.com, platform.claude.com]
rules:
  - {action: review, tool: http.post, resource: "https://api.anthropic.com/v1/files/**", description: Upload a file}
  - {action: review, tool: http.post, resource: "https://api.anthropic.com/v1/skills/**", description: Upload a skill}
  - {action: review, tool: http.post, resource: "https://api.anthropic.com/v1/organizations/plugin*/**", description: Upload a plugin}
  - {action: review, tool: http.post, resource: "https://claude.ai/**/upload*", description: Upload a file}
secrets:
  redact_for: [api.anthropic.com]
fields:
  - {hosts: [api.anthropic.com], formats: [anthropic]}
