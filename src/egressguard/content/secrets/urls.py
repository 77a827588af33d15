"""A password in a URL."""

import re
from urllib.parse import unquote_to_bytes

from egressguard.content.decoding.layers import Occurrence
from egressguard.content.secrets import values
from egressguard.content.secrets.checks import is_placeholder

URL_ANCHOR = rb"://[^\x00-\x20/@\"]*@"

_SCHEME = rb"[A-Za-z][A-Za-z0-9+]{1,30}\Z"
# People leave an @ unescaped in a user name or a password, so the host is what follows the last one.
_AUTHORITY = rb"([^\s/:\"]{0,256})(?::([^\s/@\"'\\]{1,256}(?:@[^\s/@\"'\\,;?#:]{0,64}){0,3}))?@([\w.-]{1,255}|\[)"
_SAMPLE_HOST = rb"(?i)(?:^|\.)example\.(?:com|org|net)$|^(?:my)?host(?:name)?$|^localhost$|^127\.0\.0\.1$"
_TEMPLATE = rb"[{}<>\[\]()]|^\$|^%[s(]|\*\*\*|\.\.\."
_TOKEN_AS_USER = rb"[A-Za-z0-9]{40,}"  # longer than the public key in a Sentry DSN
_WEB_SCHEMES = (b"http", b"ftp", b"ws", b"git", b"ssh", b"sftp", b"socks", b"svn")


def url_password_at(data: bytes, end: int) -> Occurrence | None:
    scheme_end = data.rfind(b"://", max(0, end - 400), end)
    url = re.compile(_AUTHORITY).match(data, scheme_end + 3) if scheme_end > 0 else None
    if not url or not (scheme := re.search(_SCHEME, data[max(0, scheme_end - 31) : scheme_end])):
        return None
    user, written, host = url.groups()
    is_web = any(name in scheme[0].lower() for name in _WEB_SCHEMES)
    if is_web and written in (None, b"x-oauth-basic") and re.fullmatch(_TOKEN_AS_USER, user):
        is_token = values.is_random(user) and not (is_placeholder(user) or values.is_weak(user))
        return Occurrence(*url.span(1), "url_password", user) if is_token else None
    password = unquote_to_bytes(written or b"")
    if len(password) < 6 or password == user or is_placeholder(password):
        return None
    if re.search(_TEMPLATE, written):
        plausible = values.is_scrambled(password) and not values.is_weak(password)
    elif re.search(_SAMPLE_HOST, host):
        plausible = values.is_random(password) and not values.is_weak(password)
    else:
        plausible = values.is_random(password) or (values.is_chosen_password(password) and not values.is_weak(password))
    if not plausible:
        return None
    return Occurrence(*url.span(2), "url_password" if is_web else "connection_string", password)
