"""A workload's own OIDC token as the proxy's password."""

import base64
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from egressguard.policy import Policy
from egressguard.sessions import issuers
from egressguard.sessions.identity import NotIdentified
from tests.support.issuer import POD, Issuer
from tests.support.origin import Origin, OriginCa, eventually
from tests.support.proxy import Proxy, exchange


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("issuers")
    ca = OriginCa(tmp_path_factory.mktemp("ca"))
    with Origin(ca) as origin, Proxy(folder, ca) as proxy, Issuer() as issuer:
        yield proxy, origin, issuer


def trust(proxy, *entries):
    policy = {"agents": {"ci": {}}, "identity": {"issuers": list(entries)}}
    if proxy.policy != policy:
        proxy.set_policy(policy)


def get(proxy, origin, token):
    with proxy.client(f"job:{token}") as client:
        return client.get(origin.url("/")).status_code


def refusal(proxy, token, request="CONNECT origin.test:443"):
    credentials = base64.b64encode(f"job:{token}".encode()).decode()
    head = f"{request} HTTP/1.1\r\nHost: origin.test:443\r\nProxy-Authorization: Basic {credentials}\r\n\r\n"
    with proxy.connect() as peer:
        response = exchange(peer, head.encode())
        assert response.status == 407
        return response.read().decode()


def test_a_job_gets_its_session_user_and_role_at_its_first_request(served):
    proxy, origin, issuer = served
    trust(proxy, issuer.entry(agent="ci"))
    assert [get(proxy, origin, token := issuer.token(run_id="1")) for _ in range(3)] == [200] * 3
    record = proxy.records(session="acme/shop/1")[0]
    assert (record["user"], record["agent"], record["identity"]) == ("octocat", "ci", "token")
    assert eventually(lambda: proxy.records("completed", id=record["id"]))[0]["user"] == "octocat"
    assert issuer.fetches == 2
    assert token.split(".")[2] not in proxy.audit_file.read_text() + proxy.stderr


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"aud": "sts.amazonaws.com"}, "audience is not egressguard"),
        ({"aud": None}, "no claim aud"),
        ({"iss": "https://other.example"}, "issuer is not under identity.issuers"),
        ({"repository_owner": "acme-evil"}, "claim repository_owner does not match"),
        ({"repository_owner": None}, "no claim repository_owner"),
        ({"actor": None}, "no claim actor"),
        ({"actor": "a\nb"}, "printable"),
        ({"exp": None}, "no claim exp"),
        ({"exp": int(time.time()) - 5}, "has expired"),
        ({"exp": 1}, "has expired"),
        ({"nbf": 2**33}, "not valid yet"),
        ({"algorithm": "none", "key": ""}, "algorithm"),
        ({"algorithm": "HS256", "key": "k" * 32}, "algorithm"),
        ({"key_id": "unknown"}, "key is not one of"),
    ],
)
def test_a_wrong_token_is_a_407_that_names_the_cause(served, changed, cause):
    proxy, _, issuer = served
    trust(proxy, issuer.entry(agent="ci"))
    assert cause in refusal(proxy, issuer.token(**changed))
    assert cause in refusal(proxy, issuer.token(**changed), "GET http://origin.test:443/")


def test_another_key_under_a_known_name_and_a_broken_token_are_refused(served):
    proxy, _, issuer = served
    trust(proxy, issuer.entry(agent="ci"))
    with Issuer() as other:
        assert "signature" in refusal(proxy, issuer.token(key=other.key))
    assert "nor a JWT" in refusal(proxy, issuer.token()[:50] + ".x")


def test_a_new_policy_judges_a_known_token_again_and_the_first_entry_that_fits_decides(served):
    proxy, origin, issuer = served
    trust(proxy, issuer.entry(claims={"ref": "refs/tags/*"}), issuer.entry(claims={"ref_protected": True}, agent="ci"))
    assert get(proxy, origin, token := issuer.token(run_id="2")) == 200
    assert proxy.records(session="acme/shop/2")[0]["agent"] == "ci"
    trust(proxy, issuer.entry(claims={"ref": "refs/tags/*"}))
    assert "claim ref does not match" in refusal(proxy, token)


def test_an_issuer_that_hangs_holds_up_nobody_else(served):
    proxy, origin, issuer = served
    with Issuer() as hanging, ThreadPoolExecutor() as threads:
        hanging.may_answer.clear()
        trust(proxy, issuer.entry(), hanging.entry())
        waiting = threads.submit(refusal, proxy, hanging.token())
        eventually(lambda: hanging.fetches)
        assert get(proxy, origin, issuer.token()) == 200
        assert "can't be read just now" in waiting.result()
        hanging.may_answer.set()
        assert get(proxy, origin, hanging.token()) == 200


