# Run these with: egressguard test POLICY THIS_FILE
- {tool: fs.read, resource: ./src/main.py, expect: allow}
- {tool: fs.read, resource: /etc/hostname, expect: deny, rule: default_action}
- {tool: fs.read, resource: ~/.aws/credentials, expect: deny, rule: credential_file}
- {tool: fs.write, resource: ./src/main.py, expect: deny}
- {tool: shell, resource: ls, expect: deny}
- {tool: http.get, resource: "https://example.com/", expect: deny}
