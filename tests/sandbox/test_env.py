import subprocess

import pytest

from tests.sandbox import clients
from tests.support.programs import needs
from tests.support.proxy import EGRESSGUARD, Proxy, clean_environment


@pytest.fixture(scope="module")
def shared_proxy(tmp_path_factory, ca):
    folder = tmp_path_factory.mktemp("proxy") / "it's a folder"
    with Proxy(folder, ca, env={"REAL_TOKEN": "the real credential"}) as proxy:
        yield proxy


@pytest.fixture
def proxy(shared_proxy):
    shared_proxy.reset()
    return shared_proxy


def in_shell(proxy, script, *options, cwd=None):
    command = ["sh", "-c", f'eval "$("$@")"\n{script}', "sh", *EGRESSGUARD, "env", "--state-dir", proxy.state, *options]
    return subprocess.run(command, capture_output=True, text=True, env=clean_environment(), cwd=cwd, timeout=90)


def test_real_clients_reach_an_allowed_server_under_their_session(proxy, origin, tmp_path):
    needs("curl", "git", "npm")
    clients.add_routes(origin, tmp_path)
    script = clients.script(tmp_path, origin.url(""), everything=False)
    result = in_shell(proxy, script, "--session", "job-7", cwd=tmp_path)
    expected = [clients.EXPECTED[name] for name in ("curl", "git", "pip", "npm", "requests", "httpx")]
    assert sorted(result.stdout.splitlines()) == sorted(line for _, line in expected), result.stderr
    assert {record["resource"] for record in proxy.records()} >= {origin.url(path) for path, _ in expected}
    assert {(item["action"], item["identity"], item["session"]) for item in proxy.records()} == {
        ("allow", "token", "job-7")
    }


def test_it_exports_placeholders_and_no_credential(proxy, origin):
    proxy.lend_credential()
    result = in_shell(proxy, f'curl -sS -H "Authorization: Bearer $API_TOKEN" {origin.url()}; env')
    assert origin.requests[0].headers["Authorization"] == "Bearer the real credential"
    assert "the real credential" not in result.stdout


def test_a_role_is_granted_and_an_unknown_one_is_an_error(proxy, origin):
    proxy.set_policy({"agents": {"reviewer": {}}})
    assert in_shell(proxy, f"curl -sS {origin.url()}", "--agent", "reviewer").stdout == "ok"
    assert [record["agent"] for record in proxy.records()] == ["reviewer"]
    result = proxy.cli("env", "--agent", "reviwer")
    assert (result.returncode, result.stdout) == (2, "")
    assert "reviwer" in result.stderr


def test_without_the_keys_a_session_is_a_label_and_a_role_is_an_error(proxy, origin, tmp_path):
    keys = ("--keys-dir", tmp_path / "none")
    assert in_shell(proxy, f"curl -sS {origin.url()}", "--session", "job-8", *keys).stdout == "ok"
    assert [(record["identity"], record["session"]) for record in proxy.records()] == [("label", "job-8")]
    assert proxy.cli("env", "--agent", "reviewer", *keys).returncode == 2
    assert not (tmp_path / "none").exists()


def test_java_trusts_the_proxy_from_a_folder_with_quotes_and_spaces(proxy):
    needs("java")
    result = in_shell(proxy, "java -XshowSettings:properties -version")
    assert f"javax.net.ssl.trustStore = {proxy.state}/truststore.p12\n" in result.stderr


def test_with_no_proxy_it_exports_nothing_and_says_how_to_start_one(tmp_path):
    result = subprocess.run([*EGRESSGUARD, "env", "--state-dir", tmp_path], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert "egressguard serve" in line
