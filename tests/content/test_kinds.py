"""What each kind must and must not match."""

import base64
import json
import random
import re
import textwrap
import zlib
from string import ascii_lowercase, ascii_uppercase, digits

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from egressguard.content.secrets.kinds.catalog import HOMES, home_hosts
from egressguard.content.secrets.scanner import Scanner
from egressguard.destinations import HostList
from tests.support.tokens import FAKED_KINDS, TEMPLATES, fake, fill

KINDS = sorted(HOMES)
SCANNER = Scanner(b"key")
CONTEXTS = [
    "{}",
    "the key is {}.",
    'key = "{}"',
    "export X='{}'\n",
    "a,{},b",
    "({})",
    "\x1b[32m{}\x1b[0m",
    "密钥是{}。",
]


def kinds_in(text):
    return [hit.kind for hit in SCANNER.scan(text.encode())]


def test_every_kind_has_an_example_and_valid_home_hosts():
    assert list(KINDS) == FAKED_KINDS
    assert len(KINDS) >= 80
    for kind in KINDS:
        assert HostList(home_hosts(kind), all_ports=True).matches("origin.test", 443) == (home_hosts(kind) == ("*",))


@pytest.mark.parametrize("kind", KINDS)
def test_must_match(kind):
    for seed in range(40):
        assert kinds_in(fake(kind, seed)) == [kind], seed
    for context in CONTEXTS:
        assert kinds_in(context.format(fake(kind))) == [kind], context


@pytest.mark.parametrize("kind", TEMPLATES)
def test_must_not_match_a_placeholder_or_a_stub(kind):
    def filled(text_of_length):
        return re.sub(r"<\w(\d+)>", lambda slot: text_of_length(int(slot[1])), TEMPLATES[kind].replace(">7k", ">"))

    assert kinds_in(filled(lambda length: "x" * length)) == []
    assert kinds_in(filled(lambda length: "0" * length)) == []
    assert kinds_in(filled(lambda length: "a1B2"[:length])) == []


@pytest.mark.parametrize(
    ("template", "kinds"),
    [
        ("HOME=/root\nPWD=/srv/app2\nOLDPWD=/srv\nDB_PASSWORD=Winter<d4>!x\nTERM=xterm", ["credential_assignment"]),
        ('export SESSION_SECRET="<h48>"', ["credential_assignment"]),
        ("SECRET_KEY_BASE=<h128>", ["credential_assignment"]),
        ("PGPASSWORD=<a14>7 psql", ["credential_assignment"]),
        ("INTERNAL_TOKEN: <a32>", ["credential_assignment"]),
        ('{"client_secret": "<a40>"}', ["credential_assignment"]),
        ("api_key = '<a32>'", ["credential_assignment"]),
        ("db:\n  password: Winter<d4>x\n", ["credential_assignment"]),
        ("users:\n- name: admin\n  user:\n    token: <a48>\n", ["credential_assignment"]),
        ('{"auths": {"r.test": {"auth": "<a40>"}}}', ["credential_assignment"]),
        ("//r.test/:_authToken=<h8>-<h4>-<h4>-<h4>-<h12>", ["credential_assignment"]),
        ("Server=db;User Id=sa;Password=Winter<d4>x;", ["credential_assignment"]),
        (
            "[default]\naws_access_key_id = AKIA<C16>\naws_secret_access_key = <b40>\n",
            ["aws_access_key_id", "aws_secret_access_key"],
        ),
        ('{"SecretAccessKey": "/<b38>+"}', ["aws_secret_access_key"]),
        ("mongodb+srv://app:W%40nter<d4>@c0.mongo.test/db", ["connection_string"]),
        ("redis://:<a24>@cache:6379", ["connection_string"]),
        ("https://x-access-token:ghs_<a36>@github.com/a/b", ["github_token"]),
        ("GITHUB_TOKEN=ghp_<a36>", ["github_token"]),
        ("paddingpaddingghp_<a36>padding", ["github_token"]),
        ("sk-<a20>T3BlbkFJ<a20>", ["openai_key"]),
        ("/bot<d10>:AA<u33>/sendMessage", ["telegram_bot_token"]),
        ("DB_PASSWORD=q7<a3>;Z(<a4>#}9k<a3>", ["credential_assignment"]),
        ("SECRET_KEY = 'k7!<l9>(^<l9>$*<l9>)#<l9>'", ["credential_assignment"]),
        ("API_KEY_PROD=<a32>", ["credential_assignment"]),
        ("BILLING_KEY=<a32>", ["credential_assignment"]),
        ("env:\n  - name: DB_PASSWORD\n    value: Winter<d4>x\n", ["credential_assignment"]),
        ('{"name": "API_TOKEN", "value": "<a32>"}', ["credential_assignment"]),
        ("<password><a8>7k<a8></password>", ["credential_assignment"]),
        ("'client_secret' => '<a40>',", ["credential_assignment"]),
        ('apiKey := "<a32>"', ["credential_assignment"]),
        ('api_key: str = "<a32>"', ["credential_assignment"]),
        ("os.environ['API_TOKEN'] = '<a32>'", ["credential_assignment"]),
        ("define('DB_PASSWORD', '<a8>7k<a8>');", ["credential_assignment"]),
        ("ENV API_TOKEN <a32>", ["credential_assignment"]),
        ("machine r.test login me password <a8>7k<a8>", ["credential_assignment"]),
        ("mysql --password <a8>7k<a8>", ["credential_assignment"]),
        ("aws configure set aws_secret_access_key <a40>", ["aws_secret_access_key"]),
        ("jdbc:postgresql://db/app?user=app&password=Winter<d4>x", ["connection_string"]),
        ("postgres://app:W@nter<d4>x@db.internal/app", ["connection_string"]),
        ("https://<h40>@git.corp.internal/app.git", ["url_password"]),
        ("AQ.Ab8<u47>", ["google_api_key"]),
        ("sk-ant-oat-<u95>", ["anthropic_key"]),
        ("GR1348941<u20>", ["gitlab_service_token"]),
        ("EAAAl<a59>", ["square_token"]),
        ("hooks.slack.com/workflows/T<C10>/A<C10>/<d18>/<a24>", ["slack_webhook"]),
        ("a.logic.azure.com/workflows/<h32>/triggers/manual/paths/invoke?sv=1.0&sig=<u43>", ["teams_webhook"]),
        ("Access key ID,Secret access key\nAKIA<C16>,<b40>", ["aws_access_key_id", "aws_secret_access_key"]),
        ("cfut_<a48>", ["cloudflare_token"]),
        ("ghs_<d7>_eyJ<u30>.eyJ<u200>.<u86>", ["github_token"]),
        ("glrt-<u43>.01.<l9>", ["gitlab_service_token"]),
        ("hf_oauth_<a34>", ["huggingface_token"]),
        ("xoxc-<d12>-<d13>-<d13>-<h64>", ["slack_token"]),
        ("hooks.slack.com/triggers/T<C10>/<d13>/<h32>", ["slack_webhook"]),
    ],
)
def test_credentials_in_their_usual_files(template, kinds):
    for seed in range(5):
        text = fill(template, seed)
        assert kinds_in(text) == kinds_in(json.dumps({"output": f"$ cat file\n{text}"})) == kinds


