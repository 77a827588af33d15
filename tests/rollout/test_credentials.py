"""Credentials in URLs, from commands, and for AWS."""

import json
import re
import sys
import time
from datetime import UTC, datetime
from hashlib import sha256
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import boto3
import botocore.config
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError

from egressguard import Guard
from egressguard.gate.live_policy import LivePolicy
from egressguard.policy import Policy, PolicyError
from egressguard.policy.schema import CredentialEntry
from egressguard.state.folder import Runtime
from egressguard.traffic.lending.echo import EchoMask
from egressguard.traffic.lending.leases import Leases, files_of
from egressguard.traffic.protected import Unusable
from tests.support.origin import eventually
from tests.support.tokens import fake

REAL = "12345:real/" + "c0ffee17" * 3 + "&x"
KEY = {"ACCESS_KEY_ID": fake("aws_access_key_id"), "SECRET_ACCESS_KEY": "s3cr+t/" * 6, "SESSION_TOKEN": "t0ken+/=" * 9}


def entry(name="API_TOKEN", **keys):
    return {"placeholder_env": name, "to": ["origin.test"], **keys}


def placeholders(proxy):
    return Runtime.load(proxy.state).placeholders


def test_a_placeholder_in_a_url_is_swapped_only_where_the_entry_says(start_proxy, origin, plain_origin):
    entries = [entry(name, from_env="REAL", **{"in": places}) for name, places in [("Q", ["query"]), ("P", ["path"])]]
    proxy = start_proxy({"credentials": entries}, env={"REAL": REAL})
    query, path = map(placeholders(proxy).get, "QP")
    origin.routes["/"] = lambda handler: handler.reply(handler.path.encode())
    with proxy.client() as client:
        echoed = client.get(origin.url(f"/bot{path}/send?key={query}")).text
        client.get(origin.url(f"/{query}?a={path}"))
        client.get(plain_origin.url(f"/?key={query}"))
    swapped, misplaced = (urlsplit(request.path) for request in origin.requests)
    assert parse_qs(swapped.query) == {"key": [REAL]} and swapped.path.startswith("/bot12345:real%2Fc0ffee")
    assert (misplaced.path, misplaced.query, plain_origin.requests[0].path) == (
        f"/{query}",
        f"a={path}",
        f"/?key={query}",
    )
    assert [item["rule"] for item in proxy.records(action="warn")] == ["placeholder_not_swapped"]
    assert "c0ffee17" not in echoed + proxy.audit_file.read_text()


@pytest.mark.slow
def test_a_command_s_value_is_renewed_and_is_not_used_once_it_has_expired(start_proxy, origin, tmp_path):
    vault = tmp_path / "vault"
    vault.write_text("first-value-1\n")
    proxy = start_proxy({"credentials": [entry(from_command=["cat", str(vault)], lifetime="2s")]})
    headers = {"Authorization": f"Bearer {placeholders(proxy)['API_TOKEN']}"}
    origin.routes["/"] = lambda handler: handler.reply(handler.headers["Authorization"].encode())
    with proxy.client() as client:

        def sent():
            response = client.get(origin.url(), headers=headers)
            assert "-value-" not in response.text
            return origin.requests[-1].headers["Authorization"] if response.is_success else response.text

        assert sent() == "Bearer first-value-1"
        proxy.write_policy("a broken file: [")
        vault.write_text("second-value-2\n")
        eventually(lambda: sent() == "Bearer second-value-2")
        for value in ("first-value-1", "second-value-2"):
            assert client.post(origin.url(), content=value).headers["X-Egressguard-Rule"] == "protected_value"
        vault.unlink()
        eventually(lambda: "has expired" in sent())
        vault.write_text("third-value-3\n")
        eventually(lambda: sent() == "Bearer third-value-3")
    assert "API_TOKEN: its command ended with status 1" in proxy.stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [("exit 3", "status 3"), (["./token.sh"], "can't be run from /"), ("echo abc", "one line of at least 8 bytes")],
)
def test_a_failing_command_stops_the_proxy_from_starting(tmp_path, command, cause):
    policy = Policy(name="x", credentials=[entry(from_command=command)])
    with pytest.raises(PolicyError, match=f"API_TOKEN: .*{cause}"):
        LivePolicy(None, b"key", first=policy)


