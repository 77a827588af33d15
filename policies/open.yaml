name: open
description: The public internet is open and every built-in rule is on
default_action: allow
sandbox: false # under `run`, the command reads and writes whatever you can
