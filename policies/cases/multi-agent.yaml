# Run these with: egressguard test POLICY THIS_FILE
- {tool: http.get, resource: "https://docs.python.org/3/", agent: researcher, expect: allow}
- {tool: http.get, resource: "https://docs.python.org/3/", agent: coder, expect: deny}
- {tool: fs.write, resource: ./src/main.py, agent: coder, expect: allow}
- {tool: fs.write, resource: ./src/main.py, agent: reviewer, expect: deny}
- {tool: shell, resource: git diff main, agent: reviewer, expect: allow}
- {tool: git.push, resource: refs/heads/main, agent: coder, expect: deny}
