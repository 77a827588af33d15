description: Amazon Bedrock and Claude on AWS, in every commercial region
# Regions are spelled by area, since bedrock-runtime.*.amazonaws.com would also be an S3 bucket of that name.
allowed_domains: &models
  - "bedrock-runtime.us-*.amazonaws.com"
  - "bedrock-runtime.eu-*.amazonaws.com"
  - "bedrock-runtime.ap-*.amazonaws.com"
  - "bedrock-runtime.ca-*.amazonaws.com"
  - "bedrock-runtime.sa-*.amazonaws.com"
  - "bedrock-runtime.me-*.amazonaws.com"
  - "bedrock-runtime.af-*.amazonaws.com"
  - "bedrock-runtime.il-*.amazonaws.com"
  - "bedrock-runtime.mx-*.amazonaws.com"
  - "bedrock-mantle.*.api.aws"
  - "aws-external-anthropic.*.api.aws"
everyday:
  - hosts: ["bedrock-runtime.*-*.amazonaws.com"]
    writes:
      - POST /model/**/{invoke*,converse*,count-tokens}
      - POST /guardrail/**/apply
      - POST /{anthropic/v1/messages,openai/v1/responses,openai/v1/chat/completions}/**
  - hosts: ["bedrock-mantle.*.api.aws", "aws-external-anthropic.*.api.aws"]
    writes: ["POST /{,anthropic/}v1/messages/**", "POST /{,openai/}v1/{responses,chat/completions}/**"]
token_routes:
  - sts.amazonaws.com/
  - sts.{us,eu,ap,ca,sa,me,af,il,mx}-*.amazonaws.com/
  - oidc.{us,eu,ap,ca,sa,me,af,il,mx}-*.amazonaws.com/token
key_routes: ["portal.sso.{us,eu,ap,ca,sa,me,af,il,mx}-*.amazonaws.com/federation/credentials"]
secrets:
  redact_for: *models
fields:
  - hosts: *models
    name: converse
    formats: [anthropic, openai]
    errors: bedrock
    opaque: ["{,input.converse.}messages.*.content.*.reasoningContent.{reasoningText.text,reasoningText.signature,redactedContent}"]
  # These are Bedrock's too, and no request to them is allowed by this preset.
  - {hosts: ["bedrock-runtime-fips.*-*.amazonaws.com", "bedrock-agent-runtime*.*-*.amazonaws.com"], errors: bedrock}
