description: xAI's API
allowed_domains: &models [api.x.ai, "*.api.x.ai"]
everyday:
  - hosts: *models
    writes: ["POST /v1/{chat/completions,completions,responses/**,messages/**,embeddings,tokenize-text,images/generations,images/edits}"]
secrets:
  redact_for: *models
fields:
  - {hosts: *models, formats: [openai, anthropic]}
