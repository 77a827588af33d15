# Run these with: egressguard test POLICY THIS_FILE
- {tool: fs.read, resource: ./README.md, expect: allow}
- {tool: http.get, resource: "https://api.github.com/repos/acme/app", expect: allow}
- {tool: graphql.query, resource: repository, expect: allow}
- {tool: graphql.mutation, resource: addComment, expect: deny}
- {tool: http.post, resource: "https://api.github.com/repos/acme/app/issues", expect: deny}
- {tool: shell, resource: ls, expect: deny, rule: tool_denied}
