description: OpenAI's API with its regional hosts, the ChatGPT backend and their sign-in
allowed_domains: [api.openai.com, "*.api.openai.com", chatgpt.com, auth.openai.com]
everyday:
  - hosts: [api.openai.com, "*.api.openai.com"]
    writes:
      - POST /v1/{responses,chat/completions,conversations,realtime}/**
      - POST /v1/{completions,embeddings,moderations,alpha/search,memories/trace_summarize}
      - POST /v1/{audio/speech,audio/transcriptions,audio/translations,images/generations,images/edits,images/variations}
  - hosts: [chatgpt.com]
    writes:
      - POST /backend-api/codex/{responses/**,alpha/search,memories/trace_summarize,images/generations,images/edits}
      # Codex's usage reports, its feature flags, and the listing and calling of its apps
      - POST /backend-api/{codex/analytics-events/**,wham/usage/**,wham/statsig/**,wham/apps,ps/mcp}
  - hosts: [auth.openai.com]
    writes: [POST /oauth/**, POST /api/accounts/**]
token_routes: ["auth.openai.com/oauth/{token,revoke}", mtls.auth.openai.com/oauth/token]
key_routes: ["api.openai.com/v1/realtime/{client_secrets,sessions}"]
secrets:
  redact_for: &models [api.openai.com, "*.api.openai.com", chatgpt.com]
  allow:
    - {kind: jwt, to: [auth.openai.com]}
fields:
  - hosts: *models
    name: openai
    opaque:
      - "{,response.}{input.*,input.*.content.*,items.*}.encrypted_content"
      - "{,response.}encrypted_edit_state"
    credentials:
      - "{,session.,response.,input.*.}tools.*.{authorization,headers.*}"
      - "{,session.,response.,input.*.}tools.*.{container,environment}.network_policy.domain_secrets.*.value"
