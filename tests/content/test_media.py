"""Sound and pictures in base64 are far from random, so a short prefix turns up in them. It is never a secret."""

import base64
import io
import json
import random
import struct
import wave
from urllib.parse import quote

import pytest

from egressguard.content.secrets.scanner import Scanner
from tests.support.tokens import fake

SCANNER = Scanner(b"key")
SPELLINGS = {
    "plain": lambda data: base64.b64encode(data).decode(),
    "URL-safe": lambda data: base64.urlsafe_b64encode(data).decode(),
    "data URL": lambda data: "data:audio/wav;base64," + base64.b64encode(data).decode(),
    "wrapped": lambda data: base64.encodebytes(data).decode(),
    "wrapped with CRLF": lambda data: base64.encodebytes(data).decode().replace("\n", "\r\n"),
    "wrapped in JSON": lambda data: json.dumps(base64.encodebytes(data).decode()),
    "as PHP escapes it": lambda data: base64.b64encode(data).decode().replace("/", "\\/"),
    "as .NET escapes it": lambda data: base64.b64encode(data).decode().replace("+", "\\u002B"),
    "in a form": lambda data: quote(base64.b64encode(data), safe=""),
}


def hiss(seed, samples):
    chance = random.Random(seed)
    return struct.pack(f"<{samples}h", *(round(chance.gauss(16, 7)) for _ in range(samples)))


def wav(samples):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(samples)
    return file.getvalue()


@pytest.fixture(scope="module")
def recordings():
    return [wav(hiss(seed, 8000)) for seed in range(40)]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_quiet_recordings_hold_no_secret(recordings, spelling):
    assert [hit for sound in recordings for hit in SCANNER.scan_body(SPELLINGS[spelling](sound).encode())] == []


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("kind", ["facebook_token", "aws_access_key_id"])
def test_samples_that_spell_a_token_pass_at_the_start_middle_or_end_of_raw_sound(kind, spelling):
    text = f"///{fake(kind)}/"
    spelled, silence = base64.b64decode(text + "/" * (-len(text) % 4)), bytes(57 * 8)
    for sound in (spelled + silence, silence + spelled + silence, silence + spelled):
        assert SCANNER.scan_body(SPELLINGS[spelling](sound).encode()) == []


@pytest.mark.parametrize("kind", ["facebook_token", "aws_access_key_id"])
@pytest.mark.parametrize("layout", ["{sound}\n{token}\n{sound}", "{sound} {token}", "{token},{sound}"])
@pytest.mark.parametrize("spelling", ["plain", "wrapped"])
def test_a_token_beside_a_recording_is_redacted_and_the_sound_is_untouched(recordings, kind, layout, spelling):
    sound = SPELLINGS[spelling](recordings[0]).rstrip("=\n")
    body = json.dumps(layout.format(sound=sound, token=fake(kind))).encode()
    [hit] = SCANNER.scan_body(body)
    redacted = json.loads(SCANNER.redact_body(body, {hit.fingerprint}))
    assert redacted == layout.format(sound=sound, token=f"[REDACTED:{kind}:{hit.fingerprint}]")
