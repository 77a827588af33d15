description: GitHub Copilot's models and its sign-in
allowed_domains: &models [api.githubcopilot.com, "api.*.githubcopilot.com"]
shared_domains: [github.com, api.github.com]
rules:
  - {action: allow, tool: http.post, resource: "https://github.com/login/device/code", description: Sign in}
  - {action: allow, tool: http.post, resource: "https://github.com/login/oauth/access_token", description: Sign in}
  - {action: allow, tool: http.get, resource: "https://api.github.com/copilot_internal/**", description: Copilot's own token}
  - {action: allow, tool: http.get, resource: "https://api.github.com/user", description: Who is signed in}
everyday:
  - hosts: *models
    writes:
      - POST /{,v1/}{chat/completions,responses/**,messages/**,embeddings}
      - POST /models/**
      - POST|DELETE /mcp/readonly
key_routes: [api.github.com/copilot_internal/v2/token]
secrets:
  redact_for: *models
fields:
  - hosts: *models
    formats: [openai, anthropic]
    opaque: ["messages.*.{reasoning_opaque,reasoning_text}"]
