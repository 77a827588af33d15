# No test runs this agent. The profile is here for its login and its folders.
name: goose
title: Goose
commands: [goose]
folders: [~/.config/goose, ~/.local/share/goose, ~/.local/state/goose]
moved_by:
  ~/.config: $XDG_CONFIG_HOME
  ~/.local/share: $XDG_DATA_HOME
  ~/.local/state: $XDG_STATE_HOME
login:
  files: [~/.config/goose/secrets.yaml]
state: [~/.local/share/goose/sessions]
autorun: [~/.config/goose/config.yaml]
