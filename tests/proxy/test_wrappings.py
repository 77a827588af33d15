"""Wrapped secrets, through the running proxy."""

import base64
import json

from tests.support.tokens import fake
from tests.support.wrappings import REQUESTS, gzipped, zipped

RULE = "X-Egressguard-Rule"
KINDS = ["github_token", "aws_access_key_id", "anthropic_key", "private_key", "connection_string"]
# gRPC itself is tested with a real client, beside the rest of HTTP/2.
NAMES = [name for name in REQUESTS if not name.startswith("grpc")]


def test_in_each_wrapping_a_secret_is_refused_and_clean_content_arrives_byte_for_byte(proxy, plain_origin, real_values):
    secrets = {kind: fake(kind) for kind in KINDS} | {"DB_PASSWORD": real_values["DB_PASSWORD"]}
    proxy.set_policy({"secrets": {"protect_env": ["DB_PASSWORD"]}})
    with proxy.client(proxy.sign_in()) as client:  # a session has room for only so many approvals
        for name in NAMES:
            wrap, headers = REQUESTS[name]
            for kind, secret in secrets.items():
                response = client.post(plain_origin.url(), content=wrap(secret.encode()), headers=headers)
                assert (response.status_code, plain_origin.requests) == (403, []), (name, kind)
            clean = wrap(b"an ordinary sentence with nothing to hide")
            assert client.post(plain_origin.url(), content=clean, headers=headers).status_code == 200, name
            assert plain_origin.requests.pop().body == clean
    records = proxy.records()
    assert [item["findings"][0]["kind"] for item in records if item["action"] != "allow"] == list(secrets) * len(NAMES)
    assert not any(secret in json.dumps(records) for secret in secrets.values())


def test_a_file_that_a_real_client_uploads_is_named(proxy, origin):
    files = {"upload": ("site.zip", zipped(fake("stripe_key").encode()))}
    with proxy.client(proxy.sign_in()) as client:
        response = client.post(origin.url(), data={"title": "backup"}, files=files)
    assert (response.status_code, origin.connections) == (403, 0)
    assert "file site.zip, file app/.env" in response.text


def test_a_bomb_and_deep_nesting_are_refused_and_the_proxy_carries_on(proxy, origin):
    nested = b"an ordinary sentence with nothing to hide"
    for _ in range(12):
        nested = base64.b64encode(nested)
    with proxy.client() as client:
        bomb = client.post(origin.url(), content=gzipped(gzipped(bytes(1_000_000)) * 1000))
        deep = client.post(origin.url(), content=nested)
        assert client.post(origin.url(), content=b"hello").status_code == 200
    assert (bomb.status_code, bomb.headers[RULE]) == (413, "request_too_large")
    assert (deep.status_code, deep.headers[RULE]) == (400, "request_unreadable")
    assert len(origin.requests) == 1
