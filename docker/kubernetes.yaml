# First make the Secret and the two ConfigMaps that docs/containers.md describes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: egressguard-policy
data:
  policy.yaml: |
    name: container
    allowed_domains: [example.com]
    identity:
      require: true
      issuers:
        - url: https://kubernetes.default.svc.cluster.local  # your cluster's, if it differs
          audience: egressguard
          claims: {kubernetes.io.namespace: default}
          session: "{kubernetes.io.pod.name}/{kubernetes.io.pod.uid}"
          user: "{kubernetes.io.namespace}/{kubernetes.io.serviceaccount.name}"
          jwks_file: /etc/egressguard/issuer/jwks.json
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: egressguard
spec:
  replicas: 1  # more need EGRESSGUARD_STORE=redis://... to share limits and approvals
  selector:
    matchLabels: {egressguard: proxy}
  template:
    metadata:
      labels: {egressguard: proxy}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: proxy
          image: egressguard:0.2.0  # built from docker/Dockerfile and pushed where the cluster can pull it
          env:
            - {name: EGRESSGUARD_POLICY, value: /etc/egressguard/policy/policy.yaml}
            - {name: EGRESSGUARD_KEYS_DIR, value: /etc/egressguard/keys}
            - {name: EGRESSGUARD_AUDIT_LOG, value: "-"}
          ports:
            - {name: proxy, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: proxy}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: proxy}
            initialDelaySeconds: 20
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1536Mi}  # request bodies alone may take 512 MiB
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/egressguard/policy, readOnly: true}
            - {name: keys, mountPath: /etc/egressguard/keys, readOnly: true}
            - {name: issuer, mountPath: /etc/egressguard/issuer, readOnly: true}
            - {name: state, mountPath: /var/lib/egressguard}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: policy, configMap: {name: egressguard-policy}}
        - {name: keys, secret: {secretName: egressguard-keys, defaultMode: 288}}  # 0440
        - {name: issuer, configMap: {name: egressguard-issuer}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: egress-proxy
spec:
  selector: {egressguard: proxy}
  ports:
    - {name: proxy, port: 8080, targetPort: proxy}
---
# An agent reaches the proxy and nothing else. That includes DNS, whose queries can carry data out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: egressguard-agents
spec:
  podSelector:
    matchLabels: {egressguard: agent}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {egressguard: proxy}
      ports:
        - {protocol: TCP, port: 8080}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: egressguard-proxy
spec:
  podSelector:
    matchLabels: {egressguard: proxy}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {egressguard: agent}
      ports:
        - {protocol: TCP, port: 8080}
---
# An example. Yours needs the label, the start of the command, the variables and the volumes.
apiVersion: v1
kind: Pod
metadata:
  name: agent
  labels: {egressguard: agent}
spec:
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: agent
      image: python:3.13-slim
      command:
        - sh
        - -ec
        # Kubernetes gives a pod the address of each Service that is older than it, so no DNS is needed.
        - |
          read -r token < /identity/token || [ -n "$token" ]
          url="http://pod:$token@$EGRESS_PROXY_SERVICE_HOST:8080"
          exec env http_proxy="$url" https_proxy="$url" HTTP_PROXY="$url" HTTPS_PROXY="$url" "$@"
        - sh
      args: [sleep, infinity]
      env:
        - {name: no_proxy, value: "localhost,127.0.0.1,::1"}
        - {name: NO_PROXY, value: $(no_proxy)}
        - {name: SSL_CERT_FILE, value: /trust/ca.pem}
        - {name: CURL_CA_BUNDLE, value: /trust/ca.pem}
        - {name: REQUESTS_CA_BUNDLE, value: /trust/ca.pem}
        - {name: PIP_CERT, value: /trust/ca.pem}
        - {name: GIT_SSL_CAINFO, value: /trust/ca.pem}
        - {name: NODE_EXTRA_CA_CERTS, value: /trust/ca.pem}
        - {name: NODE_USE_ENV_PROXY, value: "1"}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: trust, mountPath: /trust, readOnly: true}
        - {name: identity, mountPath: /identity, readOnly: true}
  volumes:
    - name: identity
      projected:
        sources:
          # The audience makes it useless at the cluster's API. It is read once, so it must outlast the agent's task.
          - serviceAccountToken: {path: token, audience: egressguard, expirationSeconds: 86400}
    - {name: trust, configMap: {name: egressguard-trust}}
