description: OpenRouter's API and its sign-in
allowed_domains: &models [openrouter.ai]
everyday:
  - hosts: *models
    writes: ["POST /api/v1/{chat/completions,completions,responses/**,messages/**,embeddings,auth/keys}"]
token_routes: [openrouter.ai/api/v1/auth/keys]
secrets:
  redact_for: *models
fields:
  - hosts: *models
    formats: [anthropic, openai]
    opaque: ["messages.*.reasoning_details.*.{data,signature,text}"]
