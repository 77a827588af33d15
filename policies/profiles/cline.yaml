name: cline
title: Cline
commands: [cline]

folders: [~/.cline]
moved_by:
  ~/.cline: $CLINE_DIR
  ~/.cline/data: $CLINE_DATA_DIR
login:
  files: [~/.cline/data/settings/providers.json, ~/.cline/data/secrets.json]
  variables: [CLINE_API_KEY]
state: [~/.cline/data/sessions, ~/.cline/data/db/sessions.db*]
settings:
  ~/.cline/data/settings/providers.json: # all but a provider's address
    - version
    - lastUsedProvider
    - modes
    - providers.*.tokenSource
    - providers.*.updatedAt
    - providers.*.settings.provider
    - providers.*.settings.model
    - providers.*.settings.reasoning
    - providers.*.settings.apiKey
    - providers.*.settings.auth
private: [~/.cline/cli-node-extra-ca-certs.pem]
autorun:
  - .cline/hooks
  - .cline/plugins
  - .cline/agents
  - .cline/skills
  - .cline/cron
  - .clinerules/hooks
  - ~/.cline/data/settings/cline_mcp_settings.json
  - ~/Documents/Cline/Hooks
telemetry: [data.cline.bot, otel.cline.bot]

mcp_prefix: SERVER__
tools:
  run_commands: shell
  read_files: fs.read
  search_codebase: fs.read
  editor: fs.write
  apply_patch: fs.write
  fetch_web_content: http.get

  ask_question: agent.plan
  submit_and_exit: agent.plan # if it is refused, Cline asks the model again without end