@pytest.mark.parametrize(
    ("command", "cause"), [([], "is empty"), (["a", True], "in quotes"), (["a\0"], "list of words")]
)
def test_a_command_that_can_t_be_one_does_not_load(command, cause):
    with pytest.raises(PolicyError, match=f"from_command: .*{cause}"):
        Policy(name="x", credentials=[entry(from_command=command)])


def test_only_the_proxy_runs_the_command(tmp_path):
    policy = Policy(name="x", default_action="allow", credentials=[entry(from_command=f"touch {tmp_path}/ran")])
    assert Guard(policy).scan_tool_call("shell", {"command": "ls"}).allowed and not (tmp_path / "ran").exists()


def renewed(live):
    assert live.has_credentials_due
    live.current, failures = live.renewed(live.current)
    assert not (failures or live.has_credentials_due)
    return live.current.secrets.credentials[0].value.decode()


def test_a_renewal_outlasts_a_missing_file_and_a_slow_reload(tmp_path, monkeypatch):
    vault, other = tmp_path / "vault", tmp_path / "other"
    vault.write_text("first-value-1")
    other.write_text("another-value")
    lent = [entry(from_command=["cat", str(vault)])]
    live = LivePolicy(None, b"key", first=Policy(name="x", credentials=lent, secrets={"protect_files": [str(other)]}))
    reloaded, later = live.read(), time.time() + 800
    other.unlink()
    vault.write_text("second-value-2")
    monkeypatch.setattr("time.time", lambda: later)
    assert renewed(live) == "second-value-2"
    live.apply(reloaded)
    assert renewed(live) == "second-value-2"
    assert live.current.secrets.scanner.scan(b"another-value", "body")


def test_under_run_no_program_is_taken_from_where_the_agent_writes(tmp_path, monkeypatch):
    folders = [tmp_path / name for name in ("project/bin", "data", "tools")]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "vault").write_text(f"#!/bin/sh\necho value-from-{folder.name}")
        (folder / "vault").chmod(0o755)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PATH", ":".join(map(str, folders)))
    lent = [entry("A", from_command=["vault"]), entry("B", from_command="vault read")]
    live = LivePolicy(None, b"key", first=Policy(name="x", credentials=lent, sandbox={"write": ["../data"]}))
    assert [item.value for item in live.current.secrets.credentials] == [b"value-from-tools"] * 2


def test_an_aws_key_is_renewed_before_its_own_expiration():
    def lease(seconds):
        moment = datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()
        printed = json.dumps({"SecretAccessKey": "s3cret" * 6, "Expiration": moment})
        return Leases().of(CredentialEntry(**entry("AWS_SECRET_ACCESS_KEY", from_command=["echo", printed])))

    assert lease(100).renew_at == pytest.approx(time.time() + 75, abs=10)
    assert lease(3600).expires == pytest.approx(time.time() + 900, abs=10)
    with pytest.raises(Unusable, match="has expired"):
        lease(-5)


def test_a_command_s_script_is_found_behind_a_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLS", str(tmp_path))
    (tmp_path / "token.sh").touch()
    assert tmp_path / "token.sh" in files_of(CredentialEntry(**entry(from_command='sh "$TOOLS/token.sh"')))


