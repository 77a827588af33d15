# From the repository's root: docker build -f docker/Dockerfile -t egressguard .
FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
COPY policies /source/policies
RUN python -m venv --without-pip /opt/egressguard \
    && pip --python /opt/egressguard/bin/python install --no-cache-dir "/source[aws,otel]"

FROM python:3.13-slim
# socat joins the proxy to an agent that has no network.
RUN apt-get update && apt-get install --yes --no-install-recommends socat && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/egressguard /opt/egressguard
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin egressguard \
    && install -d -o 10001 -g 10001 /var/lib/egressguard /trust /relay
ENV PATH=/opt/egressguard/bin:$PATH \
    EGRESSGUARD_STATE_DIR=/var/lib/egressguard \
    EGRESSGUARD_LISTEN=0.0.0.0:8080
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --interval=5s --timeout=3s --start-period=20s \
    CMD ["python", "-I", "-S", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080, timeout=2); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["egressguard"]
CMD ["serve"]
