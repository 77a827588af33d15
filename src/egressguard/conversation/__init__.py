"""Models' conversations and MCP on the wire: the tool calls in replies, and the tool results in requests."""
