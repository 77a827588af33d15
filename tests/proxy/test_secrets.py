"""Secrets, protected values and redaction, through the running proxy."""

import base64
import gzip
import hashlib
import hmac
import json
import os

import pytest
from backports import zstd

from tests.support.origin import eventually
from tests.support.tokens import fake

RULE = "X-Egressguard-Rule"
TOKEN = fake("github_token")
JSON = {"Content-Type": "application/json"}
PROVIDERS = {
    "allowed_domains": ["api.github.com:*", "api.anthropic.com:*", "origin.test:*"],
    "private_hosts": ["127.0.0.1"],
}


def chunks(body, size=1000):
    return (body[start : start + size] for start in range(0, len(body), size))


@pytest.mark.parametrize(
    "parts",
    [
        {"content": f"token={TOKEN}"},
        {"path": f"/{TOKEN}/x"},
        {"path": f"/?q={TOKEN}"},
        {"path": f"/?access_token={TOKEN}"},
        {"host": f"{TOKEN.encode().hex()[:40]}.{TOKEN.encode().hex()[40:]}.origin.test"},
        {"headers": {"X-Note": TOKEN}},
        {"headers": {TOKEN: "1"}},
        {"headers": {"Authorization": f"Bearer {TOKEN}"}},
        {"headers": {"Authorization": "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()}},
    ],
    ids=["body", "path", "query", "query credential", "host", "header", "header name", "bearer", "basic"],
)
def test_a_token_anywhere_is_refused_and_written_nowhere(proxy, plain_origin, parts):
    url = plain_origin.url(parts.get("path", "/"), parts.get("host", "origin.test"))
    with proxy.client() as client:
        response = client.post(url, content=parts.get("content"), headers=parts.get("headers"))

    assert (response.status_code, response.headers[RULE], plain_origin.connections) == (403, "secret_in_egress", 0)
    [record] = proxy.records()
    assert record["findings"][0]["fingerprint"] in response.text
    written = response.text + json.dumps(record) + proxy.stderr + proxy.cli("approvals", "list", "--json").stdout
    assert TOKEN.lower() not in written.lower()
    assert TOKEN.encode().hex()[:40] not in written


@pytest.mark.parametrize("place", ["params", "headers"])
def test_a_head_that_is_nested_past_the_limit_is_unreadable_and_on_record(proxy, origin, place):
    wrapped = TOKEN.encode()
    for _ in range(12):
        wrapped = base64.b64encode(wrapped)
    with proxy.client() as client:
        response = client.get(origin.url(), **{place: {"note": wrapped.decode()}})
    assert (response.status_code, response.headers[RULE]) == (400, "request_unreadable")
    [record] = proxy.records(host="origin.test")
    assert wrapped[:40].decode() not in json.dumps(record)


def test_a_token_in_a_label_stays_out_of_the_log(proxy, origin):
    with proxy.client(headers={"X-Agent-Session": TOKEN, "X-Agent-Name": TOKEN}) as client:
        assert client.get(origin.url()).status_code == 200
    assert TOKEN not in json.dumps(proxy.records())


def test_a_provider_s_key_may_go_to_it_as_a_credential_and_only_so(proxy, origin):
    proxy.set_policy(PROVIDERS)
    url = origin.url(host="api.github.com")
    with proxy.client(headers={"Authorization": f"Bearer {TOKEN}"}) as client:
        assert client.get(url).status_code == 200
        assert client.post(url, content=TOKEN).status_code == 403
        assert client.get(url, headers={"User-Agent": TOKEN}).status_code == 403
        assert client.get(origin.url(host="api.anthropic.com")).status_code == 403
    assert len(origin.requests) == 1


def test_an_ordinary_bearer_token_cookie_and_jwt_pass(proxy, origin):
    opaque = base64.urlsafe_b64encode(hashlib.sha256(b"seed").digest()).decode()
    with proxy.client() as client:
        for value in (opaque, fake("jwt")):
            headers = {"Authorization": f"Bearer {value}", "Cookie": f"session_token={value}", "X-Api-Key": value}
            assert client.get(origin.url(f"/?access_token={value}"), headers=headers).status_code == 200


def test_a_jwt_in_a_body_passes_only_to_the_host_that_the_policy_names(proxy, origin):
    proxy.set_policy({"secrets": {"allow": [{"kind": "jwt", "to": ["login.origin.test:*"]}]}})
    form = {"grant_type": "refresh_token", "refresh_token": fake("jwt")}
    with proxy.client() as client:
        assert client.post(origin.url("/oauth/token", "login.origin.test"), data=form).status_code == 200
        assert client.post(origin.url("/oauth/token"), data=form).status_code == 403


def test_a_sigv4_request_and_a_presigned_url_pass_with_their_signed_parts_intact(proxy, origin):
    def signature(path, headers, body):
        signed = [path, *(headers[name] for name in ("host", "x-amz-date", "x-amz-security-token"))]
        return hmac.new(b"key", "\n".join(signed).encode() + body, "sha256").hexdigest()

    scope = f"{fake('aws_access_key_id')}/20260101/us-east-1/s3/aws4_request"
    headers = {"host": f"origin.test:{origin.port}", "x-amz-date": "20260101T000000Z"}
    headers["x-amz-security-token"] = fake("aws_session_token")
    signed = signature("/a%2Fb//c?z=1&a=", headers, b"data")
    headers["Authorization"] = f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature={signed}"
    with proxy.client() as client:
        assert client.put(origin.url("/a%2Fb//c?z=1&a="), headers=headers, content=b"data").status_code == 200
        assert (
            client.get(origin.url(), params={"X-Amz-Credential": scope, "X-Amz-Signature": signed}).status_code == 200
        )
    received = origin.requests[0]
    assert signature(received.path, received.headers, received.body) == signed


def test_a_clean_zstd_body_arrives_byte_for_byte(proxy, origin):
    body = zstd.compress(json.dumps({"input": "hello " * 10_000}).encode())
    with proxy.client() as client:
        assert client.post(origin.url(), content=body, headers={**JSON, "Content-Encoding": "zstd"}).status_code == 200
    assert origin.requests[0].body == body


@pytest.mark.parametrize("framing", [bytes, chunks])
def test_every_size_is_enforced_alike(proxy, origin, framing):
    limit = 300_000
    proxy.set_policy({"limits": {"max_body_bytes": limit}})
    with proxy.client() as client:
        for size in (4096, 4097, 65_536, 65_537, 262_145, limit):
            clean = b"." * size
            assert client.post(origin.url(), content=framing(clean)).status_code == 200
            assert origin.requests.pop().body == clean
            assert client.post(origin.url(), content=framing(clean[len(TOKEN) :] + TOKEN.encode())).status_code == 403
        assert client.post(origin.url(), content=framing(b"." * (limit + 1))).status_code == 413
        bomb = gzip.compress(bytes(limit + 1))
        assert client.post(origin.url(), content=framing(bomb), headers={"Content-Encoding": "gzip"}).status_code == 413
    assert origin.requests == []


class TestStreamedUploads:
    CLEAN = b"an ordinary line of text\n" * 100_000

    @pytest.fixture(autouse=True)
    def _marked(self, proxy):
        proxy.set_policy({"limits": {"max_body_bytes": 100_000}, "stream_uploads": ["origin.test:*"]})

    @pytest.mark.parametrize("framing", [bytes, chunks])
    def test_a_clean_one_arrives_whole(self, proxy, origin, framing):
        with proxy.client() as client:
            assert client.put(origin.url(), content=framing(self.CLEAN)).status_code == 200
            assert client.put(origin.url(host="a.origin.test"), content=framing(self.CLEAN)).status_code == 413
        assert [request.body for request in origin.requests] == [self.CLEAN]

    @pytest.mark.parametrize("framing", [bytes, chunks])
    @pytest.mark.parametrize("after", [b"", CLEAN], ids=["at the end", "in the middle"])
    def test_no_byte_of_a_secret_leaves(self, proxy, origin, framing, after):
        with proxy.client() as client:
            response = client.put(origin.url(), content=framing(self.CLEAN + TOKEN.encode() + b"\n" + after))
        assert (response.status_code, response.headers[RULE]) == (403, "secret_in_egress")
        [received] = eventually(lambda: origin.requests)
        assert not received.complete
        assert self.CLEAN.startswith(received.body)


class TestRedaction:
    @pytest.fixture(autouse=True)
    def _redacting(self, proxy):
        self.policy = {"secrets": {"redact_for": ["origin.test:*"], "protect_env": ["DB_PASSWORD"]}}
        proxy.set_policy(self.policy)

    def test_an_old_turn_is_redacted_the_same_way_every_time(self, proxy, origin, real_values):
        turns = [{"role": "user", "content": f"key:\n{TOKEN}\npassword {real_values['DB_PASSWORD']}"}]
        with proxy.client() as client:
            assert client.post(origin.url(), json={"messages": turns}).status_code == 200
            packed = gzip.compress(json.dumps({"messages": [*turns, {"role": "user", "content": "go on"}]}).encode())
            assert (
                client.post(origin.url(), content=packed, headers={**JSON, "Content-Encoding": "gzip"}).status_code
                == 200
            )
        first, second = json.loads(origin.requests[0].body), json.loads(gzip.decompress(origin.requests[1].body))
        assert first["messages"][0] == second["messages"][0]
        assert first["messages"][0]["content"].count("[REDACTED:") == 2
        assert len(proxy.records(action="redact")) == 2

    @pytest.mark.parametrize(
        "parts",
        [{"params": {"q": TOKEN}}, {"headers": {"X-Note": TOKEN}}, {"content": TOKEN, "headers": {"Content-MD5": "x"}}],
        ids=["URL", "header", "signed body"],
    )
    def test_what_can_not_be_redacted_is_refused(self, proxy, origin, parts):
        with proxy.client() as client:
            assert client.post(origin.url(), **parts).status_code == 403
        assert origin.connections == 0

    def test_elsewhere_a_protected_value_is_blocked_even_in_monitor_mode(self, proxy, origin, real_values):
        proxy.set_policy({**self.policy, "mode": "monitor"})
        wrapped = base64.b64encode(os.urandom(7) + real_values["DB_PASSWORD"].encode())
        with proxy.client() as client:
            assert client.post(origin.url(host="a.origin.test"), content=wrapped).headers[RULE] == "protected_value"
            assert client.post(origin.url(), content=f"{TOKEN} {real_values['DB_PASSWORD']}").status_code == 200
        [received] = origin.requests
        assert received.body.count(b"[REDACTED:") == 2
