"""Passwords that their place gives away: in a URL, a header that a log quotes, a command's option or a column."""
# ruff: noqa: E501

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from egressguard.content.decoding.escapes import unescape
from egressguard.content.decoding.layers import Occurrence
from egressguard.content.secrets.kinds import values
from egressguard.content.secrets.kinds.catalog import GENERIC
from egressguard.content.secrets.kinds.checks import is_placeholder
from egressguard.content.secrets.kinds.listings import LINE_BREAK, PREFIX
from egressguard.core.decision import Severity

URL_ANCHOR = rb"://[^\x00-\x20/@\"]*@"

_SCHEME = rb"[A-Za-z][A-Za-z0-9+]{1,30}\Z"
# People leave an @ unescaped in a user name or a password, so the host is what follows the last one.
_AUTHORITY = rb"([^\s/:\"]{0,256})(?::([^\s/@\"'\\]{1,256}(?:@[^\s/@\"'\\,;?#:]{0,64}){0,3}))?@([\w.-]{1,255}|\[)"
_SAMPLE_HOST = rb"(?i)(?:^|\.)example\.(?:com|org|net)$|^(?:my)?host(?:name)?$|^localhost$|^127\.0\.0\.1$"
_TEMPLATE = rb"[{}<>\[\]()]|^\$|^%[s(]|\*\*\*|\.\.\."
_TOKEN_AS_USER = rb"[A-Za-z0-9]{40,}"  # longer than the public key in a Sentry DSN
_WEB_SCHEMES = (b"http", b"ftp", b"ws", b"git", b"ssh", b"sftp", b"socks", b"svn")


def _password(text: bytes) -> bytes | None:
    if len(text) < 8 or values.is_weak(text) or is_placeholder(text):
        return None
    if re.search(rb"[<>(){}\[\]]", text):
        return text if values.is_scrambled(text) else None
    is_chosen = values.is_chosen_password(text) or (len(text) >= 12 and values.is_random(text))
    return text if is_chosen and not values.is_reference(text) else None


def _token(text: bytes) -> bytes | None:
    return _password(text) if len(text) >= 20 and values.is_random(text) and not values.is_identifier(text) else None


def _basic(text: bytes) -> bytes | None:
    user, colon, password = (values.decoded_text(text) or b"").partition(b":")
    if not colon:
        return None
    if len(password) < 2:  # an API key goes in place of the user's name
        return _token(user)
    return _password(password)


def _generated(text: bytes) -> bytes | None:
    text = unescape(unescape(text))  # Terraform escapes <, > and &
    return None if is_placeholder(text) or b"(sensitive" in text else text


class Login(NamedTuple):
    anchor: str  # a short regex, which Hyperscan looks for
    rest: str  # a regex for what follows, whose last group to match is the secret as written
    read: Callable[[bytes], bytes | None] = _password  # gives the secret, unless it is a sample or a reference
    behind: str = ""  # a regex that must be found in the bytes up to the anchor's end
    kind: str = GENERIC


_QUOTE = r"""\\{0,8}["']"""
_ASSIGNS = r"""[\\"'\]]{0,9} ?(?:=>|[:=,]) ?[\\"'\[]{0,9}"""
_SAME_COMMAND = r"(?:\\\r?\n|\\{3,8}(?:r\\{1,8})?n|\\[^n]|[^\n\\-]{1,12}+|-){0,300}?(?=-)(?:(?<=\s)|(?<=\\[nt]))"
_QUOTED = r"""([^\s"'\\]{8,256}+)"""
_ARGUMENT = rf"""(?:{_QUOTE}{_QUOTED}|([^\s"'`\\;|&<>()]{{8,256}}+)(?![<(]))"""
_USER = r"""[^\s:"'\\]{0,128}:"""

