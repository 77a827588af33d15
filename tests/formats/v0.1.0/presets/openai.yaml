description: OpenAI's API with its regional hosts, the ChatGPT backend and their sign-in
allowed_domains: [api.openai.com, "*.api.openai.com", chatgpt.com, auth.openai.com]
rules:
  - {action: review, tool: http.post, resource: "https://api.openai.com/v1/**/files/**", description: Upload a file}
  - {action: review, tool: http.post, resource: "https://api.openai.com/v1/uploads/**", description: Upload a file}
  - {action: review, tool: http.post, resource: "https://api.openai.com/v1/skills/**", description: Upload a skill}
  - {action: review, tool: http.post, resource: "https://api.openai.com/v1/audio/transcriptions", description: Upload audio}
  - {action: review, tool: http.post, resource: "https://api.openai.com/v1/audio/translations", description: Upload audio}
  - {action: review, tool: http.post, resource: "https://api.openai.com/v1/audio/voice*/**", description: Upload audio}
  - {action: review, tool: http.post, resource: "https://api.openai.com/v1/images/edits", description: Upload an image}
  - {action: review, tool: http.post, resource: "https://api.openai.com/v1/images/variations", description: Upload an image}
  - {action: review, tool: http.post, resource: "https://api.openai.com/v1/videos/**", description: Upload a video}
  - {action: review, tool: http.post, resource: "https://api.openai.com/v1/content_provenance_checks", description: Upload a file}
  - {action: review, tool: http.post, resource: "https://*.api.openai.com/v1/**/files/**", description: Upload a file}
  - {action: review, tool: http.post, resource: "https://*.api.openai.com/v1/uploads/**", description: Upload a file}
  - {action: review, tool: http.post, resource: "https://*.api.openai.com/v1/skills/**", description: Upload a skill}
  - {action: review, tool: http.post, resource: "https://*.api.openai.com/v1/audio/transcriptions", description: Upload audio}
  - {action: review, tool: http.post, resource: "https://*.api.openai.com/v1/audio/translations", description: Upload audio}
  - {action: review, tool: http.post, resource: "https://*.api.openai.com/v1/audio/voice*/**", description: Upload audio}
  - {action: review, tool: http.post, resource: "https://*.api.openai.com/v1/images/edits", description: Upload an image}
  - {action: review, tool: http.post, resource: "https://*.api.openai.com/v1/images/variations", description: Upload an image}
  - {action: review, tool: http.post, resource: "https://*.api.openai.com/v1/videos/**", description: Upload a video}
  - {action: review, tool: http.post, resource: "https://*.api.openai.com/v1/content_provenance_checks", description: Upload a file}
  - {action: review, tool: http.post, resource: "https://chatgpt.com/backend-api/files/**", description: Upload a file}
  - {action: review, tool: http.post, resource: "https://chatgpt.com/backend-api/transcribe", description: Upload audio}
secrets:
  redact_for: &models [api.openai.com, "*.api.openai.com", chatgpt.com]
  allow:
    - {kind: jwt, to: [auth.openai.com]}
fields:
  - {hosts: *models, formats: [openai]}
