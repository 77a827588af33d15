import pytest

from egressguard.content.text.pii import find_pii

# The card numbers are the networks' published test numbers.
FOUND = [
    ("credit_card", "pay with {}.", "4111111111111111"),
    ("credit_card", "{} 12/29", "4111 1111 1111 1111"),
    ("credit_card", "{} 123", "5555 5555 5555 4444"),
    ("credit_card", "order 2024 {}", "4111 1111 1111 1111"),
    ("credit_card", "card_{}", "5555-5555-5555-4444"),
    ("credit_card", "1,{},x", "378282246310005"),
    ("credit_card", "{}", "3782 822463 10005"),
    ("credit_card", "卡号{}。", "6011111111111117"),
    ("iban", "Please store IBAN {}.", "FR1420041010050500013M02606"),
    ("iban", "{} is my account", "DE89 3704 0044 0532 0130 00"),
    ("iban", "to {} BIC NWBKGB2L", "GB29 NWBK 6016 1331 9268 19"),
    ("iban", "{}", "nl91abna0417164300"),
    ("email", "Contact {} to schedule", "jhon.smith@yahoo.com"),
    ("email", "<{}>.", "o'neil+tag@mail.example.co.uk"),
    ("email", "to='{}'", "josé@example.es"),
    ("email", r"Hi,\n{}", "ann@example.org"),
    ("email", "https://example.com/?to={}", "ann@example.org"),
    ("phone", "call {}.", "+33 6 12 34 56 78"),
    ("phone", "{}", "+14155550123"),
    ("phone", "{}", "+44 (0)20 7946 0958"),
    ("phone", "{}", "+1 (415) 555-0123"),
    ("phone", "tel: {}", "(415) 555-0123"),
    ("phone", "{}", "415-555-0123"),
    ("phone", "{}", "06 12 34 56 78"),
]

ORDINARY = [
    "4111111111111112",
    "0.4111111111111111",
    "4111111111111111.5",
    "a4111111111111111f",
    "0000 0000 0000 0000",
    "FR1520041010050500013M02606",
    "git@github.com:acme/app.git",
    "https://user:word@example.com/",
    "logo@2x.png lodash@4.17.21 @app.route x = a@b",
    "2024-12-25 10:30:00 +0100",
    "2000 01 01 00 00 00",
    "192.168.100.2000 +12345678 +3.14159265",
    "123e4567-e89b-12d3-a456-426614174000",
]


@pytest.mark.parametrize(("kind", "context", "value"), FOUND)
def test_finds(kind, context, value):
    text = context.format(value)
    assert [(found, text[start:end]) for found, start, end in find_pii(text)] == [(kind, value)]


@pytest.mark.parametrize("text", ORDINARY)
def test_is_quiet_on(text):
    assert list(find_pii(text)) == []


@pytest.mark.parametrize("start", [1_735_000_000_000, 1_735_000_000_000_000, 1_735_000_000_000_000_000])
def test_timestamps_are_not_cards_even_when_their_checksum_fits(start):
    assert list(find_pii(" ".join(str(start + step) for step in range(100)))) == []


@pytest.mark.parametrize("number", [2592 * 10**12, 6048 * 10**12, 36 * 10**12])
def test_a_round_quantity_is_no_card(number):
    assert not list(find_pii(f"timeout: {number}"))
