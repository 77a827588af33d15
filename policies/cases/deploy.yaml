# Run these with: egressguard test POLICY THIS_FILE
- {tool: shell, resource: docker build -t app ., expect: allow}
- {tool: shell, resource: kubectl apply -f deploy/app.yaml -n staging, expect: allow}
- {tool: shell, resource: kubectl apply -f deploy/app.yaml -n prod, expect: review}
- {tool: shell, resource: kubectl get pods, expect: deny}
- {tool: fs.read, resource: ./src/main.py, expect: deny}
