"""Credentials that the proxy lends: the agent holds a placeholder, and never sees the real value."""
