"""The built-in rules for tool calls."""
