"""Secrets that their surroundings reveal, hide or excuse."""

import base64
import json
from urllib.parse import quote

import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard import Guard
from egressguard.content.secrets.prefilter import Prefilter
from egressguard.content.secrets.scanner import Scanner
from tests.support.tokens import fake, fill

SCANNER = Scanner(b"key")
PASSWORD = fill("<a7>7k<a7>")
LISTINGS = {
    "plain": "{line}",
    "cat -n": "{number:6}\t{line}",
    "arrow": "{number:6}→{line}",
    "bar": "{number:4} | {line}",
    "bat": "{number:4}   │ {line}",
    "grep -n": "{number}:{line}",
    "grep -rn -A": "deploy/app.yaml-{number}-{line}",
    "codex": "L{number}: {line}",
    "diff": "+{line}",
    "comment": "# {line}",
}
STATE = """"type": "random_password",
"instances": [{
  "attributes": {
    "id": "none",
    "length": 16,
    "min_upper": 0,
    "numeric": true,
    "result": "%s",
"""


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def as_sent(text):
    return [text, json.dumps({"output": text}), json.dumps({"output": text}, ensure_ascii=False)]


def listed(text, form):
    return "".join(form.format(number=number, line=line) + "\n" for number, line in enumerate(text.splitlines(), 98))


@pytest.mark.parametrize("form", LISTINGS.values(), ids=LISTINGS)
@pytest.mark.parametrize(
    "text",
    [
        f"env:\n  - name: DB_PASSWORD\n    value: {PASSWORD}",
        f'env:\n- name: API_TOKEN\n  value: "{PASSWORD}"',
        json.dumps({"name": "DB_PASSWORD", "value": PASSWORD}, indent=2),
        json.dumps({"db_password": {"value": PASSWORD}}, indent=2),
        f"machine r.test\n  login me\n  password {PASSWORD}",
        f"<key>Password</key>\n<string>{PASSWORD}</string>",
        f'variable "db_password" {{\n  type    = string\n  default = "{PASSWORD}"\n}}',
        f"curl -s https://r.test \\\n  -u me:{PASSWORD}",
        STATE % PASSWORD,
        fake("private_key").replace(fake("private_key")[100:116], PASSWORD),
        fake("putty_private_key")[:-16] + PASSWORD,
    ],
    ids=range(11),
)
def test_a_listing_hides_nothing(text, form):
    for sent in as_sent(listed(text, form)):
        assert PASSWORD not in SCANNER.mask(sent)


@pytest.mark.parametrize(
    "template",
    [
        "   - name: DB_PASSWORD\n-    value: Winter2031x\n+    value: {}",
        "curl -u deploy:{} https://r.test",
        "curl -fsSu 'deploy:{}' https://r.test",
        'curl -X POST https://r.test --user="deploy:{}"',
        "curl https://r.test -u {0}{0}:",
        "curl -H 'Authorization: Bearer {0}{0}' https://r.test",
        "mysql -h db -u app -p{} shop",
        "sshpass -p '{}' ssh me@r.test",
        "docker login -u me -p {} r.test",
        "redis-cli -h cache -a {} ping",
        "http -a me:{} r.test",
        "https --auth 'me:{}' r.test",
        '{{"type": "random_password", "name": "db", "instances": [{{"attributes": {{"result": "{}"}}}}]}}',
        'requests.get(url, auth=("me", "{}"))',
        "CREATE USER app WITH PASSWORD '{}';",
        'os.getenv("DB_PASSWORD", "{}")',
        "os.environ.get(\"API_TOKEN\",'{}')",
        'config("DB_PASSWORD", default="{}")',
        'os.getenv("DB_PASSWORD") or "{}"',
        'process.env.DB_PASSWORD || "{}"',
        "process.env.API_KEY ?? '{}'",
        'ENV["DB_PASSWORD"] || "{}"',
        "getenv('DB_PASSWORD') ?: '{}'",
        'env::var("DB_PASSWORD").unwrap_or("{}".into())',
        "psql ${{DB_PASSWORD:-{}}}",
        "url: ${{DB_PASSWORD:{}}}",
        "db.internal:5432:shop:app:{}\n",
        "*:*:*:app:{}",
    ],
)
def test_a_login_is_found_and_masked_exactly(template):
    for sent in as_sent(template.format(PASSWORD)):
        start, end, _ = SCANNER.spans(sent)[-1]
        assert sent[start:end] in (PASSWORD, PASSWORD * 2)
        assert not SCANNER.scan(SCANNER.mask(sent).encode())


