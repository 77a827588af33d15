"""The inspectors of requests that are not conversations."""
