description: Anthropic's API and its sign-in
allowed_domains: [api.anthropic.com, claude.ai, claude.com, platform.claude.com]
everyday:
  - hosts: [api.anthropic.com]
    writes:
      - POST /v1/{messages,complete,oauth}/**
      - POST /api/oauth/claude_cli/**
      - POST /api/{event_logging/**,eval/**,claude_code/metrics} # Claude Code's usage reports and feature flags
  - hosts: [claude.ai, claude.com, platform.claude.com]
    writes: [POST /v1/oauth/**]
token_routes:
  - "{api.anthropic.com,platform.claude.com,console.anthropic.com,claude.ai}/v1/oauth/token"
  - platform.claude.com/v1/oauth/token/revoke
key_routes: [api.anthropic.com/api/oauth/claude_cli/create_api_key]
secrets:
  redact_for: &models [api.anthropic.com]
fields:
  - hosts: *models
    name: anthropic
    errors: anthropic
    opaque:
      - "{,requests.*.params.}messages.*.content.*.{signature,thinking,data,encrypted_content,citations.*.encrypted_index}"
      - "{,requests.*.params.}messages.*.content.*.content.{*.encrypted_content,encrypted_content,encrypted_stdout}"
      - "{,requests.*.params.}fallback_credit_token{,.token}"
    credentials: ["{,requests.*.params.}{mcp_servers,resources}.*.authorization_token"]
