"""Every inspector, as a function that makes one for an exchange that it wants. The first is nearest to the origin."""

from egressguard.conversation import mcp, models, tool_calls
from egressguard.gate.inspectors import apis, credentials, downloads, git, github, grpc, own_keys

INSPECTORS = (
    credentials.inspect,
    own_keys.inspect,
    tool_calls.file_under_open_call,
    git.inspect,
    downloads.inspect,
    grpc.inspect,
    apis.inspect,
    github.inspect,
    mcp.inspect,
    models.inspect,
)
