"""Token routes: where a credential goes back, in a body, to the service that issued it."""

import re
from functools import cache

from egressguard.policy import Ruleset
from egressguard.policy.url_patterns import UrlPattern, readings
from egressguard.traffic.request import Request

_ROUTES = """
    api.anthropic.com/v1/oauth/token platform.claude.com/v1/oauth/token console.anthropic.com/v1/oauth/token
    claude.ai/v1/oauth/token platform.claude.com/v1/oauth/token/revoke
    auth.openai.com/oauth/token auth.openai.com/oauth/revoke mtls.auth.openai.com/oauth/token
    oauth2.googleapis.com/token oauth2.googleapis.com/revoke oauth2.googleapis.com/tokeninfo
    sts.googleapis.com/v1/token accounts.google.com/o/oauth2/token www.googleapis.com/oauth2/v4/token
    github.com/login/oauth/access_token gitlab.com/oauth/token huggingface.co/oauth/token
    login.microsoftonline.com/*/oauth2/token login.microsoftonline.com/*/oauth2/v2.0/token
    auth.atlassian.com/oauth/token slack.com/api/oauth.v2.access sts.amazonaws.com/
"""
# Spelled out, since `sts.*.amazonaws.com` would also be the S3 bucket "sts".
_AWS_ROUTES = ("sts.{}-*.amazonaws.com/", "oidc.{}-*.amazonaws.com/token")
_AWS_AREAS = ("us", "eu", "ap", "ca", "sa", "me", "af", "il", "mx")
_MCP_ROUTE = re.compile(r"/(?:token|access_token|revoke)/?\Z")  # on a server that is its own authorization server
# RFC 6749, 7009, 7521, 7636, 8628 and 8693, also in the camel case that AWS and Google's STS use.
_FIELD = (
    rb"(?i:(?:refresh|access|id|subject|actor|web_?identity)_?token|token|(?:client_?)?assertion|client_?secret"
    rb"|(?:device_?)?code|code_?verifier)"
)
_CREDENTIAL = re.compile(rb'("%s"\s*:\s*")(?>[^"\\]|\\.)*+|((?:^|&)%s=)[^&\s]*' % (_FIELD, _FIELD))


@cache
def _routes() -> list[UrlPattern]:
    routes = [*_ROUTES.split(), *(route.format(area) for route in _AWS_ROUTES for area in _AWS_AREAS)]
    return [UrlPattern.parse(f"https://{route}") for route in routes]


def is_token_route(request: Request, ruleset: Ruleset) -> bool:
    if request.method != "POST":
        return False
    spellings = readings(request.url)
    if ruleset.has_mcp_server_beside(request.url) and all(_MCP_ROUTE.search(url.path) for url in spellings):
        return True
    return any(all(map(route.allows, spellings)) for route in _routes())


def without_credentials(body: bytes) -> bytes:
    """A JSON or form body with the values of its credential fields left out."""
    return _CREDENTIAL.sub(lambda field: field[1] or field[2], body)
