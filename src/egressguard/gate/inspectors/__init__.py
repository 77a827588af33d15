"""Every inspector, as a function that makes one for an exchange that it wants. The first is nearest to the origin."""

from egressguard.gate.inspectors import apis, credentials, git, grpc, mcp, models, timeline

INSPECTORS = (
    credentials.inspect,
    timeline.inspect,
    git.inspect,
    grpc.inspect,
    apis.inspect,
    mcp.inspect,
    models.inspect,
)
