"""GitHub's own client through a real proxy. It is here because the server must have port 443."""

import json
import os
import subprocess

import pytest

from tests.support.origin import Origin
from tests.support.programs import needs
from tests.support.proxy import Proxy

PULLS = {"totalCount": 1, "nodes": [{"number": 7}], "pageInfo": {"hasNextPage": False}}
POLICY = {"allowed_domains": [], "private_hosts": ["api.github.com"]}


@pytest.fixture
def github(tmp_path, ca):
    """The proxy, and a function that runs gh and says whether its request arrived."""
    needs("gh")
    body = json.dumps({"data": {"repository": {"pullRequests": PULLS}}}).encode()
    routes = {"/": lambda handler: handler.reply(body, headers={"Content-Type": "application/json"})}
    with Origin(ca, routes, port=443) as origin, Proxy(tmp_path / "proxy", ca, POLICY) as proxy:
        environment = {"PATH": os.environ["PATH"], "HOME": tmp_path, "GH_TOKEN": "none", "GH_NO_UPDATE_NOTIFIER": "1"}
        environment |= {"HTTPS_PROXY": proxy.url, "SSL_CERT_FILE": proxy.ca_file}

        def gh(*arguments):
            origin.requests.clear()
            done = subprocess.run(["gh", *arguments], env=environment, capture_output=True, text=True, timeout=30)
            assert (done.returncode == 0) == bool(origin.requests), done.stderr
            return done.stdout + done.stderr

        yield proxy, gh


def test_reading_works_and_no_write_reaches_a_protected_branch(github):
    proxy, gh = github
    proxy.set_policy(POLICY | {"presets": ["github-read"]})
    assert json.loads(gh("pr", "list", "-R", "acme/app", "--json", "number")) == [{"number": 7}]
    assert "allows no mutation" in gh("api", "graphql", "-f", "query=mutation { addStar(input: {}) { x } }")
    rules = [{"action": "deny", "tool": "git.push", "resource": "refs/heads/main"}]
    proxy.set_policy(POLICY | {"presets": ["github"], "rules": rules, "accounts": {"github": ["acme/app"]}})
    written = [gh("api", "-XPUT", "repos/acme/app/contents/x", "-f", f"branch={name}") for name in ("main", "topic")]
    assert "git.push" in written[0] and "egressguard" not in written[1]