@pytest.mark.parametrize(
    "template", ["> Authorization: Basic {}", '{{"authorization": "basic {}"}}', "proxy-authorization=Basic {}"]
)
def test_a_basic_login_has_its_passwords_fingerprint(template):
    [named] = SCANNER.scan(f"DB_PASSWORD={PASSWORD}".encode())
    for sent in as_sent(template.format(encoded(f"me:{PASSWORD}"))):
        assert [hit.fingerprint for hit in SCANNER.scan(sent.encode())] == [named.fingerprint]
        assert not SCANNER.scan(SCANNER.redact_body(sent.encode(), [named.fingerprint]))
    with_a_token = template.format(encoded(f"me:{fake('github_token')}"))
    assert [hit.kind for hit in SCANNER.scan(with_a_token.encode())] == ["github_token"]


def test_a_generated_password_with_punctuation_is_redacted_whole():
    body = json.dumps({"output": STATE % rf"{PASSWORD}\u003c)\u0026}}zq"}).encode()
    [hit] = SCANNER.scan_body(body)
    redacted = json.loads(SCANNER.redact_body(body, [hit.fingerprint]))
    assert redacted["output"] == STATE % f"[REDACTED:{hit.kind}:{hit.fingerprint}]"


SIGNED = (
    "https://b.s3.test/k?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=ASIA<C16>%2F20310101%2Fus-east-1%2Fs3%2F"
    f"aws4_request&X-Amz-Security-Token={quote(fake('aws_session_token'), safe='')}&X-Amz-Signature=<h64>"
)


@pytest.mark.parametrize(
    "template",
    [
        SIGNED,
        SIGNED.replace("&", "&amp;"),
        SIGNED.replace("&", r"\u0026"),
        "https://b.s3.test/k?AWSAccessKeyId=AKIA<C16>&Expires=<d10>&Signature=<a27>%3D",
        f"https://private-user-images.githubusercontent.com/1/a.png?jwt={fake('jwt')}",
        "kind: SealedSecret\nspec:\n  encryptedData:\n    password: AgB<b725>\n    API_TOKEN: AgC<b760>=",
        "DB_PASSWORD=encrypted:B<b130>\nAPI_TOKEN=vault:v1:<b60>\npassword: '{cipher}AQ<a60>'",
        f"data:\n  password: {encoded('password')}\n  DB_PASSWORD: {encoded('changeme')}\n  pwd: {encoded('admin123')}",
        f"Authorization: Basic {encoded('user:password')}\nAuthorization: Basic {encoded('Aladdin:open sesame')}",
        'curl -u "$USER:$TOKEN1" a.test; curl -u me:${PASS_1} a.test; curl -u user:password1 a.test',
        "curl a.test\ndocker run -u app1:group1234 -p 8080:8080 mysql -p 3306:3306",
        'Authorization: Bearer YOUR_ACCESS_TOKEN_GOES_HERE_1\nfields = ["password", "Address2Line"]',
        'os.getenv("DB_PASSWORD", "postgres"); os.getenv("TOKEN", "/run/secrets/token1"); ${DB_PASSWORD:?Needs1value}',
        "    12\t- name: DB_PASSWORD\n    13\t  valueFrom: {}\n    14\t- name: REGION\n    15\t  value: europe-west4",
        STATE.replace("random_password", "random_string") % "<a16>",
        '{"jsonrpc": "2.0", "result": "<a32>"}',
        "commit 4b1d<h38> EAAAAAEAAAA<a53>",
    ],
    ids=lambda template: template[:40],
)
def test_what_is_meant_to_be_shared_passes(template):
    for seed in range(5):
        for sent in as_sent(fill(template, seed)):
            assert not SCANNER.scan(sent.encode())