@pytest.mark.parametrize(
    "echo",
    [
        "c0ffee%252Fc0ffee%252B%2526%253D",
        "c0ffee%2fc0ffee%2b%26%3d",
        "c0ffee/c0ffee+&amp;=",
        r"c0ffee/c0ffee+\u0026=",
        r"c0ffee/c0ffee+\u0026\u003d",
        r"c0ffee/c0ffee\u002B\u0026=",
    ],
)
def test_an_echo_is_masked_as_servers_spell_it(echo):
    assert EchoMask([b"c0ffee/c0ffee+&="]).whole(echo.encode()) == b"*" * len(echo)


def client_for(service, keys, url, proxy=None, ca=None):
    options = {"proxies": {"https": proxy.url} if proxy else {}, "retries": {"total_max_attempts": 1}}
    config = botocore.config.Config(
        **options, signature_version="s3v4" if service == "s3" else None, s3={"addressing_style": "path"}
    )
    session = boto3.Session(*keys, region_name="eu-west-1")
    return session.client(service, endpoint_url=url, verify=str(proxy.ca_file if proxy else ca.ca), config=config)


CALLS = [
    ("sts", lambda client: client.get_access_key_info(AccessKeyId="A" * 20)),
    ("bedrock-runtime", lambda client: client.invoke_model(modelId="a.b:0/c", body=b'{"inputText": "hi"}')),
    ("s3", lambda client: client.put_object(Bucket="bucket", Key="a b//ü+.txt", Body=b"text", Metadata={"x": "a  b"})),
    ("s3", lambda client: client.list_objects_v2(Bucket="bucket", Prefix="a b/", MaxKeys=5)),
    ("s3vectors", lambda client: client.list_tags_for_resource(resourceArn="arn:aws:s3vectors:eu-west-1:1:bucket/b")),
]


class Caught(Exception):
    """Carries a signed request that was never sent."""


def signed_by_botocore(service, call, url, moment, ca):
    def catch(request, **_):
        raise Caught(request)

    client = client_for(service, KEY.values(), url, ca=ca)
    client.meta.events.register("before-send", catch)
    with mock.patch("botocore.auth.get_current_datetime", lambda: moment), pytest.raises(Caught) as caught:
        call(client)
    return caught.value.args[0].headers["Authorization"].decode()


@pytest.fixture(params=["variables", "command"])
def aws_proxy(request, start_proxy, tmp_path):
    fields = dict(zip(("AccessKeyId", "SecretAccessKey", "SessionToken"), KEY.values(), strict=True))
    (tmp_path / "key.json").write_text(json.dumps({"Version": 1, **fields}, indent=2))
    command = {"from_command": [sys.executable, "-c", f"print(open({str(tmp_path / 'key.json')!r}).read())"]}
    entries = [entry(f"AWS_{part}", **command if request.param == "command" else {"from_env": part}) for part in KEY]
    return start_proxy({"credentials": entries}, env=KEY)


def test_a_request_is_signed_as_botocore_signs_it_with_the_real_key(aws_proxy, origin, ca):
    origin.routes["/"] = lambda handler: handler.reply(b"<Response><Error><Code>404</Code></Error></Response>", 404)
    lent, url = list(placeholders(aws_proxy).values()), origin.url("")
    for service, call in CALLS:
        with pytest.raises(ClientError, match="404"):
            call(client_for(service, lent, url, aws_proxy))
        headers = origin.requests[-1].headers
        moment = datetime.strptime(headers["X-Amz-Date"], "%Y%m%dT%H%M%SZ")
        assert headers["Authorization"] == signed_by_botocore(service, call, url, moment, ca)
        assert headers["X-Amz-Security-Token"] == KEY["SESSION_TOKEN"]

    with mock.patch("botocore.auth.get_current_datetime", lambda: moment):
        ours, theirs = (
            client_for("s3", keys, url, ca=ca).generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "a b"})
            for keys in (lent, KEY.values())
        )
    with aws_proxy.client() as client:
        client.get(ours)
        assert parse_qs(urlsplit(origin.requests[-1].path).query) == parse_qs(urlsplit(theirs).query)
        client.get(origin.url(), headers={"X-Note": lent[1]})
        assert origin.requests[-1].headers["X-Note"] == lent[1]
        signed = re.sub(r"Credential=[^/]+", f"Credential={lent[0]}", headers["Authorization"])
        chunked = {"X-Amz-Date": headers["X-Amz-Date"], "X-Amz-Content-Sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"}
        assert "chunked signing" in client.put(origin.url(), headers={"Authorization": signed, **chunked}).text
    with pytest.raises(ClientError):
        CALLS[1][1](client_for("bedrock-runtime", ["another-account", "another-secret"], url, aws_proxy))
    assert aws_proxy.records()[-1]["rule"] == "foreign_credential"
    assert not any(value in aws_proxy.audit_file.read_text() for value in KEY.values())