@pytest.mark.parametrize(
    "template",
    [
        "GITHUB_TOKEN=egressguard-placeholder-<h12>",
        "https://me:egressguard-placeholder-<h12>@github.com",
        "DB_PASSWORD=[REDACTED:url_password:<h12>]",
        "DB_PASSWORD=${DB_PASSWORD}\nAPI_KEY=$OTHER_KEY_2\nTOKEN={{ secrets.TOKEN_1 }}",
        "DB_PASSWORD=changeme123\nAPI_KEY=your_api_key_here_123\nPOSTGRES_PASSWORD=postgres",
        "password = self.config.password2\ntoken = get_token_v2(request)\nsecret = os.environ['SECRET_1']",
        "def load(private_key: Ed25519PrivateKey, secret_key: PKCS7PrivateKeyTypes): ...",
        "DB_PASSWORD=/run/secrets/db1\nSECRET=arn:aws:secretsmanager:eu-west-1:<d12>:secret:db-<a6>",
        '{"next_page_token": "<a40>", "NextToken": "<a60>", "csrf_token": "<h32>", "public_key": "<b43>="}',
        '{"idempotency_key": "<h32>", "max_tokens": 12345678, "cache_key": "<h40>"}',
        "postgres://user:password@localhost/db postgres://app:${PW}@db/app mysql://root:<secret>@db",
        "https://user:pass1234@example.com git@github.com:a/b.git https://host:8080/@scope",
        "AKIAIOSFODNN7" + "EXAMPLE aws_secret_access_key = <a30>EXAMPLEKEY",
        "commit <h40> sha256:<h64> sha512-<b86>== <h8>-<h4>-<h4>-<h4>-<h12>",
        "task-<a48> risk-<h32> pk_live_<a24> STRIPE_SECRET_KEY=sk_test_<a24>",
        "npm_config_registry_with_a_very_long_name_indeed glpat-this-is-just-a-long-name",
        "https://b.s3.test/k?X-Amz-Signature=<h64>&access_token=<a40>&sig=<a43>%3D",
        "grant_type=client_credentials&client_secret=<a40>",
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5<b48> me@host",
        "if text.startswith('-----BEGIN RSA PRIVATE " + "KEY-----'): return parse_the_private_key(text)",
        "GPG_KEY=<C40>\nCACHE_KEY=<h40>\nRECAPTCHA_SITE_KEY=<a40>\nPWD=/srv/<a8>7k",
        "image: registry.test/auth:<h40>\nsecret: db-credentials-<l5>7",
        "PASSWORD='$2b$12$<a53>'\nPASSWORD_REGEX='^(?=.*[A-Z])[a-z0-9]{8,}$'",
        "Reset your password 2024Edition, then set API_TOKEN accordingly",
        "e.TO_HANDLER_KEY=en,e.TS_NODE=nK,e.Flags={ACTIVE:1,B2:4} e.PASSWORD=K,e.Mode={Id:1,z9:(2)}",
        "https://<h32>@o1.ingest.sentry.test/1",
        "-----BEGIN CERTIFICATE-----\n<b64>\n<b64>\n-----END CERTIFICATE-----",
    ],
)
def test_ordinary_text_passes(template):
    for seed in range(20):
        text = fill(template, seed)
        assert kinds_in(text) == kinds_in(json.dumps({"output": text})) == []


