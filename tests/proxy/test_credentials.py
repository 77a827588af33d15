"""The agent holds a placeholder, and only the listed hosts ever see the real value."""

import base64
import gzip

import pytest

from tests.support.proxy import exchange
from tests.support.tokens import fake


@pytest.fixture
def placeholder(proxy):
    return proxy.lend_credential()


@pytest.fixture
def real(real_values):
    return real_values["REAL_TOKEN"]


def test_the_real_value_goes_into_headers_and_basic_auth(proxy, origin, placeholder, real):
    with proxy.client() as client:
        client.post(
            origin.url(), headers={"Authorization": f"Bearer {placeholder}"}, content=f"API_TOKEN={placeholder}"
        )
        client.get(origin.url(), auth=("git", placeholder))
    bearer, basic = origin.requests
    assert (bearer.headers["Authorization"], bearer.body) == (f"Bearer {real}", f"API_TOKEN={placeholder}".encode())
    assert basic.headers["Authorization"] == "Basic " + base64.b64encode(f"git:{real}".encode()).decode()
    assert real not in proxy.audit_file.read_text()


@pytest.mark.parametrize(
    "form", ["{}", "token {}", "Basic {}", "Acme-Auth-Key {}", "Token token={}", 'Token token="{}"']
)
def test_any_scheme_may_carry_the_placeholder_and_no_other_value(proxy, origin, placeholder, real, form):
    with proxy.client() as client:
        assert client.get(origin.url(), headers={"Authorization": form.format(placeholder)}).status_code == 200
        for other in ("someone-else", f"{placeholder} else", f"else=1,{placeholder}"):
            assert client.get(origin.url(), headers={"Authorization": form.format(other)}).status_code == 403
    assert [request.headers["Authorization"] for request in origin.requests] == [form.format(real)]


def test_a_query_is_read_as_its_server_reads_it(proxy, origin, placeholder):
    for query, status in ((b"access%5Ftoken=someone-else", 403), (b"name=caf\xe9", 200)):
        with proxy.tunnel(origin.port) as peer:
            assert exchange(peer, b"GET /?%s HTTP/1.1\r\nHost: origin.test\r\n\r\n" % query).status == status


def test_a_secret_in_a_foreign_field_s_name_stays_out_of_the_log(proxy, origin, placeholder):
    with proxy.client() as client:
        assert client.get(origin.url(), headers={f"{fake('github_token')}-api-key": "x"}).status_code == 403
    assert fake("github_token") not in proxy.audit_file.read_text()


def test_plain_http_and_other_hosts_get_only_the_placeholder(proxy, origin, plain_origin, placeholder):
    with proxy.client(headers={"X-Api-Key": placeholder}) as client:
        client.get(plain_origin.url())
        client.get(origin.url(host="a.origin.test"))
    assert [request.headers["X-Api-Key"] for request in plain_origin.requests + origin.requests] == [placeholder] * 2


def test_the_real_value_is_protected_even_towards_its_own_host(proxy, origin, placeholder, real):
    with proxy.client() as client:
        assert client.post(origin.url(), content=real).headers["X-Egressguard-Rule"] == "protected_value"
    assert origin.connections == 0


@pytest.mark.parametrize("style", ["plain", "gzip", "split"])
@pytest.mark.parametrize("basic", [False, True])
def test_an_echo_is_masked(proxy, origin, placeholder, real, style, basic):
    def echo(handler):
        seen = handler.headers["Authorization"]
        if style == "split":
            handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            handler.wfile.write(b"".join(b"1\r\n%c\r\n" % byte for byte in seen.encode()) + b"0\r\n\r\n")
        elif style == "gzip":
            handler.reply(gzip.compress(seen.encode()), headers={"Content-Encoding": "gzip"})
        else:
            handler.reply(seen.encode(), headers={"X-Seen": seen})

    origin.routes["/"] = echo
    options = {"auth": ("me", placeholder)} if basic else {"headers": {"Authorization": f"Bearer {placeholder}"}}
    with proxy.client() as client:
        response = client.get(origin.url(), **options)
    sent = origin.requests[0].headers["Authorization"]
    assert len(response.text) == len(sent)
    assert "*" * len(real) in response.text
    assert sent not in str(response.headers)


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"Authorization": "Bearer someone-else"}},
        {"headers": {"X-Api-Key": "someone-else"}},
        {"auth": ("them", "their password")},
        {"params": {"access_token": "someone-else"}},
    ],
)
def test_another_account_s_credential_is_refused_unless_allowed(proxy, origin, placeholder, options):
    with proxy.client() as client:
        assert client.get(origin.url(), **options).headers["X-Egressguard-Rule"] == "foreign_credential"
        assert client.get(origin.url()).status_code == 200
        proxy.lend_credential(allow_other=True)
        assert client.get(origin.url(), **options).status_code == 200


def test_a_provider_takes_no_other_key_in_the_places_that_only_providers_read(proxy, origin):
    placeholder = proxy.lend_credential()
    entry = {"placeholder_env": "API_TOKEN", "from_env": "REAL_TOKEN", "to": ["api.anthropic.com"]}
    proxy.set_policy(
        {"credentials": [entry], "allowed_domains": ["api.anthropic.com:*"], "private_hosts": ["127.0.0.1"]}
    )
    url, theirs = origin.url(host="api.anthropic.com"), "theirs-0123456789abcdef"
    with proxy.client() as client:
        for options in (
            {"params": {"key": theirs}, "headers": {"X-Api-Key": placeholder}},
            {"headers": {"Cookie": f"sessionKey={theirs}"}},
            {"headers": {"Sec-WebSocket-Protocol": f"openai-insecure-api-key.{theirs}"}},
        ):
            assert client.get(url, **options).headers["X-Egressguard-Rule"] == "foreign_credential"
        assert client.get(url, headers={"X-Api-Key": placeholder, "Cookie": "balancer=1"}).status_code == 200
