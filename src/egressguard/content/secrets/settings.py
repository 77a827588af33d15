"""Reads the entries of a settings file, and tells which of their values are secrets."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import yaml
from dotenv.parser import parse_stream

from egressguard.content.secrets.kinds.values import is_ciphertext, is_word
from egressguard.content.secrets.known import is_telling
from egressguard.core.files import as_utf8

Entry = tuple[str, str]  # a name and its value

# These read a name in lower case, with _ between its words.
_SECRET = (
    r"passw(?:or)?d|passphrase|secret|token|credential|(?:^|_)(?:(?:db|ssh|pg|smtp)?pass|pwd?)(?:_|$)"
    r"|(?:api|access|private|signing|encryption|master|license)_?key"
)
_MAYBE_SECRET = (
    r"(?:^|_)(?:keys?|auth|authorization|pat|salt|pepper|cookie|session)(?:_(?:prod|live|dev|old|\d+))?$|^op_session_"
)
_NOT_SECRET = (
    r"public|publishable|tokeniz|^(?:old)?pwd$|^key$|^xdg_|desktop|(?:cache|partition|sort|primary|project|site|gpg)_?key$"
    r"|_(?:file|path|dir|url|uri|endpoint|host|name|ids?|arn|ref|type|method|length|policy|header|field|helper|command"
    r"|cmd|store|backend|provider|source|algorithm|ttl|expir[a-z]*|lifetime|user|username|email|prompt|mode|region"
    r"|prefix|issuer|audience|scopes?|version|rotation|format|label|hint)$"
)
_REFERENCE = (
    r"\$[{(]|\{\{|^\$[A-Z_][A-Z0-9_]*$|^<.*>$|^[a-z][\w+.-]*://|^(?:~|\.\.?|/[a-z]+|/Users)/"
    r"|\.(?:pem|key|json|p12|crt|txt)$|^(?:arn:|[sp]k_test_|pk_live_)"
)
_IN_A_URL = r"://[^\s/:@]*:([^\s/]+)@"
_IN_A_LIST = (
    r"(?i)(?:^|[;,?&\s])(?:password|pwd|authorization|[\w-]{0,32}api[_-]?key)[=:] ?(?:bearer(?: |%20))?([^;,&\s]+)"
)
_ONE_VALUE = r"\.key$|\.vault[_-]pass"
_COMMENT = r"(?m)^[ \t]*#+[ \t]*((?:export )?\w+=.*)"


def entries_in(name: str, content: bytes) -> list[Entry]:
    """A damaged file is read as far as it goes. Any format of `name = value` lines is read as a .env file is."""
    text = as_utf8(content).decode(errors="surrogateescape")
    if re.search(_ONE_VALUE, name):
        return [("secret", text.strip())]
    if text.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return _json_entries(text)
    if name.endswith((".yaml", ".yml", ".json", ".kubeconfig")):
        return list(_yaml_entries(text))
    # A password that is commented out is usually that of another environment.
    texts = [text, *re.findall(_COMMENT, text)]
    bindings = [binding for part in texts for binding in parse_stream(io.StringIO(part))]
    return [(binding.key, binding.value) for binding in bindings if binding.key and binding.value]


def secrets_in(name: str, value: str) -> list[bytes]:
    """The value if it is named like a secret, and any password inside it, as in a database's URL."""
    found = [*map(unquote, re.findall(_IN_A_URL, value)), *re.findall(_IN_A_LIST, value)]
    if is_named_like_a_secret(name, value):
        found.append(value.strip())
    values = [_encoded(text) for text in dict.fromkeys(found) if not re.search(_REFERENCE, text)]
    return [item for item in values if is_telling(item) and not is_ciphertext(item)]


def is_named_like_a_secret(name: str, value: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
    if re.search(_NOT_SECRET, words):
        return False
    if value.isdigit():  # such as a token's life in seconds
        return words.endswith("password")
    if re.search(_SECRET, words):
        return True
    return bool(re.search(_MAYBE_SECRET, words)) and not is_word(_encoded(value))


def _encoded(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # JSON can spell half of a character
        return text.encode(errors="replace")


def _json_entries(text: str) -> list[Entry]:
    entries: list[Entry] = []

    def note(members: list[tuple[str, Any]]) -> None:
        entries.extend((name, value) for name, value in members if isinstance(value, str))

    json.loads(text, object_pairs_hook=note)
    return entries


def _yaml_entries(text: str) -> Iterator[Entry]:
    """By its tokens, so that neither an alias nor deep nesting can make work."""
    name, previous = "", None
    with suppress(yaml.YAMLError):
        for token in yaml.scan(text, yaml.BaseLoader):
            if isinstance(token, yaml.AnchorToken | yaml.TagToken):
                continue
            if isinstance(token, yaml.ScalarToken):
                if isinstance(previous, yaml.KeyToken):
                    name = token.value
                elif isinstance(previous, yaml.ValueToken):
                    yield name, token.value
                elif "=" in token.value:  # as under `environment` in a Compose file
                    yield token.value.partition("=")[::2]
            previous = token
