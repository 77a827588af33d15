"""Every inspector, as a function that makes one for an exchange that it wants. The first is nearest to the origin."""

from egressguard.conversation import mcp, models, timeline
from egressguard.gate.inspectors import apis, credentials, git, github, grpc

INSPECTORS = (
    credentials.inspect,
    timeline.inspect,
    git.inspect,
    grpc.inspect,
    apis.inspect,
    github.inspect,
    mcp.inspect,
    models.inspect,
)
