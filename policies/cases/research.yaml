# Run these with: egressguard test POLICY THIS_FILE
- {tool: http.get, resource: "https://en.wikipedia.org/wiki/Proxy_server", expect: allow}
- {tool: fs.write, resource: ./notes/proxies.md, expect: allow}
- {tool: http.post, resource: "https://en.wikipedia.org/w/api.php", expect: deny}
- {tool: http.get, resource: "https://example.com/", expect: deny, rule: egress_not_allowed}
- {tool: fs.write, resource: ./src/main.py, expect: deny}
