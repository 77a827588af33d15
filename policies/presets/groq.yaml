description: Groq's API
allowed_domains: &models [api.groq.com]
everyday:
  - hosts: *models
    writes: ["POST /openai/v1/{chat/completions,responses/**,embeddings,audio/speech}"]
secrets:
  redact_for: *models
fields:
  - {hosts: *models, formats: [openai]}
