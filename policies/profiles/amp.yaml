# No test runs this agent. The profile is here for its login and its folders.
name: amp
title: Amp
commands: [amp]
folders: [~/.local/share/amp]
moved_by:
  ~/.local/share: $XDG_DATA_HOME
login:
  files: [~/.local/share/amp/secrets.json]
state: [~/.local/share/amp/threads, ~/.local/share/amp/history.jsonl]
