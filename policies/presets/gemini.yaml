description: Google's Gemini API, Code Assist and their sign-in
allowed_domains: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com, oauth2.googleapis.com]
shared_domains: [www.googleapis.com]
rules:
  - {action: allow, tool: http.get, resource: "https://www.googleapis.com/oauth2/*/userinfo", description: Who is signed in}
everyday:
  - hosts: [generativelanguage.googleapis.com]
    writes:
      - POST /v1*/*/*:{*enerateContent,countTokens,embedContent,batchEmbedContents,predict}
      - POST /v1*/{openai/chat/completions,openai/embeddings,interactions,cachedContents}
  - hosts: [cloudcode-pa.googleapis.com]
    writes: ["POST /v1internal:*"]
token_routes:
  - oauth2.googleapis.com/{token,revoke,tokeninfo}
  - accounts.google.com/o/oauth2/token
  - www.googleapis.com/oauth2/v4/token
secrets:
  redact_for: &models [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com]
  allow:
    - {kind: jwt, to: [oauth2.googleapis.com]}
fields:
  - hosts: *models
    name: gemini
    errors: google
    opaque:
      - "{,request.,generateContentRequest.}contents.*.parts.*.{thoughtSignature,thought_signature}"
      - setup.sessionResumption.handle
      - messages.*.tool_calls.*.extra_content.google.thought_signature
    credentials: ["{,request.}tools.*.mcpServers.*.streamableHttpTransport.headers.*"]
