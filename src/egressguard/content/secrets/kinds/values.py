"""Tells a credential's value from the code, names and references that are assigned to the same names."""

import base64
import binascii
import re
from itertools import pairwise

from egressguard.content.secrets.kinds.checks import is_placeholder


def _class_of(character: bytes) -> int:
    if character.isdigit():
        return 1
    if character.isupper():
        return 2
    if character.islower():
        return 3
    return 0


_CLASSES = bytes(_class_of(bytes([byte])) for byte in range(256))
# The rest are compiled at first use, which most short-lived processes never reach.
_WEAK = rb"(?i)pass|secret|token|test|dummy|fake|sample|foo|123456|abcdef|qwerty|hunter2"
_CAPITALISED = rb"[A-Z](?=[a-z]{0,2}[aeiouy])[a-z]{2,}"
_SYMBOL = rb"[!#$%&*@^?|,;<>(){}\[\]]"
_CODE = (
    rb"\$[{(]|\{\{|[#%][{(]\w+[})]|\{[\w.]+\}(?:$|[-_:/{])|^\$\w+[-:/]?\$|<[A-Za-z_-]+>|://"  # a template
    rb"|\[(?:A-Z|a-z|0-9)|\(\?[=:!]"  # a regex
    rb"|^[\w.]+[(\[].*[)\]]$|^[+,;.:?|&)\]}].*[+,.:?|&=(\[{]$"  # a call, or what stands between two strings
    rb"|^\$?[a-z0-9_:-]{1,24}\$[\w=,]{1,24}\$|^\$[156y]\$|^ENC\[|^EJ\[|^\{cipher\}"  # hashed or encrypted
    rb"|\[REDACTED:"
)
_REFERENCE = (
    rb"^[$%*@&!~./#:=-].*[^=]$(?<![A-Za-z0-9]{12})|^\$[A-Z_a-z]\w*$|://"  # a variable, an option, a path or a URL
    rb"|^(?:[A-Za-z_]+\d{0,3}[./:])+[A-Za-z_]+\d{0,3}$"  # an attribute
    rb"|^\$\w{1,8}\$|^(?:pbkdf2|argon2|bcrypt|scrypt)[\w:]*\$|^sha\d+[-:]"  # a hash
    rb"|^v?\d+\.\d+\.\d+|^\d{4}-\d\d-\d\d|^0x[0-9A-Fa-f]{40}$"  # a version, a time or a contract's address
    rb"|^(?:arn:|[sp]k_test_|pk_live_|pk\.eyJ|pk-lf-|phc_|sb_publishable_)"
)
# A SealedSecret begins with the length of its RSA block. Then AWS KMS, Google's KMS, Vault, dotenvx and Pulumi.
_CIPHERTEXT = (
    rb"Ag[A-D][A-Za-z0-9+/]{700}|A(?:Q[A-D]|Y[A-D])[A-Za-z0-9+/]{360}|AQ[EI]CAH[A-Za-z0-9+/]{100}"
    rb"|CiQA[A-Za-z0-9+/]{80}|(?:vault:v\d+|encrypted|v1:[A-Za-z0-9+/=]{12,16}):[A-Za-z0-9+/]{20}"
)
_USUAL_DEFAULT = rb"(?i)(?:admin|root|guest|user(?:name)?|postgres|mysql|redis|default|change[_-]?(?:me|it))\d{0,4}"
_BASE64 = rb"[A-Za-z0-9+/]{32,}|[A-Za-z0-9_-]{32,}"
_RESOURCE_NAME = rb"[a-z]{2,12}(?:-(?:[a-z0-9]{1,10}|[a-z]{11,16}))+"


def _changes(classes: bytes) -> int:
    return sum(1 for left, right in pairwise(classes) if left != right and left and right and (left, right) != (2, 3))


def is_word(value: bytes) -> bool:
    """No digit and no capital."""
    return not value[:128].translate(_CLASSES).strip(b"\0\3")


def is_weak(value: bytes) -> bool:
    """It holds a word that marks a sample. In a long key, a short word is chance."""
    return any(len(word) * 12 > len(value) or len(word) > 4 for word in re.findall(_WEAK, value))


def is_random(value: bytes) -> bool:
    """Generated text changes between digits, capitals and small letters far more often than words do."""
    classes = value[:128].translate(_CLASSES)
    changes = _changes(classes)
    return changes * 6 >= len(classes) and (1 in classes or changes * 4 >= len(classes)) and len(set(value)) >= 8


def is_scrambled(value: bytes) -> bool:
    """What a password generator makes when it may use punctuation."""
    if len(value) < 10 or not (symbols := set(re.findall(_SYMBOL, value[1:]))):
        return False
    classes = value[:128].translate(_CLASSES)
    varied = len(set(classes)) == 4 or (len(value) >= 16 and len(symbols) >= 3 and len(set(classes)) == 3)
    changes = sum(left != right for left, right in pairwise(classes))
    return varied and changes * 3 >= len(classes) and not (re.search(_CODE, value) or is_identifier(value))


def is_chosen_password(value: bytes) -> bool:
    """What a person might pick: letters with digits."""
    classes = set(value.translate(_CLASSES))
    return 1 in classes and bool(classes & {2, 3})


def is_identifier(value: bytes) -> bool:
    """Such as the type in `private_key: Ed25519PrivateKey`."""
    lengths = [len(word) for word in re.findall(_CAPITALISED, value)]
    if len(lengths) < 2 or max(lengths) < 5 or sum(lengths) * 5 <= len(value) * 2:
        return False
    return sum(lengths) * 3 > len(value) * 2 or _changes(value.translate(_CLASSES)) * 4 < len(value)


def is_reference(value: bytes) -> bool:
    """It says where a secret is, or is something public."""
    if value[0] in b"/-" and re.fullmatch(_BASE64, value):
        return _changes(value.translate(_CLASSES)) * 4 < len(value) or value.count(b"/") > 3
    return re.search(_REFERENCE, value) is not None


def is_resource_name(value: bytes) -> bool:
    """Such as the name of a Kubernetes secret, with its generated suffix."""
    return re.fullmatch(_RESOURCE_NAME, value) is not None


def is_ciphertext(value: bytes) -> bool:
    return re.match(_CIPHERTEXT, value) is not None


def decoded_text(value: bytes) -> bytes | None:
    """What the value says, if it is the base64 of one line of text."""
    try:
        text = base64.b64decode(value.rstrip(b"=") + b"=" * (-len(value.rstrip(b"=")) % 4), validate=True)
    except binascii.Error:
        return None
    return text.rstrip(b"\n") if re.fullmatch(rb"[ -~]+\n?", text) else None


def encodes_a_sample(value: bytes) -> bool:
    """Such as the base64 of `password`, or of `user:changeme`, in a manifest."""
    if not (text := (decoded_text(value) or b"").rpartition(b":")[2]):
        return False
    is_sample = is_weak(text) or is_placeholder(text) or re.fullmatch(_USUAL_DEFAULT, text)
    return bool(is_sample) and not (len(text) >= 16 and is_random(text))
