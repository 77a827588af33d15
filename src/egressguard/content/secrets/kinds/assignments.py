"""Credentials known by their context: `NAME=value` in its many spellings."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from egressguard.content.decoding.layers import Occurrence
from egressguard.content.secrets.kinds import values
from egressguard.content.secrets.kinds.catalog import GENERIC, NAMED, PREFIXED, Named
from egressguard.content.secrets.kinds.checks import is_placeholder
from egressguard.content.secrets.kinds.listings import FILLER, LINE_BREAK, MARK, PREFIX, WORD
from egressguard.core.decision import Severity

_VALUE_CHARACTER = rb"[^\x00-\x20\x7f-\xff\"'`\\,;<>(){}\[\]]"
_SUFFIXES = r"prod(?:uction)?|staging|dev|live|old|new|base|string|v?\d\d?"
_LISTED = rf'{WORD}*{FILLER}*"?'.encode()
_REPLACED = rb" [^ \n]+\n?\+ +value:"  # in a diff, the old value stands between the name and the new one
# It ends at the value's first character. Anything more exact takes Hyperscan too long to compile.
ASSIGNMENT_ANCHOR = (
    rb"(?:(?i:secret|passw(?:or)?d|passphrase|_pass|pwd|token|auth|(?:api|app|ss|et|te|ing|ion|er|nt|se)[_-]?key)"
    rb"|_(?:KEY|PW|PAT))(?:_(?:[A-Z0-9]+|" + _SUFFIXES.encode() + rb"))?"
    rb"(?:(?:[\\\"'\] \t]*(?:: str )?(?:[:=>]|:[=-]|=>)|',"
    rb"|[\\\"',:{\snr]+(?:" + _LISTED + rb")?[Vv]alue[\\\"]*[:=](?:" + _REPLACED + rb")?)[ \t]*(?:\\*[\"'`])?"
    rb"|[\\\"'\]) ]*(?:,|, ?default ?[=:]|\|\||\?[?:]|or|\.unwrap_or\() *\\*[\"'`])" + _VALUE_CHARACTER
)
SPACED_ANCHOR = rb"(?:password|PASSWORD|_access_key|_KEY|_TOKEN|_SECRET) " + _VALUE_CHARACTER

_REMEMBERED_NAMES = 1024  # code uses the same few again and again
_VALUE = re.compile(_VALUE_CHARACTER + rb"{8,4096}+")
_WITH_PUNCTUATION = re.compile(rb"[^\x00-\x20\x7f-\xff\"'`\\]{8,4096}+")
# The rest are compiled at first use. This one reads backwards from the value.
_GAP = r"""(?> [nr]\\ | [\\"',:{\s] )"""
_BEHIND = rf"""(?xs)
    (?: (?P<quote>["'`]) \\{{0,8}} )? (?P<padding>[ \t]{{0,40}})
    (?: (?P<pair> [:=] [\\"]{{0,9}} eula[Vv] (?: \ {{1,80}}+ \+ [^\ ]{{1,200}}+ \ :eulav )?    # name: NAME, value:
            (?: "? (?= [ \t\\t]{{0,80}}+ {MARK} ) {FILLER}{{1,100}}+ {WORD}{{0,120}}? \ {{0,16}} (?= \n | n\\ ) )?
            {_GAP}{{1,80}}+ )
      | (?P<fallback> -: (?= \w{{1,80}} \{{\$ )
            | (?<= ["'`\\\ ] ) (?: [=:]\ ?tluafed\ ?, | \|\| | [?:]\? | ro\  | \(ro_parwnu\. )
              \ {{0,8}} [\])]? (?: ["'] \\{{0,8}} )?
            | (?<= ["'`\\\ ] ) , " \\{{0,8}} (?= [\w.-]{{3,80}} " \\{{0,8}} \( ) )
      | (?P<operator> =\ rts\ : | =: | >= | [:=>] | ,(?=') | (?<=\ ) )
        (?P<space>[ \t]{{0,40}}) \]? (?: ["'] \\{{0,8}} )? )
    (?P<name> [\w.-]{{3,80}} ) (?P<before> .? )
""".encode()
_NETRC_LOGIN = rf"login +[^\s\\]+{LINE_BREAK}{PREFIX}\Z".encode()
_NEXT_PARAMETER = rb"&[\w.-]+="
_NEXT_VARIABLE = rb"[,;&][A-Za-z_]{4,}=|[.,;)\]}>]+$"
_DATABASE_URL = rb"(?:jdbc:|(?:postgres|mysql|mariadb|mongodb|redis|sqlserver)[\w+]*://)[^\s\"']*\Z"
_VARIANT = rf"(?i)_(?:{_SUFFIXES})$"
_PASSWORD_NAME = r"(?:passw(?:or)?d|passphrase|(?<!low)(?<!high)(?<!band)pass|pwd?)$"
_SECRET_NAME = (
    r"(?:secret|(?:api|app|access|secret|private|signing|encryption|master|client|account|license)key"
    r"|(?:api|auth|access|refresh|bearer|bot|oauth|private|admin|deploy|service|session|identity)token|^token|^auth)$"
)
_PUBLIC_NAME = (
    r"public|publishable|example|sample|dummy|fake|mock|(?<!la)(?<!at)(?<!con)test|csrf|xsrf|hashed|hashpass"
    r"|(?:page|next|continuation|pagination|idempotency|sync)token$"
)
# As the name of a variable, any other KEY is taken for a secret one.
_LOOKUP_KEY = (
    r"(?:gpg|pgp|pub|host|site|cache|partition|sort|row|primary|foreign|object|s3|file|issue|project|idempotency"
    r"|routing|dedup|lock|anon|search|instrumentation)key$"
)


class _Setting(NamedTuple):
    """What stands before a value."""

    written: str
    name: str  # in lower case, without its separators or a suffix such as _PROD
    operator: bytes
    quoted: bool
    is_variable: bool  # in capitals, as in an environment
    padded: bool
    before: bytes
    start: int


@lru_cache(_REMEMBERED_NAMES)
def _spellings(written: str) -> tuple[str, str]:
    written = re.sub(_VARIANT, "", written)
    return written, re.sub("[_.-]", "", written).lower()


def _setting_before(data: bytes, start: int) -> _Setting | None:
    behind = re.match(_BEHIND, data[max(0, start - 400) : start][::-1])
    if not behind:
        return None
    written, before = behind["name"][::-1].decode(), behind["before"]
    if before == b"\\":
        written, before = written[1:], b"\n"
    written, name = _spellings(written)
    operator = b":" if behind["pair"] or behind["fallback"] else behind["operator"][::-1]
    is_variable = written[-8:].isupper() and (operator == b":" or not behind["space"])
    quoted, padded = bool(behind["quote"]), bool(behind["padding"])
    return _Setting(written, name, operator, quoted, is_variable, padded, before, start - behind.end())


def assignment_at(data: bytes, end: int) -> Occurrence | None:
    start = end - 1
    whole = _WITH_PUNCTUATION.match(data, start)
    if not whole or values.is_word(whole[0]):
        return None
    found = _VALUE.match(data, start)
    if not (found or data[start - 1] in b"\"'`=") or not (setting := _setting_before(data, start)):
        return None
    if not setting.operator and not _is_command(setting, data):
        return None
    if setting.before == b"{" and data[start - 1] == ord(":") and data[start] in b"-=?+":
        return None  # part of the operator in ${NAME:-value}
    if setting.operator == b">" and not data.startswith(b"</", found.end() if found else start):
        return None
    if not found:
        return _scrambled_value(setting, whole, data)
    return _named_kind(setting, found) or _scrambled_value(setting, whole, data) or _plain_value(setting, found, data)


@lru_cache(_REMEMBERED_NAMES)
def _kinds_named(name: str) -> list[Named]:
    return [kind for kind in NAMED if re.search(kind.name, name)]


def _named_kind(setting: _Setting, found: re.Match[bytes]) -> Occurrence | None:
    value = found[0].rstrip(b".").partition(b"&")[0]
    for kind in _kinds_named(setting.name):
        if re.fullmatch(kind.value.encode(), value) and _is_literal(found):
            return Occurrence(found.start(), found.start() + len(value), kind.id, value)
    return None


def _is_literal(found: re.Match[bytes]) -> bool:
    """Not code, a placeholder, or the fingerprint in one of our markers."""
    data, start = found.string, found.start()
    following = data[found.end() : found.end() + 1]
    is_marker = following == b"]" and b"[REDACTED:" in data[max(0, start - 220) : start]
    return not (following in (b"(", b"[", b"{") or is_marker or is_placeholder(found[0].rstrip(b".")))


def _plain_value(setting: _Setting, found: re.Match[bytes], data: bytes) -> Occurrence | None:
    start, value = found.start(), found[0].rstrip(b".")
    following = data[found.end() : found.end() + 2]
    if next_parameter := re.search(_NEXT_PARAMETER, value):
        value = value[: next_parameter.start()]
    if len(value) < 8 or not _is_literal(found):
        return None
    if _is_parameter(setting, data) or (next_parameter and setting.before != b"="):
        # In a query or a form it is a credential in use, as a bearer token is.
        in_url = setting.name == "password" and re.search(_DATABASE_URL, data[max(0, start - 400) : start])
        plausible = in_url and values.is_chosen_password(value) and not values.is_weak(value)
        return Occurrence(start, start + len(value), "connection_string", value) if plausible else None
    if _is_plausible(setting, value, following):
        return Occurrence(start, start + len(value), GENERIC, value, Severity.MEDIUM)
    return None


def _is_parameter(setting: _Setting, data: bytes) -> bool:
    return setting.before in (b"?", b"&") and data[max(0, setting.start - 6) : setting.start].isascii()


def _is_command(setting: _Setting, data: bytes) -> bool:
    """Whether a space alone assigns: in a Dockerfile, a .netrc, an option or `aws configure set`."""
    lead = data[max(0, setting.start - 200) : setting.start + 1]
    assigns = re.search(rb"(?:ENV|set|login +[^\s\\]+)(?:\s|\\[nrt]?)+\Z", lead) or re.search(_NETRC_LOGIN, lead)
    return setting.written.startswith("--") or bool(assigns)


def _scrambled_value(setting: _Setting, whole: re.Match[bytes], data: bytes) -> Occurrence | None:
    """A value with any punctuation in it, where a quote or the end of a variable's line shows how far it goes."""
    value, following = whole[0], data[whole.end() : whole.end() + 1]
    if setting.quoted:
        if not following or following not in b"\"'`\\":
            return None
    elif setting.is_variable and setting.operator == b"=" and not _is_parameter(setting, data):
        is_call = re.match(rb"[\w.]+[(\[]", value) and (
            value.endswith((b")", b"]", b"),")) or following in (b'"', b"'")
        )
        if is_call or "." in setting.written:  # an attribute's value in minified code runs on for the whole line
            return None
        next_setting = _NEXT_PARAMETER if setting.before == b"=" else _NEXT_VARIABLE
        value = re.split(next_setting, value)[0]
    else:
        return None
    named = _names_password(setting) or (_names_secret(setting) and len(value) >= 16)
    plausible = named and values.is_scrambled(value) and not (values.is_weak(value) or is_placeholder(value))
    return Occurrence(whole.start(), whole.start() + len(value), GENERIC, value, Severity.MEDIUM) if plausible else None


@cache
def _providers_tokens() -> tuple[str, ...]:
    return tuple(f"{kind.id.partition('_')[0]}token" for kind in (*PREFIXED, *NAMED) if kind.id != "age_secret_key")


def _names_password(setting: _Setting) -> bool:
    if setting.written in ("PWD", "OLDPWD") and setting.before != b";":
        return False  # the shell's, rather than ODBC's
    return _is_password_name(setting.name)


@lru_cache(_REMEMBERED_NAMES)
def _is_password_name(name: str) -> bool:
    return bool(re.search(_PASSWORD_NAME, name)) and not re.search(_PUBLIC_NAME, name)


def _names_secret(setting: _Setting) -> bool:
    return _is_secret_name(setting.name, setting.is_variable)


@lru_cache(_REMEMBERED_NAMES)
def _is_secret_name(name: str, is_variable: bool) -> bool:
    named = re.search(_SECRET_NAME, name) or name.endswith(_providers_tokens())
    if not named and is_variable:
        named = name.endswith(("token", "pat", "auth", "key")) and not re.search(_LOOKUP_KEY, name)
    return bool(named) and not re.search(_PUBLIC_NAME, name)


def _is_plausible(setting: _Setting, value: bytes, following: bytes) -> bool:
    is_password = _names_password(setting)
    if not (is_password or _names_secret(setting)) or values.is_weak(value) or values.is_reference(value):
        return False
    if values.is_ciphertext(value) or values.encodes_a_sample(value):
        return False
    if values.is_identifier(value) and not setting.written.isupper():
        return False
    is_bare = setting.operator == b":" and not setting.quoted
    if is_bare and setting.before == b"/" and not setting.padded:
        return False  # an image's tag
    if not is_password:
        return len(value) >= 16 and values.is_random(value) and not values.is_resource_name(value)
    is_code = is_bare and value[:1].islower() and value.isalnum() and following in (b",\n", b",\\", b",\r", b",")
    if not is_code and (setting.is_variable or is_bare or (setting.before == b";" and not setting.quoted)):
        return values.is_chosen_password(value)
    return len(value) >= 10 and values.is_random(value)
