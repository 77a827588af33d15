"""`egressguard schema`."""

from egressguard.policy.json_schema import schema_text


def schema() -> None:
    """Print the JSON Schema of a policy file, for an editor or a linter."""
    print(schema_text(), end="")
