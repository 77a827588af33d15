"""Every inspector, as a function that makes one for an exchange that it wants. The first is nearest to the origin."""

from egressguard.gate.inspectors import credentials, git, grpc

INSPECTORS = (credentials.inspect, git.inspect, grpc.inspect)
