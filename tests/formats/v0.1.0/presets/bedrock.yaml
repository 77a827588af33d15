description: Amazon Bedrock's inference routes, in every commercial region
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
secrets:
  redact_for: *models
fields:
  - {hosts: *models, formats: [anthropic, converse, openai]}
