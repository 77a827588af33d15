"""The `models` and `mcp` sections: whose conversations the proxy reads."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from egressguard.destinations import parse_url
from egressguard.policy.schema import Host, ListOf, MapOf, Name, Section, one_of

TOOL_CALL_SETTINGS = ("ignore", "record", "enforce")  # from the loosest


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path!r} is not an absolute path; it is the folder as the agent sees it, such as /workspace")
    return path


def _server_url(text: str) -> str:
    if not text.lower().startswith(("https://", "http://")):
        raise ValueError(f"{text!r} is not a URL such as https://mcp.corp.example/mcp")
    if "*" in parse_url(text).host:
        raise ValueError("a server's URL has no wildcard")
    return text


def _server_name(name: str) -> str:
    if "__" in name:
        raise ValueError(f"{name!r} has a double underscore, which is what separates a server's name from a tool's")
    return name


_ServerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$"), AfterValidator(_server_name)]


class ModelsSection(Section):
    tool_calls: Annotated[str, BeforeValidator(one_of(*TOOL_CALL_SETTINGS))] = "ignore"
    hosts: ListOf[Host] = []
    root: Annotated[Name, AfterValidator(_absolute)] | None = None


class McpSection(Section):
    servers: MapOf[_ServerName, Annotated[str, AfterValidator(_server_url)]] = {}
