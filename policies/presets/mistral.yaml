description: Mistral's API
allowed_domains: &models [api.mistral.ai, codestral.mistral.ai]
everyday:
  - hosts: *models
    writes: ["POST /v1/{chat/completions,fim/completions,embeddings,moderations,chat/moderations,classifications,chat/classifications,ocr}"]
secrets:
  redact_for: *models
fields:
  - {hosts: *models, formats: [openai]}
