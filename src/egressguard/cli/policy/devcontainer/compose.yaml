x-unprivileged: &unprivileged
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-egressguard: &egressguard
  <<: *unprivileged
  # Build it in egressguard's clone: docker build -f docker/Dockerfile -t egressguard:VERSION .
  image: egressguard:VERSION
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]

services:
  proxy:
    <<: *egressguard
    entrypoint:
      - sh
      - -c
      - socat UNIX-LISTEN:/relay/proxy,fork,unlink-early,backlog=512 TCP:127.0.0.1:8080,nodelay & exec egressguard serve
    environment:
      EGRESSGUARD_POLICY: /etc/egressguard/policy/policy.yaml
      EGRESSGUARD_LISTEN: 127.0.0.1:8080
      EGRESSGUARD_ADMIN: 0.0.0.0:8081
      EGRESSGUARD_ADMIN_URL: http://127.0.0.1:${CONSOLE_PORT:-8081}/
      # The policy lends it. Keep it out of the project's files, which the agent reads.
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:?export it before you start your editor}
    ports: ["127.0.0.1:${CONSOLE_PORT:-8081}:8081"]
    volumes:
      - ./policy:/etc/egressguard/policy:ro
      - state:/var/lib/egressguard
      - relay:/relay
    stop_grace_period: 35s

  # The agent's whole network: a loopback with one port, which leads to the proxy's socket.
  relay:
    <<: *egressguard
    entrypoint: [socat, "TCP-LISTEN:3128,bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=512", "UNIX-CONNECT:/relay/proxy"]
    healthcheck: {disable: true}
    network_mode: none
    volumes:
      - relay:/relay:ro
    depends_on:
      proxy: {condition: service_healthy}

  # Runs at each start. It hands over the certificates, the placeholders and a new session's token.
  trust:
    <<: *egressguard
    entrypoint: [sh, -c, "egressguard env --agent coder --ttl 30d --proxy 127.0.0.1:3128 --trust-dir /trust > /trust/env.sh"]
    healthcheck: {disable: true}
    network_mode: none
    volumes:
      - state:/var/lib/egressguard:ro
      - trust:/trust
    depends_on:
      proxy: {condition: service_healthy}

  agent:
    <<: *unprivileged
    build: .
    command: [sleep, infinity]
    network_mode: service:relay
    volumes:
      - ..:/workspace
      - .:/workspace/.devcontainer:ro  # or the agent could rewrite this file
      - empty:/workspace/.devcontainer/policy:ro  # hides the policy
      - trust:/trust:ro
    depends_on:
      relay: {condition: service_started}
      trust: {condition: service_completed_successfully}

volumes:
  empty: {}
  state: {}
  relay: {}
  trust: {}
