name: aider
title: Aider
commands: [aider]
packages: [aider-chat]
notice: >-
  Aider's edits and commands are plain text, so they are not judged. The sandbox and the rules for requests still
  hold.

folders: [~/.aider]
login:
  files: [~/.aider/oauth-keys.env]
  token_routes: [openrouter.ai/api/v1/auth/keys]
state: [~/.aider/analytics.json, ~/.aider/installs.json]
autorun: [.aider.conf.yml, .aider.model.settings.yml]
telemetry: [us.i.posthog.com]
edits_in_text: ["*SEARCH/REPLACE block*", "*file listing*", "`diff -U0`", V4A diff format]