def test_a_signed_link_excuses_nothing_else():
    text = fill(f"{SIGNED}&note={fake('github_token')}\nAWS_ACCESS_KEY_ID=AKIA<C16>")
    assert [hit.kind for hit in SCANNER.scan(text.encode())] == ["github_token", "aws_access_key_id"]


def supabase_key(role):
    parts = [{"alg": "HS256"}, {"iss": "supabase", "role": role}]
    return ".".join([*(encoded(json.dumps(part)).rstrip("=") for part in parts), fill("<a43>")])


@pytest.mark.parametrize(
    ("template", "action"),
    [
        ('const config = {\n  apiKey: "KEY",\n  authDomain: "a.firebaseapp.com",\n};', "warn"),
        ("VITE_FIREBASE_API_KEY=KEY", "warn"),
        ('{"mobilesdk_app_id": "1:2", "api_key": [{"current_key": "KEY"}]}', "warn"),
        ('<script src="https://maps.googleapis.com/maps/api/js?v=3&key=KEY">', "warn"),
        (f"SUPABASE_KEY={supabase_key('anon')}", "warn"),
        (f"SUPABASE_KEY={supabase_key('service_role')}", "review"),
        ('const config = { apiKey: "KEY" };', "review"),
        ("FIREBASE_AUTH_DOMAIN=a.firebaseapp.com\nGEMINI_API_KEY=KEY", "review"),
    ],
)
def test_a_web_key_warns_where_its_surroundings_show_it(template, action):
    for sent in as_sent(
        template.replace("=KEY", "=" + fake("google_api_key")).replace('"KEY', '"' + fake("google_api_key"))
    ):
        assert Guard().scan_tool_call("http_post", {"url": "https://a.example", "body": sent}).action == action


OWN_PATTERNS = [
    r"\bab_[a-c0-9]{2}\b",
    r"(?i)AB\s+c",
    r"(?m)^a.b$",
    r'a"[^"]{1,3}"',
    r"a\\b|é{2}",
    r"[[:alpha:]]\pL\x{1F600}",
    r"(?P<x>a|b_)+?\d",
    r"\Qa.\E",
    r"[]a]\W{2,}c",
]


@pytest.mark.parametrize("pattern", OWN_PATTERNS)
def test_the_first_look_misses_no_match_of_ones_own_pattern(pattern):
    prefilter, exact = Prefilter([pattern]), re2.compile(pattern)
    assert not prefilter.may_match(b"--") or "\\Q" in pattern

    @settings(derandomize=True, max_examples=100, deadline=None)
    @given(st.from_regex(r'(ab_|ab|[abc1."\\ \n\té😀\x01]){1,8}', fullmatch=True))
    def check(text):
        if exact.search(text):
            assert all(prefilter.may_match(sent.encode()) for sent in [*as_sent(text), json.dumps(json.dumps(text))])

    check()


@pytest.mark.parametrize(
    ("pattern", "text"),
    [(r"\bacme_\d{4}\b", "x\nacme_1234"), (r'id:\s+"é\w+"', 'id:\n\t"éab"'), (r"a/b<\d{3}", "a/b<123")],
)
def test_ones_own_pattern_is_found_in_json(pattern, text):
    sent = json.dumps({"text": "padding " * 50 + text}).replace("/", r"\/").replace("<", r"\u003c")
    assert [hit.kind for hit in Scanner(b"key", {"own": pattern}).scan_body(sent.encode())] == ["own"]
