name: deploy
description: Builds an image and applies manifests, and asks before touching production
default_action: deny
sandbox: {} # `run` contains the files and hides credentials. For a cluster, add show: [~/.kube]
models: {tool_calls: enforce} # judge the tool calls in the model's replies
max_executions: 50

rules:
  # The first match wins, so what needs a person comes before what is allowed.
  - {action: review, tool: shell, resource: "kubectl *prod*", description: A production cluster or namespace}
  - {action: allow, tool: shell, resource: "kubectl apply *"}
  - {action: allow, tool: shell, resource: "kubectl rollout status *"}
  - {action: allow, tool: shell, resource: "docker build *"}
  - {action: allow, tool: shell, resource: "docker push *"}
  - {action: allow, tool: fs.read, resource: "./deploy/**", description: Read the manifests}
