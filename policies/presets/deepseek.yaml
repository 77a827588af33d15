description: DeepSeek's API
allowed_domains: &models [api.deepseek.com]
everyday:
  - hosts: *models
    writes: ["POST /{,v1/,beta/,anthropic/v1/}{chat/completions,completions,responses/**,messages/**}"]
secrets:
  redact_for: *models
fields:
  - {hosts: *models, formats: [openai, anthropic]}
