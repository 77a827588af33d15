# Claude Code and everyday tools. Add what your project needs.
FROM node:22-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git procps python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*
RUN npm install --global @anthropic-ai/claude-code@2.1.358 && npm cache clean --force
RUN install -d -o node -g node /workspace
# Updates and usage reports would only be refused.
ENV CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
RUN echo ". /trust/env.sh" > /etc/profile.d/egressguard.sh
USER node
