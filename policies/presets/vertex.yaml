description: Gemini and Claude on Google Cloud, and Google's sign-in
allowed_domains:
  - aiplatform.googleapis.com
  - "*-aiplatform.googleapis.com"
  - "aiplatform.*.rep.googleapis.com"
  - claude.googleapis.com
  - oauth2.googleapis.com
  - sts.googleapis.com
everyday:
  - hosts: &vertex [aiplatform.googleapis.com, "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"]
    writes: ["POST /**:{*enerateContent,*awPredict,countTokens,computeTokens,embedContent,predict}", POST /**/chat/completions]
  - hosts: &claude [claude.googleapis.com]
    writes: [POST /*/projects/*/locations/*/workspaces/*/invoke/v1/messages/**]
token_routes: [sts.googleapis.com/v1/token]
key_routes: ["iamcredentials.googleapis.com/v1/projects/*/serviceAccounts/*:generateAccessToken"]
secrets:
  redact_for: [aiplatform.googleapis.com, "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com", claude.googleapis.com]
fields:
  - {hosts: *vertex, formats: [gemini, anthropic], errors: google}
  - {hosts: *claude, formats: [anthropic], errors: anthropic}