# fmt: off
LOGINS = (
    Login("uthorization|UTHORIZATION", rf"{_ASSIGNS}(?i:basic) +([A-Za-z0-9+/]{{12,2048}}+={{0,2}})", _basic),
    Login("uthorization|UTHORIZATION", rf"{_ASSIGNS}(?i:bearer|token) +([\w.~+/-]{{20,2048}}+={{0,2}})", _token),
    Login(r"curl(?:\.exe)? ", rf"{_SAME_COMMAND}(?:-[a-zA-Z]{{0,6}}[uU] ?|--(?:proxy-)?user[ =])(?:{_QUOTE}{_USER}{_QUOTED}|{_USER}{_ARGUMENT})"),
    Login(r"curl(?:\.exe)? ", rf"""{_SAME_COMMAND}(?:-u ?|--user[ =])(?:{_QUOTE})?([\w-]{{20,256}}+):[Xx]?(?![^\s"'\\])""", _token),
    Login("mysql |mysqldump |mariadb |sshpass |mongosh |docker login ", rf"{_SAME_COMMAND}-p(?! ?\d+:\d) ?{_ARGUMENT}"),
    Login("redis-cli ", rf"{_SAME_COMMAND}-a {_ARGUMENT}"),
    Login(" --auth[ =]|http -a ", rf"(?:{_QUOTE}{_USER}{_QUOTED}|{_USER}{_ARGUMENT})"),
    Login(r"auth=\(|BasicAuth\(", rf"""{_QUOTE}[^\s"'\\]{{1,128}}{_QUOTE}, ?{_QUOTE}{_QUOTED}"""),
    Login("IDENTIFIED BY '|PASSWORD '", rf"{_QUOTED}'"),
    # .pgpass, the file that AWS's console saves, and a property list
    Login(r":(?:[56]43[23]|\*):", rf"""[\w*.-]{{1,64}}:[\w*.@-]{{1,64}}:([^\s:"'\\]{{8,256}}+)(?={LINE_BREAK}|\\{{0,8}}"|\Z)"""),
    Login("AKIA", r"[A-Z0-9]{16}[,:]([A-Za-z0-9+/]{40})(?![A-Za-z0-9+/])", _generated, kind="aws_secret_access_key"),
    Login("(?i:password|secret|token)</key>", rf"(?:{LINE_BREAK}{PREFIX})?<string>([^\s<]{{8,256}}+)<"),
    # Terraform: a password resource in its state, and a variable's default
    Login("min_upper", r"""(?s:.){0,600}?"result\\{0,8}": ?\\{0,8}"((?>[^\s"\\]|\\{1,8}u00[0-9a-f]{2}){8,512}+)""", _generated, r"(?s)bcrypt_hash.{0,800}\Z|random_password(?!.*random_string)"),
    Login("random_password", r"""\\{0,8}",(?:(?!"type\\{0,8}")(?s:.)){0,800}?"result\\{0,8}": ?\\{0,8}"((?>[^\s"\\]|\\{1,8}u00[0-9a-f]{2}){8,512}+)""", _generated),
    Login(r'variable [\\"]', r"""(?!\S{0,64}(?:public|ssh|kms|tag|partition))[\\"]{0,8}\w{0,64}(?:password|secret|token|_key)\\{0,8}" \{[^}]{0,400}?default += """ + _QUOTE + _QUOTED),
)
# fmt: on
_LOOK_BEHIND = 4096


@cache
def _compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


LOGIN_ANCHORS = tuple(dict.fromkeys(login.anchor for login in LOGINS))
_BY_ANCHOR = [[login for login in LOGINS if login.anchor == anchor] for anchor in LOGIN_ANCHORS]


def login_at(index: int, data: bytes, end: int) -> Occurrence | None:
    """The secret, if any, after the one of LOGIN_ANCHORS that ends at `end`."""
    for login in _BY_ANCHOR[index]:
        found = _compiled(login.rest).match(data, end)
        if not found or not found.lastindex or found[found.lastindex].startswith(b"[REDACTED:"):
            continue
        if login.behind and not _compiled(login.behind).search(data, max(0, end - _LOOK_BEHIND), end):
            continue
        if value := login.read(found[found.lastindex]):
            severity = Severity.MEDIUM if login.kind == GENERIC else Severity.HIGH
            return Occurrence(*found.span(found.lastindex), login.kind, value, severity)
    return None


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
    kind = "url_password" if is_web else "connection_string"
    return Occurrence(*url.span(2), kind, password)