def test_a_revoked_job_is_stopped(served):
    proxy, origin, issuer = served
    trust(proxy, issuer.entry())
    assert proxy.cli("revoke", "acme/shop/3").returncode == 0
    with proxy.client(f"job:{issuer.token(run_id='3')}") as client:
        assert client.get(origin.url("/")).headers["X-Egressguard-Rule"] == "identity_invalid"


def verified(verifier, token, policy):
    if fetch := verifier.awaited(token, policy.identity.issuers):
        fetch.result()
    try:
        return verifier.verify(token, policy.identity.issuers).user
    except NotIdentified as error:
        return error.finding.message


def test_keys_are_followed_through_a_rotation_and_outlast_an_outage(monkeypatch):
    verifier = issuers.Issuers()
    with Issuer() as issuer:
        policy, old = Policy(name="p", identity={"issuers": [issuer.entry()]}), issuer.token()
        assert verified(verifier, old, policy) == "octocat"
        monkeypatch.setattr(issuers, "_RETRY_SECONDS", 1000)
        for number in range(20):
            verified(verifier, issuer.token(key_id=str(number)), policy)
        assert issuer.fetches == 2
        monkeypatch.setattr(issuers, "_RETRY_SECONDS", 0)
        issuer.rotate()
        assert verified(verifier, issuer.token(), policy) == "octocat"
        assert "key is not" in verified(verifier, old, policy)
    monkeypatch.setattr(issuers, "_FRESH_SECONDS", 0)
    eventually(lambda: "can't be read" in verified(verifier, old, policy))
    assert verified(verifier, issuer.token(run_id="9"), policy) == "octocat"
    monkeypatch.setattr(issuers, "_STALE_SECONDS", 0)
    assert "can't be read" in verified(verifier, issuer.token(), policy)


def test_keys_come_only_from_a_server_whose_certificate_is_trusted(tmp_path):
    ca = OriginCa(tmp_path)
    with Issuer(ca) as issuer:
        policy = Policy(name="p", identity={"issuers": [issuer.entry()]})
        assert "can't be read" in verified(issuers.Issuers(), issuer.token(), policy)
        assert verified(issuers.Issuers(ca.ca), issuer.token(), policy) == "octocat"


@pytest.mark.parametrize(("text", "cause"), [("```json", "not valid JSON"), ('{"keys": [{"kty": "ec"}]}', "no entry")])
def test_a_bad_key_file_is_named_with_its_fault(tmp_path, capsys, text, cause):
    (tmp_path / "keys.json").write_text(text)
    with Issuer() as issuer:
        policy = Policy(name="p", identity={"issuers": [{**issuer.entry(), "jwks_file": f"{tmp_path}/keys.json"}]})
        assert "can't be read" in verified(issuers.Issuers(), issuer.token(), policy)
    assert f"{tmp_path}/keys.json: {cause}" in capsys.readouterr().err


def test_the_manifest_turns_a_projected_token_into_a_session(tmp_path):
    config, *_, pod = yaml.safe_load_all((Path(__file__).parents[2] / "docker/kubernetes.yaml").read_text())
    [agent] = pod["spec"]["containers"]
    [source] = next(item for item in pod["spec"]["volumes"] if item["name"] == "identity")["projected"]["sources"]
    with Issuer() as cluster:
        (tmp_path / "jwks.json").write_text(json.dumps(cluster.jwks))
        (tmp_path / "token").write_text(cluster.token(POD, aud=[source["serviceAccountToken"]["audience"]]))
    (tmp_path / "policy.yaml").write_text(config["data"]["policy.yaml"].replace("/etc/egressguard/issuer/", ""))
    command = [word.replace("/identity/", f"{tmp_path}/") for word in agent["command"]]
    variables = {"PATH": "/usr/bin:/bin", "EGRESS_PROXY_SERVICE_HOST": "proxy.test"}
    token = urlsplit(subprocess.check_output([*command, "printenv", "HTTPS_PROXY"], env=variables, text=True)).password
    verifier, policy = issuers.Issuers(), Policy.from_file(tmp_path / "policy.yaml")
    assert verified(verifier, token, policy) == "default/builder"
    assert verifier.verify(token, policy.identity.issuers).session == "agent/778a530c"
