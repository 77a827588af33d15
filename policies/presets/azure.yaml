description: Azure OpenAI and AI Foundry, for any customer's resource, and Microsoft's sign-in
allowed_domains: ["*.openai.azure.com", "*.services.ai.azure.com", "*.cognitiveservices.azure.com", login.microsoftonline.com]
everyday:
  - hosts: &models ["*.openai.azure.com", "*.services.ai.azure.com", "*.cognitiveservices.azure.com"]
    writes:
      - POST /{openai/deployments/*,openai/v1,models}/{chat/completions,completions,embeddings}
      - POST /openai/{deployments/*,v1}/{audio/speech,audio/transcriptions,audio/translations,images/generations,images/edits}
      - POST /{openai,openai/v1,api/projects/*/openai/v1}/responses/**
      - POST /anthropic/v1/messages/**
  - hosts: [login.microsoftonline.com]
    writes: [POST /*/oauth2/**]
token_routes: ["login.microsoftonline.com/*/oauth2/{,v2.0/}token"]
secrets:
  redact_for: *models
fields:
  - {hosts: *models, formats: [openai, anthropic]}
