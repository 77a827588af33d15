name: coding-agent
description: Edits the project, runs commands, reads documentation and pushes branches
default_action: review # a person decides what no rule below covers
sandbox: # `run` contains the files; `egressguard run --explain` shows how
  may_add: {host_ports: ["*"], publish: ["*"]} # what a file that extends this one may open
models:
  tool_calls: enforce # judge the tool calls in the model's replies
  # root: /workspace  # what ./ means to an agent in a container; `egressguard run` needs none

# Keep the provider that you use.
presets: [anthropic, openai, gemini, github]
package_managers: [pip, uv, npm, pnpm, yarn, go] # `run` asks each where it downloads from
# Writes to GitHub pass for the project's own remotes. List any other repositories of yours:
# accounts: {github: ["acme/*"]}
# Commands may name localhost. The proxy itself still refuses to go there, since it is not in private_hosts.
allowed_domains: [docs.python.org, developer.mozilla.org, "localhost:*", "127.0.0.1:*", "0.0.0.0:*", "[::1]:*"]

# A profile says what an agent's tools mean, so the rules below hold for each of these.
profiles: [claude-code, codex, gemini-cli, opencode, copilot-cli, qwen-code, cline, pi, mini-swe-agent, aider]

# The first match wins. Built-in rules come on top: they refuse credentials and destructive commands, and hold
# a change to whatever runs later, such as a hook.
rules:
  # Changes reach main by pull request, and a person merges and deletes.
  - {action: deny, tool: git.push, resource: refs/heads/main, description: Changes reach main by pull request}
  - {action: deny, tool: git.push, resource: refs/heads/master, description: Changes reach master by pull request}
  - {action: review, tool: http.post, resource: "https://api.github.com/**/merges", description: Merge a branch}
  - {action: review, tool: http.put, resource: "https://api.github.com/**/pulls/*/merge*", description: Merge a pull request}
  - {action: review, tool: graphql.mutation, resource: "regex:merge(PullRequest|Branch)|enablePullRequestAutoMerge|enqueuePullRequest", description: Merge}
  - {action: review, tool: graphql.mutation, resource: "regex:delete(Ref|LinkedBranch)|updateRefs", description: Delete a ref}
  - {action: review, tool: http.delete, resource: "regex:(?i)https://api.github.com/(repos/[^/]+|repositories)/[^/]+/?", description: Delete a repository}
  - {action: review, tool: http.delete, resource: "https://api.github.com/**/git/ref*/**", description: Delete a ref}

  # Files: change the project, and read anywhere.
  - {action: allow, tool: "fs.*", resource: "./.git/*.lock", description: Left by a git that was killed}
  - {action: review, tool: &changes "regex:fs.(write|delete)", resource: "**/.git/**", description: Git runs its hooks and settings}
  - {action: review, tool: *changes, resource: "**/.github/workflows/**", description: CI runs this with its secrets}
  - {action: review, tool: *changes, resource: ./policy.yaml, description: "This file, under its usual name"}
  - {action: allow, tool: "fs.*", resource: "./.claude/worktrees/**", description: Claude Code's copies of the project}
  - {action: review, tool: *changes, resource: "./{.claude,.codex,.gemini,.qwen,.cline,.pi}/**", description: An agent's settings}
  - {action: allow, tool: "fs.*", resource: "./**", description: Work in the project}
  - {action: allow, tool: "fs.*", resource: "/tmp/**", description: Scratch files}
  - {action: allow, tool: "fs.*", resource: $AGENT_NOTES, description: The agent's plans and memory}
  - {action: allow, tool: fs.write, resource: /dev/null}
  - {action: allow, tool: fs.read}

  # Commands, and the agent's own machinery. What a subagent does is judged call by call.
  - {action: allow, tool: shell, description: Any command that the built-in rules pass}
  - {action: allow, tool: shell.input}
  - {action: allow, tool: "agent.*"}

  # The web: search, documentation and your own servers.
  - {action: allow, tool: web.search}
  - {action: allow, tool: http.get, resource: "https://docs.python.org"}
  - {action: allow, tool: http.get, resource: "https://developer.mozilla.org"}
  - {action: allow, tool: http.get, resource: "http://localhost:*"}
  - {action: allow, tool: http.get, resource: "http://127.0.0.1:*"}
  - {action: allow, tool: http.get, resource: "http://0.0.0.0:*"}
  - {action: allow, tool: http.get, resource: "http://[::1]:*"}
