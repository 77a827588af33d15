# ANTHROPIC_API_KEY=... PROJECT=/path/to/project docker compose -f docker/compose.yaml run --rm agent
name: egressguard

x-egressguard: &egressguard
  build: {context: .., dockerfile: docker/Dockerfile}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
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
      # The policy lends it. The agent gets a placeholder.
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:?export it, or put it in docker/.env}
      # Unset unless you bring your own CAs: see certs/README.md.
      EGRESSGUARD_CA_CERT:
      EGRESSGUARD_CA_KEY:
      EGRESSGUARD_UPSTREAM_CA:
    ports: ["127.0.0.1:${CONSOLE_PORT:-8081}:8081"]
    volumes:
      - ./policy:/etc/egressguard/policy:ro  # the folder, since a file replaced by an editor would never be seen
      - ../policies:/etc/policies:ro
      - ../certs:/etc/egressguard/certs:ro
      - state:/var/lib/egressguard
      - relay:/relay
    stop_grace_period: 35s
    restart: unless-stopped

  # The agent's whole network: a loopback with one port, which leads to the proxy's socket.
  # An internal network would not do, since some engines give the host an address on it, or forward its DNS queries.
  relay:
    <<: *egressguard
    entrypoint: [socat, "TCP-LISTEN:3128,bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=512", "UNIX-CONNECT:/relay/proxy"]
    healthcheck: {disable: true}
    network_mode: none
    volumes:
      - relay:/relay:ro
    depends_on:
      proxy: {condition: service_healthy}

  # Runs before each agent. It hands over the certificates, the placeholders and a new session's token.
  trust:
    <<: *egressguard
    entrypoint:
      - sh
      - -ec
      - |
        install -m 600 /dev/null /trust/env.new
        egressguard env --agent "${AGENT_ROLE:-coder}" --ttl 7d --proxy 127.0.0.1:3128 --trust-dir /trust > /trust/env.new
        mv /trust/env.new /trust/env.sh
    healthcheck: {disable: true}
    network_mode: none
    volumes:
      - state:/var/lib/egressguard:ro
      - trust:/trust
    depends_on:
      proxy: {condition: service_healthy}

  agent:
    image: ${AGENT_IMAGE:-egressguard-agent}
    build: {context: ., dockerfile: agent.Dockerfile}
    entrypoint: [sh, /start-agent.sh]
    command: [bash]
    # Only for the entry point, which gives all this up before it starts the command.
    user: root
    cap_drop: [ALL]
    cap_add: [SETUID, SETGID, SETPCAP]
    security_opt: ["no-new-privileges:true"]
    network_mode: service:relay
    volumes:
      - ${PROJECT:-workspace}:/workspace
      - ./start-agent.sh:/start-agent.sh:ro
      - trust:/trust:ro
    depends_on:
      relay: {condition: service_started}
      trust: {condition: service_completed_successfully}

volumes:
  state: {}
  relay: {}
  trust: {}
  workspace: {}
