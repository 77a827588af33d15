description: Vertex AI's inference routes, for Gemini and Claude, and Google's sign-in
allowed_domains: ["aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com", oauth2.googleapis.com, sts.googleapis.com]
rules:
  # The rest of this API starts jobs and writes data, so it stays refused.
  - {action: allow, tool: http.post, resource: "https://aiplatform.googleapis.com/**:*enerateContent"}
  - {action: allow, tool: http.post, resource: "https://aiplatform.googleapis.com/**:*awPredict"}
  - {action: allow, tool: http.post, resource: "https://aiplatform.googleapis.com/**:countTokens"}
  - {action: allow, tool: http.post, resource: "https://aiplatform.googleapis.com/**:embedContent"}
  - {action: allow, tool: http.post, resource: "https://aiplatform.googleapis.com/**:predict"}
  - {action: allow, tool: http.post, resource: "https://aiplatform.googleapis.com/**/chat/completions"}
  - {action: allow, tool: http.get, resource: "https://aiplatform.googleapis.com"}
  - {action: allow, tool: http.post, resource: "https://*-aiplatform.googleapis.com/**:*enerateContent"}
  - {action: allow, tool: http.post, resource: "https://*-aiplatform.googleapis.com/**:*awPredict"}
  - {action: allow, tool: http.post, resource: "https://*-aiplatform.googleapis.com/**:countTokens"}
  - {action: allow, tool: http.post, resource: "https://*-aiplatform.googleapis.com/**:embedContent"}
  - {action: allow, tool: http.post, resource: "https://*-aiplatform.googleapis.com/**:predict"}
  - {action: allow, tool: http.post, resource: "https://*-aiplatform.googleapis.com/**/chat/completions"}
  - {action: allow, tool: http.get, resource: "https://*-aiplatform.googleapis.com"}
  - {action: allow, tool: http.post, resource: "https://aiplatform.*.rep.googleapis.com/**:*enerateContent"}
  - {action: allow, tool: http.post, resource: "https://aiplatform.*.rep.googleapis.com/**:*awPredict"}
  - {action: allow, tool: http.post, resource: "https://aiplatform.*.rep.googleapis.com/**:countTokens"}
  - {action: allow, tool: http.post, resource: "https://aiplatform.*.rep.googleapis.com/**:embedContent"}
  - {action: allow, tool: http.post, resource: "https://aiplatform.*.rep.googleapis.com/**:predict"}
  - {action: allow, tool: http.post, resource: "https://aiplatform.*.rep.googleapis.com/**/chat/completions"}
  - {action: allow, tool: http.get, resource: "https://aiplatform.*.rep.googleapis.com"}
secrets:
  redact_for: &models ["aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"]
fields:
  - {hosts: *models, formats: [gemini, anthropic]}