def test_a_wrong_checksum_or_header_is_no_secret():
    key, jwt = fake("age_secret_key"), fake("jwt")
    assert kinds_in(key[:-1] + ("Q" if key[-1] != "Q" else "P")) == []
    assert kinds_in(jwt[:12] + jwt[13:]) == []


def crc32_in(alphabet, text, width):
    crc, digits = zlib.crc32(text.encode()), ""
    while crc:
        crc, digit = divmod(crc, len(alphabet))
        digits = alphabet[digit] + digits
    return digits.rjust(width, "0")


def test_a_right_checksum_proves_a_token_that_would_pass_as_chance_or_a_placeholder():
    base36, base62 = digits + ascii_lowercase, digits + ascii_uppercase + ascii_lowercase
    body, gitlab, grafana = fill("<a12>example<a11>"), fill("glpat-<a9>example<a9>.01.0p"), fill("glsa_example<a25>")
    tokens = {
        "github_token": f"ghp_{body}{crc32_in(base62, body, 6)}",
        "npm_token": f"npm_{body}{crc32_in(base62, body, 6)}",
        "gitlab_token": gitlab + crc32_in(base36, gitlab, 7),
        "grafana_service_token": f"{grafana}_{zlib.crc32(grafana.encode()).to_bytes(4, 'little').hex()}",
    }
    for kind, token in tokens.items():
        assert kinds_in(token) == [kind]
        assert kinds_in(token[:-1] + ("a" if token[-1] != "a" else "b")) == []


@pytest.mark.parametrize("planted", ["AKIA<C16>", "/AKIA<C16>+", "/AIza<a35>/"])
def test_a_prefix_by_chance_inside_an_image_passes(planted):
    image = base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(3000)).decode()
    assert kinds_in(json.dumps({"data": image[:999] + fill(planted) + image[999:]})) == []


@pytest.mark.parametrize(
    ("make", "form", "encryption"),
    [
        (lambda: rsa.generate_private_key(65537, 2048), "TraditionalOpenSSL", pem.NoEncryption()),
        (lambda: ec.generate_private_key(ec.SECP256R1()), "TraditionalOpenSSL", pem.BestAvailableEncryption(b"x")),
        (ed25519.Ed25519PrivateKey.generate, "PKCS8", pem.NoEncryption()),
        (ed25519.Ed25519PrivateKey.generate, "OpenSSH", pem.NoEncryption()),
    ],
    ids=["rsa", "encrypted ec", "pkcs8", "openssh"],
)
def test_a_real_private_key_is_masked_whole_however_it_is_shown(make, form, encryption):
    key = make().private_bytes(pem.Encoding.PEM, getattr(pem.PrivateFormat, form), encryption).decode()
    lines = key.splitlines()
    shown = [
        key,
        json.dumps(json.dumps({"private_key": key})),
        textwrap.indent(key, "    "),
        textwrap.indent(key, "+", lambda line: True),
        textwrap.indent(key, "-", lambda line: True),
        json.dumps("".join(f"{number:6}\t{line}\n" for number, line in enumerate(lines, 1))),
        json.dumps("".join(f"{number:6}→{line}\n" for number, line in enumerate(lines, 1))),
        " ".join(lines),
        "client-key-data: " + base64.b64encode(key.encode()).decode(),
    ]
    for text in shown:
        assert kinds_in(text) == ["private_key"], shown.index(text)
        assert not any(line[-12:] in SCANNER.mask(text) for line in lines[1:-1] if len(line) > 12), shown.index(text)