def test_a_request_for_a_real_aws_key_needs_review(start_proxy, origin):
    proxy = start_proxy({"credentials": [entry(f"AWS_{part}", from_env=part) for part in KEY]}, env=KEY)
    origin.routes["/"] = lambda handler: handler.reply(b"<Response><Error><Code>404</Code></Error></Response>", 404)
    lent = list(placeholders(proxy).values())
    sts, iam = (client_for(service, lent, origin.url(""), proxy) for service in ("sts", "iam"))
    role = {"RoleArn": "arn:aws:iam::111111111111:role/r", "RoleSessionName": "test"}
    for call in (lambda: sts.assume_role(**role), sts.get_session_token, iam.create_access_key):
        with pytest.raises((ClientError, ResponseParserError)):
            call()
    with proxy.client() as client:
        client.get(sts.generate_presigned_url("get_session_token", HttpMethod="GET"))
        for body in (b"Action=ListUsers&%41ction=Create%41ccessKey", b'{"names": "no action"}'):
            request = AWSRequest("POST", origin.url(), data=body)
            SigV4Auth(Credentials(*lent), "iam", "us-east-1").add_auth(request)
            client.post(origin.url(), content=body, headers=dict(request.headers))
    assert [item["rule"] for item in proxy.records(action="review")] == ["credential_minting"] * 6
    assert origin.requests == []

    policy = {"PolicyName": "p", "PolicyDocument": '{"Action": "iam:CreateAccessKey"}'}
    for call in (sts.get_caller_identity, iam.list_access_keys, lambda: iam.create_policy(**policy)):
        with pytest.raises(ClientError, match="404"):
            call()
    assert len(origin.requests) == 3


@pytest.mark.parametrize("states_its_hash", [False, True])
def test_a_secret_in_a_signed_prompt_is_redacted_and_signed_again(start_proxy, origin, states_its_hash):
    entries = [entry(f"AWS_{part}", from_env=part) for part in KEY]
    proxy = start_proxy({"credentials": entries, "secrets": {"redact_for": ["origin.test"]}}, env=KEY)
    url, secret = origin.url("/model/a.b%3A0/converse"), fake("github_token")

    def signed(keys, body, service="bedrock"):
        headers = {"Content-Type": "application/json"}
        headers |= {"X-Amz-Content-Sha256": sha256(body).hexdigest()} if states_its_hash else {}
        request = AWSRequest("POST", url, headers, body)
        with mock.patch("botocore.auth.get_current_datetime", lambda: datetime(2026, 1, 1)):
            SigV4Auth(Credentials(*keys), service, "eu-west-1").add_auth(request)
        return dict(request.headers)

    body, lent = json.dumps({"messages": [{"content": [{"text": secret}]}]}).encode(), placeholders(proxy).values()
    with proxy.client() as client:
        assert client.post(url, content=body, headers=signed(lent, body)).status_code == 200
        assert client.post(url, content=body, headers=signed(lent, body, "s3")).status_code == 403
    [sent] = origin.requests
    assert secret.encode() not in sent.body
    assert sent.headers["Authorization"] == signed(KEY.values(), bytes(sent.body))["Authorization"]
