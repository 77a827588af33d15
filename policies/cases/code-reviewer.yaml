# Run these with: egressguard test POLICY THIS_FILE
- {tool: fs.read, resource: ./src/main.py, expect: allow}
- {tool: shell, resource: git diff main, expect: allow}
- {tool: shell, resource: git diff --output=notes.txt, expect: deny, rule: tool_denied}
- {tool: shell, resource: git commit -am Fix, expect: deny}
- {tool: fs.write, resource: ./src/main.py, expect: deny, rule: tool_denied}
