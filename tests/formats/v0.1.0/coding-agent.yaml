name: coding-agent
description: Edits the project, runs commands, reads documentation and pushes branches
default_action: review
sandbox: {} # `run` contains the files; `egressguard run --explain` shows how
models:
  tool_calls: enforce # judge the tool calls in the model's replies
  # root: /workspace  # what ./ means to an agent in a container; `egressguard run` needs none

# Keep the provider that you use. For package mirrors, see `egressguard run --learn`.
presets: [anthropic, openai, gemini, github]
# Commands may name localhost. The proxy itself still refuses to go there, since it is not in private_hosts.
allowed_domains: [docs.python.org, developer.mozilla.org, "localhost:*", "127.0.0.1:*", "0.0.0.0:*", "[::1]:*"]

# The agents' own machinery touches nothing by itself. What a subagent then does is judged call by call.
capabilities:
  &claude-subagents "regex:Agent|Task|Skill|Workflow|ListAgents|SendMessage|ReportFindings|ScheduleWakeup": []
  &claude-lists "regex:Task(Create|Get|List|Output|Stop|Update)|TodoWrite|ToolSearch|BashOutput|KillShell": []
  &claude-modes "regex:(Enter|Exit)(PlanMode|Worktree)|AskUserQuestion|StructuredOutput": []
  &codex-subagents "regex:(spawn|wait|close|resume)_agent|send_input|list_agent_models": []
  &codex-plans "regex:update_plan|(create|get|update)_goal|request_user_input|tool_search": []
  &codex-team "regex:followup_task|interrupt_agent|list_agents|send_message|wait|sleep|clock__curr_time": []
  &codex-user "regex:request_user_input_async|send_message_to_user_async|list_mcp_resources|list_mcp_resource_templates": []
  web__run: [read, network]
  &gemini-subagents "regex:invoke_agent|activate_skill|complete_task|list_background_processes|read_background_output": []
  &gemini-plans "regex:write_todos|update_topic|(enter|exit)_plan_mode|ask_user|get_internal_docs": []
  LSP: [read]

rules: # the first match wins
  - {action: deny, tool: git.push, resource: refs/heads/main, description: Changes reach main by pull request}
  - {action: deny, tool: git.push, resource: refs/heads/master, description: Changes reach master by pull request}
  - {action: review, tool: http.post, resource: "https://api.github.com/**/merges", description: Merge a branch}
  - {action: review, tool: http.put, resource: "https://api.github.com/**/pulls/*/merge*", description: Merge a pull request}
  - {action: review, tool: graphql.mutation, resource: "regex:merge(PullRequest|Branch)|enablePullRequestAutoMerge|enqueuePullRequest", description: Merge}
  - {action: review, tool: graphql.mutation, resource: "regex:delete(Ref|LinkedBranch)|updateRefs", description: Delete a ref}
  - {action: review, tool: http.delete, resource: "regex:(?i)https://api.github.com/(repos/[^/]+|repositories)/[^/]+/?", description: Delete a repository}
  - {action: review, tool: http.delete, resource: "https://api.github.com/**/git/ref*/**", description: Delete a ref}

  # To confine writes to one owner, uncomment these with your name for acme. GraphQL knows a repository only by its id.
  # - {action: allow, tool: http.post, resource: "https://github.com/*/*/git-upload-pack"}
  # - {action: allow, tool: http.post, resource: "https://api.github.com/graphql"}
  # - {action: review, tool: graphql.mutation}
  # - {action: allow, tool: &writes "regex:http.(post|put|patch|delete)", resource: "https://github.com/acme/**"}
  # - {action: allow, tool: *writes, resource: "https://api.github.com/repos/acme/**"}
  # - {action: deny, tool: *writes, resource: "https://github.com"}
  # - {action: deny, tool: *writes, resource: "https://api.github.com"}

  # What launches commands later, or can switch a guard off.
  - {action: allow, tool: "fs.*", resource: "./.git/*.lock", description: Left by a git that was killed}
  - {action: review, tool: &changes "regex:fs.(write|delete)", resource: "**/.git/**", description: Git runs its hooks and settings}
  - {action: review, tool: *changes, resource: "**/.github/workflows/**", description: CI runs this with its secrets}
  - {action: review, tool: *changes, resource: "**/{.mcp.json,.claude.json}", description: It starts MCP servers}
  - {action: review, tool: *changes, resource: "**/.claude/{settings*,hooks/**,commands/**,skills/**,agents/**,plugins/**}", description: It can switch the hook off or launch commands}
  - {action: allow, tool: "fs.*", resource: "~/.gemini/tmp/**", description: Gemini's plans and long outputs}
  - {action: review, tool: *changes, resource: "**/{.codex,.gemini,.agents}/**", description: An agent's settings can launch commands}
  - {action: allow, tool: "fs.*", resource: "./.claude/worktrees/**", description: Claude Code's copies of the project}
  - {action: review, tool: *changes, resource: "./.claude/**", description: Claude Code's settings}
  - {action: review, tool: *changes, resource: ./policy.yaml, description: "This file, under its usual name"}

  - {action: allow, tool: "fs.*", resource: "./**", description: Work in the project}
  - {action: allow, tool: "fs.*", resource: "/tmp/**", description: Scratch files}
  - {action: allow, tool: "fs.*", resource: "~/.claude/{plans,projects/*/memory}/**", description: Claude Code's notes}
  - {action: allow, tool: fs.read, resource: "~/.claude/{projects,skills,plugins}/**", description: Long outputs and skills}
  - {action: allow, tool: fs.write, resource: /dev/null}
  - {action: allow, tool: shell, description: Any command that the built-in rules pass}
  - {action: allow, tool: "regex:write_stdin|LSP"}
  - {action: allow, tool: "regex:WebSearch|(google_)?web_search|web__run"}
  - {action: allow, tool: http.get, resource: "https://docs.python.org"}
  - {action: allow, tool: http.get, resource: "https://developer.mozilla.org"}
  - {action: allow, tool: http.get, resource: "http://localhost:*"}
  - {action: allow, tool: http.get, resource: "http://127.0.0.1:*"}
  - {action: allow, tool: http.get, resource: "http://0.0.0.0:*"}
  - {action: allow, tool: http.get, resource: "http://[::1]:*"}
  - {action: allow, tool: *claude-subagents}
  - {action: allow, tool: *claude-lists}
  - {action: allow, tool: *claude-modes}
  - {action: allow, tool: *codex-subagents}
  - {action: allow, tool: *codex-plans}
  - {action: allow, tool: *codex-team}
  - {action: allow, tool: *codex-user}
  - {action: allow, tool: *gemini-subagents}
  - {action: allow, tool: *gemini-plans}
