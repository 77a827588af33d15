import json
import subprocess
from importlib import metadata

from tests.support.proxy import EGRESSGUARD, clean_environment


def test_json_lines_name_the_worker_and_the_decision_and_hold_no_secret(start_proxy):
    secret = "a-value-that-only-the-policy-knows"
    proxy = start_proxy(
        policy={"secrets": {"protect_env": ["MINE"]}},
        options=["--log-format", "json", "--log-level", "debug", "--admin", "127.0.0.1:0"],
        env={"MINE": secret},
    )
    proxy.rule_against(f"http://origin.test/{secret}?q=hush")
    proxy.set_policy(f"{secret}: 1")
    with proxy:
        [record] = proxy.records()
    lines = [json.loads(line) for line in proxy.stderr.splitlines()]
    [decided] = [line for line in lines if line["level"] == "debug"]
    assert (decided["decision"], decided["rule"]) == (record["id"], "protected_value")
    assert decided["worker"] > 0
    assert lines[0]["console"].startswith("http://127.0.0.1:")
    assert not any(text in proxy.stderr for text in (secret, "hush", "#"))


def test_run_ends_with_its_summary_as_one_json_line(tmp_path):
    command = [*EGRESSGUARD, "run", "--env-only", "--session", "job", "--", "sh", "-c", "exit 3"]
    environment = clean_environment(EGRESSGUARD_LOG_FORMAT="json")
    done = subprocess.run(command, capture_output=True, env=environment, cwd=tmp_path)
    line = json.loads(done.stderr)
    assert (done.returncode, line["status"], line["session"], line["summary"]["requests"]) == (3, 3, "job", 0)


def test_records_name_the_release(start_proxy, tmp_path):
    proxy = start_proxy()
    proxy.set_policy({"description": "another"})
    command = [*EGRESSGUARD, "run", "--env-only", "--state-dir", proxy.state, "--", "true"]
    subprocess.run(command, env=clean_environment(), cwd=tmp_path, check=True)
    [loaded], [started] = proxy.records("policy_loaded"), proxy.records("run_started")
    assert loaded["version"] == started["version"] == metadata.version("egressguard")
    assert proxy.cli("verify").stdout.startswith("ok: 3 record(s)")


def test_a_bad_level_names_the_good_ones():
    done = subprocess.run([*EGRESSGUARD, "serve", "--log-level", "loud"], capture_output=True, text=True, timeout=30)
    assert done.stderr == "egressguard: --log-level loud: expected one of debug, info, warning, error\n"
