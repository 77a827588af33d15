"""Personal data in text. Cards and IBANs must pass their checksums, so most other long numbers don't match."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from string import ascii_uppercase

from stdnum import iban, numdb

from egressguard.content.errors import TooLarge
from egressguard.core.decision import Severity

MAX_CANDIDATES = 200_000
SEVERITIES = {"credit_card": Severity.CRITICAL, "iban": Severity.MEDIUM, "email": Severity.LOW, "phone": Severity.LOW}

# Every repeat below is bounded, which keeps `re` linear. A look-ahead lets candidates overlap, so that a number
# just before a card or an IBAN can't hide it.
_CARD = re.compile(
    r"(?<![0-9A-Za-z])(?<!\d\.)(?=([2-6]\d{12,18}"
    r"|[2-6]\d{3}([ \xa0.-])(?:\d{4}\2\d{4}\2\d{4}(?:\2\d{3})?|\d{6}\2\d{4,5}))"
    r"(?![0-9A-Za-z]|\.\d))",
    re.ASCII,
)
_ISSUED = re.compile(
    r"4\d{12}(?:\d{3}){0,2}"  # Visa
    r"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4])\d{12}"  # Mastercard, Mir
    r"|3[47]\d{13}"  # American Express
    r"|3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?"  # Diners Club
    r"|(?:6011|64[4-9]\d|6[25]\d\d|35[2-8]\d)\d{12}(?:\d{3})?"  # Discover, UnionPay, JCB
)
_PLAIN = bytes.maketrans(b"0123456789", bytes(range(10)))
_DOUBLED = bytes.maketrans(b"0123456789", bytes([0, 2, 4, 6, 8, 1, 3, 5, 7, 9]))
_UUID_TAIL = re.compile(r"-[0-9a-f]{12}", re.IGNORECASE)
_IBAN = re.compile(r"\b(?=([A-Z]{2}\d\d(?:[ \xa0-]?[A-Z0-9]){11,30})\b)", re.ASCII | re.IGNORECASE)
_NO_SEPARATORS = str.maketrans("", "", " \xa0.-")
_LETTER_VALUES = {ord(letter): str(int(letter, 36)) for letter in ascii_uppercase}
_MAILBOX = re.compile(r"(?:\\[nrt])?(\w[\w.%+'-]{0,63})\Z")
_MAIL_DOMAIN = re.compile(r"@(?:[^\W_][\w-]{0,62}\.){1,8}([A-Za-z]{2,24})(?![A-Za-z0-9-])")
_URL_USER = re.compile(r"://[^\s/@,\"']*\Z")
_FILE_ENDINGS = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "service", "socket"})
_PHONE = re.compile(
    r"(?<![0-9A-Za-z+./-])(?:"
    r"\+[1-9](?:(?:[ .-]|[ .-]?\(|\)[ .-]?)?\d){7,14}"  # international
    r"|(?:1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d([.-])\d{3}\1)\d{4}"  # North American
    r"|(?<!\d )0[1-9]([ .])\d\d(?:\2\d\d){3}(?! \d)"  # French
    r")(?![0-9A-Za-z]|[.-]\d)",
    re.ASCII,
)
_SIGNED_NUMBER = re.compile(r"\+\d+\.\d+|\+\d{1,9}")

_Span = tuple[int, int]


def find_pii(text: str) -> Iterator[tuple[str, int, int]]:
    """Yields `(kind, start, end)`, one kind after another."""
    for kind, find in (("credit_card", _cards), ("iban", _ibans), ("email", _emails), ("phone", _phones)):
        for start, end in find(text):
            yield kind, start, end


def _cards(text: str) -> Iterator[_Span]:
    accounts = None
    for start, end in _confirmed(_CARD, _card_length, text):
        if accounts is None:
            accounts = {index for span in _ibans(text) for index in range(*span)}
        # Four groups in the middle of an IBAN can look like a card.
        if start not in accounts and not _UUID_TAIL.match(text, end):
            yield start, end


def _confirmed(candidates: re.Pattern[str], measure: Callable[[str], int], text: str) -> Iterator[_Span]:
    """`measure` gives the length of a true match, or 0. It costs far more than the search, so its work is capped."""
    lengths: dict[str, int] = {}
    for match in candidates.finditer(text):
        if (length := lengths.get(match[1])) is None:
            if len(lengths) >= MAX_CANDIDATES:
                raise TooLarge(f"the text has more than {MAX_CANDIDATES:,} numbers that resemble a card or an IBAN")
            length = lengths[match[1]] = measure(match[1])
        if length:
            yield match.start(), match.start() + length


def _card_length(written: str) -> int:
    """How much of it is a card's number. The last three digits may be a security code that follows."""
    digits = written.encode("ascii", "ignore").translate(None, b" .-")
    if _is_card(digits) and not (written.isdigit() and _is_a_quantity(written)):
        return len(written)
    return 19 if len(written) > 19 and _is_card(digits[:16]) else 0


def _is_card(digits: bytes) -> bool:
    # Luhn's sum comes first, and without a loop, since a table of numbers has a candidate in every cell.
    total = sum(digits[-1::-2].translate(_PLAIN)) + sum(digits[-2::-2].translate(_DOUBLED))
    return total % 10 == 0 and _ISSUED.fullmatch(digits.decode()) is not None


def _is_a_quantity(digits: str) -> bool:
    """A round number, such as 30 days in nanoseconds, or a power of two or one less."""
    number = int(digits)
    return digits.endswith("000000") or number.bit_count() == 1 or (number + 1).bit_count() == 1


def _ibans(text: str) -> Iterator[_Span]:
    return _confirmed(_IBAN, _iban_length, text)


def _iban_length(written: str) -> int:
    shape = _iban_shape(written[:2].upper())
    # The candidate may run on into the next words; the country's length says where it ends.
    found = shape.match(written) if shape else None
    return found.end() if found and _is_iban(found[0].translate(_NO_SEPARATORS).upper()) else 0


@cache
def _iban_shape(country: str) -> re.Pattern[str] | None:
    layout = numdb.get("iban").info(country)[0][1].get("bban", "")  # such as 8!n10!n
    length = 4 + sum(map(int, re.findall(r"\d+", layout)))
    return re.compile(rf"(?:\W?\w){{{length}}}\b") if layout else None


def _is_iban(number: str) -> bool:
    # The checksum comes first because it is many times cheaper than the full check.
    checksum = int((number[4:] + number[:4]).translate(_LETTER_VALUES)) % 97
    return checksum == 1 and iban.is_valid(number, check_country=False)


def _emails(text: str) -> Iterator[_Span]:
    for domain in _MAIL_DOMAIN.finditer(text):
        at = domain.start()
        mailbox = _MAILBOX.search(text, max(0, at - 64), at)
        if not mailbox or mailbox[1] == "git" or domain[1].lower() in _FILE_ENDINGS:
            continue
        if not _URL_USER.search(text, max(0, at - 256), at):
            yield mailbox.start(1), domain.end()


def _phones(text: str) -> Iterator[_Span]:
    return (match.span() for match in _PHONE.finditer(text) if not _SIGNED_NUMBER.fullmatch(match[0]))
