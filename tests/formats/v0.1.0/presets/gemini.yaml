description: Google's Gemini API, Code Assist and their sign-in
allowed_domains: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com, oauth2.googleapis.com]
shared_domains: [www.googleapis.com]
rules:
  - {action: allow, tool: http.get, resource: "https://www.googleapis.com/oauth2/*/userinfo", description: Who is signed in}
  - {action: review, tool: http, resource: "https://generativelanguage.googleapis.com/upload/**", description: Upload a file}
  - {action: review, tool: http.post, resource: "https://generativelanguage.googleapis.com/**/files", description: Upload a file}
secrets:
  redact_for: &models [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com]
  allow:
    - {kind: jwt, to: [oauth2.googleapis.com]}
fields:
  - {hosts: *models, formats: [gemini]}
