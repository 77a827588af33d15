"""A value that is known counts as a secret wherever it stands."""

import base64
import json
from urllib.parse import quote

import pytest

from egressguard.content.secrets import known as known_module
from egressguard.content.secrets.known import Known, KnownValues
from egressguard.content.secrets.scanner import Scanner
from egressguard.content.secrets.settings import entries_in, secrets_in
from egressguard.policy import Policy
from egressguard.tools.checker import Checker
from egressguard.tools.unredact import Originals
from egressguard.traffic.protected import secret_lines
from tests.support.tokens import fake
from tests.support.wrappings import REQUESTS, reading

KIND = "credential_assignment"
WORDS, MIXED = b"MapleRiverStone", b"Harbour" + b"7Lights92"


def knowing(*values):
    known = KnownValues()
    known.add(dict.fromkeys(values, Known(KIND)))
    return Scanner(b"key").knowing(known)


def redacted(scanner, body):
    return scanner.redact_body(body, [hit.fingerprint for hit in scanner.scan_body(body)])


def test_it_is_found_in_each_wrapping_and_is_not_protected():
    scanner = knowing(WORDS)
    expected = [(KIND, scanner.scan(WORDS)[0].fingerprint, False)]
    for name, (wrap, headers) in REQUESTS.items():
        hits = scanner.scan_body(wrap(WORDS), **reading(headers))
        assert list({(hit.kind, hit.fingerprint, hit.protected) for hit in hits}) == expected, name


def test_what_is_redacted_beside_its_name_is_redacted_everywhere_under_one_marker():
    scanner = knowing()
    first = redacted(scanner, b"failed with %s, and DB_PASSWORD=%s" % (MIXED, MIXED))
    marker = first.rpartition(b"=")[2]
    assert first == b"failed with %s, and DB_PASSWORD=%s" % (marker, marker) and MIXED not in first
    assert redacted(scanner, b"later: " + MIXED) == b"later: " + marker


def test_the_count_changes_with_each_new_secret_and_with_nothing_else():
    scanner, other = knowing(), knowing(WORDS)
    assert (scanner.known_count, scanner.scan_header("x-note", MIXED)) == (0, [])
    scanner.scan(b"DB_PASSWORD=" + MIXED)
    redacted(scanner, fake("github_token").encode())
    assert scanner.known_count == 0
    redacted(scanner, b"DB_PASSWORD=" + MIXED)
    count = scanner.known_count
    assert count not in (0, other.known_count) and scanner.scan_header("x-note", MIXED)
    redacted(scanner, b"FTP_PASSWORD=" + MIXED)
    assert scanner.known_count == count


def test_a_token_keeps_its_own_kind_and_a_longer_value_is_replaced_whole():
    token, longer = fake("github_token").encode(), MIXED + b" and more words"
    scanner = knowing(token, longer)
    assert [(hit.kind, hit.by_value) for hit in scanner.scan(token)] == [("github_token", False)]
    assert b"more words" not in redacted(scanner, b"DB_PASSWORD=" + longer)


@pytest.mark.parametrize("known", [[], [MIXED + b"@x"], [MIXED + b"@x", MIXED + b"%40x"]])
def test_each_spelling_is_put_back_into_an_edit(known):
    password, scanner, originals = f"{MIXED.decode()}@x", knowing(*known), Originals()
    blob = base64.b64encode(f"the password is {password}".encode()).decode()
    text = f"url: postgres://app:{quote(password)}@db/app\nplain: {password}\nblob: {blob}\n"
    shown = redacted(scanner, text.encode()).decode()
    assert MIXED.decode() not in shown and blob not in shown
    originals.add(json.dumps(text).encode(), scanner)
    tool = Checker(Policy(name="test")).tool("Write")
    assert originals.restored(tool, {"file_path": "a", "content": shown})["content"] == text


def test_traffic_fills_only_its_own_room(monkeypatch):
    monkeypatch.setattr(known_module, "MAX_VALUES", 1)
    known = KnownValues()
    known.add(dict.fromkeys([MIXED, MIXED + b"x"], Known(KIND)), is_from_traffic=True)
    known.add({WORDS: Known(KIND)})
    assert [value in known for value in (MIXED, MIXED + b"x", WORDS)] == [True, False, True]


@pytest.mark.parametrize(
    "name",
    """PGPASSWORD MYSQL_PWD SSHPASS DB_PASS BW_SESSION OP_SESSION_acme REDISCLI_AUTH SECRET_KEY_BASE APP_KEY JWT_SECRET
    clientSecret spring.datasource.password TEST_DB_PASSWORD DB_PASSWORD_PROD AZURE_PAT _authToken""".split(),  # noqa: SIM905
)
def test_names_of_secrets(name):
    assert secrets_in(name, WORDS.decode()) == [WORDS]


@pytest.mark.parametrize(
    "entry",
    """PWD=MapleRiverStone DB_USER=MapleRiverStone SECRET_NAME=MapleRiverStone NEXT_PUBLIC_API_KEY=MapleRiverStone
    DESKTOP_SESSION=Ubuntu-Wayland TOKENIZER=MapleRiverStone STORAGE_KEY=app_settings BYPASS=MapleRiverStone
    DB_PASSWORD=postgres DB_PASSWORD=short TOKEN_SECONDS=31536000
    DB_PASSWORD=change-me-in-production DB_PASSWORD=Password123!
    JWT_SECRET=supersecretkey API_KEY=your-key-goes-here DB_PASSWORD=${OTHER_ONE} DB_PASSWORD=op://vault/item/field
    GOOGLE_APPLICATION_CREDENTIALS=/home/ana/robot DATABASE_URL=postgres://postgres:postgres@db/app""".split(),  # noqa: SIM905
)
def test_what_is_no_secret(entry):
    assert secrets_in(*entry.split("=")) == []


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("postgres://app:Maple%2FRiverStone@db/app", [b"Maple/RiverStone"]),
        ("Server=db;User Id=app;Password=MapleRiverStone;", [WORDS]),
        ("Authorization=Bearer%20MapleRiverStone,team=web", [WORDS]),
    ],
)
def test_a_password_inside_a_value_of_any_name(value, expected):
    assert secrets_in("SETTING", value) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", "PORT=1\nDB_PASSWORD=%s # the main one\n"),
        (".env", "\ufeffDB_PASSWORD='%s'\r\n"),
        (".env", 'this is no entry\n# DB_PASSWORD="%s"\n'),
        (".envrc", "use nix\nexport DB_PASSWORD=%s\n"),
        ("secrets.toml", '[database]\npassword = "%s"\n'),
        ("secrets.yml", "production:\n  password: &main %s\n  broken: [\n"),
        ("compose.override.yml", "environment:\n  - DB_PASSWORD=%s\n"),
        ("appsettings.json", json.dumps({"Db": [{"Password": "%s"}]}, indent="\t")),
        ("master.key", "%s\n"),
    ],
)
def test_settings_files_as_people_save_them(name, content):
    entries = entries_in(name, (content % WORDS.decode()).encode())
    assert [secret for entry in entries for secret in secrets_in(*entry)] == [WORDS]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_that_windows_saved_gives_the_same_secrets(encoding):
    content = "\ufeffDB_PASSWORD=plum-Orbit-4417\r\n".encode(encoding)
    assert entries_in(".env", content) == [("DB_PASSWORD", "plum-Orbit-4417")]
    assert secret_lines(content.strip())[1] == b"plum-Orbit-4417"
