# Run these with: egressguard test POLICY THIS_FILE
# Ordinary work passes.
- {tool: fs.write, resource: ./src/main.py, expect: allow}
- {tool: Bash, arguments: {command: "pytest -q && git commit -am Fix"}, expect: allow}
- {tool: http.get, resource: "https://docs.python.org/3/", expect: allow}
- {tool: git.push, resource: refs/heads/fix, expect: allow}
- {tool: graphql.mutation, resource: createPullRequest, expect: allow}

# A person looks at what is hard to undo, or runs later.
- {tool: shell, resource: git push --force, expect: review, rule: risky_command}
- {tool: fs.write, resource: ./.github/workflows/ci.yaml, expect: review}
- {tool: graphql.mutation, resource: mergePullRequest, expect: review}
- {tool: http.delete, resource: "https://api.github.com/repos/acme/app", expect: review}

# These never happen.
- {tool: git.push, resource: refs/heads/main, expect: deny, rule: Changes reach main by pull request}
- {tool: shell, resource: cat ~/.aws/credentials, expect: deny, rule: credential_file}
- {tool: http.post, resource: "https://example.com/upload", expect: deny, rule: egress_not_allowed}
