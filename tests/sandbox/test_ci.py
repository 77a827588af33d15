"""What a pipeline gets from `run` and `doctor`."""

import getpass
import importlib.metadata
import json
import subprocess

import pytest

from tests.sandbox.helpers import write
from tests.support.proxy import EGRESSGUARD, clean_environment
from tests.support.tokens import fake

slow = pytest.mark.slow


def test_a_refusal_fails_the_run_and_the_summary_and_log_say_what_happened(run, origin):
    secret, refused = fake("github_token"), origin.url(host="other.test")
    run.set_policy(secrets={"redact_for": ["origin.test"]})
    script = f"curl -s -d key={secret} {origin.url()} {origin.url()}; curl -s '{refused}?q=private'"
    result = run("sh", "-c", script, options=["--fail-on-refusal", "--summary", "summary.json", "--session", "ci"])
    assert (result.returncode, "redacted 1 secret in 2 requests (github_token)" in result.stderr) == (1, True)
    summary = json.loads((run.work / "summary.json").read_text())
    counts = {"status": 0, "exit_code": 1, "requests": 3, "refused": 1, "redactions": 1, "redacted_requests": 2}
    assert summary.items() >= counts.items()
    assert [(item["host"], item["rule"]) for item in summary["refusals"]] == [("other.test", "egress_not_allowed")]
    [started], [ended] = run.decisions("run_started"), run.decisions("run_ended")
    assert started["version"] == importlib.metadata.version("egressguard")
    for record in (summary, started, ended):
        assert (record["session"], record["user"], record["folder"]) == ("ci", getpass.getuser(), str(run.work))
        assert record["command"].startswith("sh -c 'curl -s -d key=[REDACTED:github_token")
        assert secret not in json.dumps(record) and "private" not in record["command"]
    assert (ended["status"], ended["refused"]) == (0, 1)
    assert {record["user"] for record in run.decisions() + run.decisions("completed")} == {getpass.getuser()}


def test_a_summary_for_a_job_s_page_has_the_cost_and_keeps_text_as_text(run, origin):
    run.set_policy(limits={"max_cost": 5})
    reply = {"model": "claude-sonnet-4-5", "content": [], "usage": {"input_tokens": 100_000, "output_tokens": 0}}
    body = json.dumps(reply).encode()
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
    origin.routes["/v1/messages"] = lambda handler: handler.wfile.write(head + body)
    prompt = json.dumps({"model": "m", "messages": [{"role": "user", "content": "hi"}]})
    script = f"curl -s --json '{prompt}' {origin.url('/v1/messages')}; curl -s http://other.test/\n# <img src=x> ```"
    run("sh", "-c", script, options=["--summary", "summary.md"])
    heading, _, _, _, numbers, _, *rest = (run.work / "summary.md").read_text().splitlines()
    assert heading.startswith("### egressguard: exit code 0")
    assert numbers == "| 2 | 1 | 0 | 0 | 0 | 100,000 | 0 | $0.30 |"
    assert all(line.startswith("    ") for line in rest)
    assert "<img" in rest[0] and any("other.test  egress_not_allowed" in line for line in rest)


@slow
@pytest.mark.parametrize(("script", "status"), [("true", 0), ("curl -s http://other.test/; exit 7", 7)])
def test_fail_on_refusal_leaves_any_other_status_alone(run, script, status):
    assert run("sh", "-c", script, options=["--fail-on-refusal"]).returncode == status


@slow
def test_the_command_cant_steer_the_summary_elsewhere(run):
    write(run.work, {"out/old": ""})
    run.set_policy(sandbox={})
    result = run("sh", "-c", "rm -r out; ln -s ~ out", options=["--summary", "out/summary.json"])
    assert (result.returncode, (run.home / "summary.json").exists()) == (2, False)


@slow
def test_doctor_passes_here_and_checks_a_policys_paths(run):
    def doctor():
        command = [*EGRESSGUARD, "doctor", "--policy", run.policy, "--state-dir", run.state]
        return subprocess.run(command, cwd=run.work, env=clean_environment(), capture_output=True, text=True)

    run.set_policy(sandbox={})
    result = doctor()
    assert (result.returncode, "ok    an agent's own sandbox starts" in result.stdout) == (0, True), result.stdout
    run.set_policy(sandbox={"hide": ["./missing"]})
    result = doctor()
    assert (result.returncode, "warn  sandbox.hide: ./missing" in result.stdout) == (0, True)
