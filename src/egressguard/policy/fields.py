"""The fields of each model format that must reach the provider as they are, as JSON paths. The SDKs list them."""

from typing import NamedTuple


class SpecialFields(NamedTuple):
    opaque: tuple[str, ...] = ()  # signed or encrypted by the provider, which rejects any change
    credentials: tuple[str, ...] = ()  # for the provider to present to another server


def _under(prefixes: str, paths: str) -> tuple[str, ...]:
    """Each path at the top, and below each prefix."""
    return tuple(f"{prefix}{path}" for prefix in ("", *prefixes.split()) for path in paths.split())


_BLOCK = "messages.*.content.*"
FORMAT_FIELDS = {
    "anthropic": SpecialFields(
        _under(
            "requests.*.params.",
            f"""{_BLOCK}.signature {_BLOCK}.thinking {_BLOCK}.data {_BLOCK}.encrypted_content
            {_BLOCK}.content.*.encrypted_content {_BLOCK}.content.encrypted_content {_BLOCK}.content.encrypted_stdout
            {_BLOCK}.citations.*.encrypted_index fallback_credit_token fallback_credit_token.token""",
        ),
        _under("requests.*.params.", "mcp_servers.*.authorization_token resources.*.authorization_token"),
    ),
    "openai": SpecialFields(
        _under(
            "response.",
            """input.*.encrypted_content input.*.content.*.encrypted_content encrypted_edit_state
            items.*.encrypted_content""",
        ),
        _under(
            "session. response. input.*.",
            """tools.*.authorization tools.*.headers.* tools.*.container.network_policy.domain_secrets.*.value
            tools.*.environment.network_policy.domain_secrets.*.value""",
        ),
    ),
    "gemini": SpecialFields(
        _under(
            "request. generateContentRequest.",
            """contents.*.parts.*.thoughtSignature contents.*.parts.*.thought_signature setup.sessionResumption.handle
            messages.*.tool_calls.*.extra_content.google.thought_signature""",
        ),
        _under("request.", "tools.*.mcpServers.*.streamableHttpTransport.headers.*"),
    ),
    "converse": SpecialFields(
        _under(
            "input.converse.",
            f"""{_BLOCK}.reasoningContent.reasoningText.text {_BLOCK}.reasoningContent.reasoningText.signature
            {_BLOCK}.reasoningContent.redactedContent""",
        )
    ),
}
