# Run these with: egressguard test POLICY THIS_FILE
- {tool: fs.write, resource: ./sandbox/draft.txt, expect: allow}
- {tool: fs.read, resource: ./sandbox/../README.md, expect: deny}
- {tool: shell, resource: ls, expect: deny, rule: tool_denied}
- {tool: http.get, resource: "https://example.com/", expect: deny, rule: egress_blocked_domain}
