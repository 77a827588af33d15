import json
import subprocess

import pytest

from tests.support.proxy import EGRESSGUARD, clean_environment


@pytest.mark.slow
def test_a_review_that_outlasts_the_hooks_deadline_is_denied_and_recorded(proxy):
    proxy.set_policy({"default_action": "allow", "review": {"hold_seconds": 600}})
    event = {"tool_name": "Bash", "tool_input": {"command": "git push --force"}, "permission_mode": "bypassPermissions"}
    command = [*EGRESSGUARD, "hook", "claude-code", "--policy", proxy.policy_file, "--report", "--deadline", "8"]
    environment = clean_environment(HTTP_PROXY=proxy.url)
    done = subprocess.run(command, input=json.dumps(event), env=environment, capture_output=True, text=True)
    assert json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"
    [record] = proxy.records(source="library")
    assert (record["action"], record["approval"] in done.stdout) == ("review", True)
