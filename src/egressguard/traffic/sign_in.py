"""Token routes: where a credential goes back, in a body, to the service that issued it."""

import re
from functools import cache, lru_cache

from egressguard.catalog.profiles import shipped_profiles
from egressguard.policy import Ruleset
from egressguard.policy.patterns.urls import UrlPattern, readings
from egressguard.policy.presets import known_key_routes, known_token_routes, spelled_out
from egressguard.traffic.request import Request

# Of services that have neither a preset nor a profile.
_OTHER_ROUTES = ("gitlab.com/oauth/token", "auth.atlassian.com/oauth/token", "slack.com/api/oauth.v2.access")
_MCP_ROUTE = re.compile(r"/(?:token|access_token|revoke)/?\Z")  # on a server that is its own authorization server
_LOGIN_ROUTE = re.compile(r"(?i)/(?:(?:access_?)?tokens?|log_?in|sign[_-]?in|sessions?|auth(?:enticate)?)/?\Z")
# RFC 6749, 7009, 7521, 7636, 8628 and 8693, also in the camel case that AWS and Google's STS use.
_FIELD = (
    rb"(?i:(?:refresh|access|id|subject|actor|web_?identity)_?token|token|(?:client_?)?assertion|client_?secret"
    rb"|(?:device_?)?code|code_?verifier|password|api_?key)"
)
_CREDENTIAL = re.compile(rb'("%s"\s*:\s*")(?>[^"\\]|\\.)*+|((?:^|&)%s=)[^&\s]*' % (_FIELD, _FIELD))


@lru_cache(16)
def _routes(own: tuple[str, ...]) -> list[UrlPattern]:
    of_agents = [route for profile in shipped_profiles().values() for route in profile.login.token_routes]
    routes = {*own, *of_agents, *spelled_out(*known_token_routes()), *_OTHER_ROUTES}
    return [UrlPattern.parse(f"https://{route}") for route in routes]


def is_token_route(request: Request, ruleset: Ruleset) -> bool:
    if request.method != "POST":
        return False
    spellings = readings(request.url)
    if ruleset.has_mcp_server_beside(request.url) and all(_MCP_ROUTE.search(url.path) for url in spellings):
        return True
    return any(all(map(route.allows, spellings)) for route in _routes(ruleset.token_routes))


@cache
def _key_routes() -> list[UrlPattern]:
    return [UrlPattern.parse(f"https://{route}") for route in spelled_out(*known_key_routes())]


def issues_keys(request: Request, ruleset: Ruleset) -> bool:
    """Not at an MCP server, which could answer with any key that it likes."""
    routes = _key_routes()
    if request.method == "POST":
        routes = routes + _routes(ruleset.token_routes)
    return any(route.allows(request.url) and all(map(route.allows, readings(request.url))) for route in routes)


def may_be_a_login(request: Request) -> bool:
    """To any service, such as the one that the project's tests sign in to."""
    return request.method == "POST" and all(_LOGIN_ROUTE.search(url.path) for url in readings(request.url))


def without_credentials(body: bytes) -> bytes:
    """A JSON or form body with the values of its credential fields left out."""
    return _CREDENTIAL.sub(lambda field: field[1] or field[2], body)
