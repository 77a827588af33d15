# Run these with: egressguard test POLICY THIS_FILE
- {tool: deploy, resource: staging-web, expect: allow}
- {tool: deploy, resource: production-web, expect: review, rule: A production release}
- {tool: deploy, resource: billing, expect: deny}
- {tool: http.post, resource: "https://status.corp.example/releases/42", expect: allow}
- {tool: shell, resource: ls, expect: deny}
