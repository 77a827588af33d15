name: mini-swe-agent
commands: [mini, mini-swe-agent, mini-extra]
packages: [minisweagent]

folders: [~/.config/mini-swe-agent]
moved_by:
  ~/.config: $XDG_CONFIG_HOME
  ~/.config/mini-swe-agent: $MSWEA_GLOBAL_CONFIG_DIR
login:
  files: [~/.config/mini-swe-agent/.env]
state: [~/.config/mini-swe-agent/*.traj.json, ~/.config/mini-swe-agent/*history.txt]
settings_commands: [config]
autorun: [~/.config/mini-swe-agent/.env] # it can set any variable

tools:
  bash: shell
