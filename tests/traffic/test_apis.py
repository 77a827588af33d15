"""GraphQL and GitHub's API, judged with no socket."""

import json
from urllib.parse import quote

import pytest

from egressguard.destinations import parse_url
from egressguard.policy import Policy
from egressguard.policy.presets import TEMPLATES
from egressguard.traffic.apis import binds_graphql, binds_refs, judge_graphql, judge_ref_route
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets

READ = Policy(name="read", presets=["github-read"], allowed_domains=["tracker.example"])
TEMPLATE = Policy.from_file(TEMPLATES / "coding-agent.yaml").for_run(["o/r"])
API = "https://api.github.com"


def verdict(policy, method, url, body=b"", content_type="application/json"):
    request = Request(method, parse_url(url), [(b"content-type", content_type.encode())])
    check = RequestCheck(request, policy.ruleset(), Secrets(policy, b"key")).head()
    checks = []
    if binds_refs(check):
        checks = [lambda check, content: judge_ref_route(check, content.decoded)]
    elif binds_graphql(check):
        judge_graphql(check, None)
        checks = [lambda check, content: judge_graphql(check, content.decoded)] if body else []
    check.body(body if isinstance(body, bytes) else json.dumps(body).encode(), checks)
    return check.decision().action


BOTH = "query A { viewer { login } } mutation B { addStar(input: {}) { x } }"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"query": "query PullRequestList($o: String!) { repository(owner: $o) { id } }"}, "allow"),
        ({"query": '{ search(query: "mutation { x }") { id } } # mutation'}, "allow"),
        ({"query": BOTH, "operationName": "A"}, "allow"),
        ({"query": BOTH, "operationName": "B"}, "block"),
        ({"query": BOTH}, "block"),
        ({"query": "mutation { viewer: deleteRef(input: {}) { x } }"}, "block"),
        ({"query": "mutation { ...A } fragment A on Mutation { ...A ... on Mutation { addStar } }"}, "block"),
        ([{"query": "{ viewer }"}, {"query": "mutation { addStar }"}], "block"),
        ({"extensions": {"persistedQuery": {"sha256Hash": "ab"}}}, "block"),
        (b'{"query": "mutation { addStar }", "query": "{ viewer }"}', "block"),
        ({"query": "mutation {"}, "block"),
        ({"query": "{a" * 5000 + "}" * 5000}, "block"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_github_read_allows_queries_and_no_mutation(body, expected):
    assert verdict(READ, "POST", f"{API}/graphql", body) == expected


def test_other_ways_to_send_a_mutation():
    mutation = "mutation { addStar }"
    assert verdict(READ, "POST", f"{API}/graphql", mutation.encode(), "application/graphql") == "block"
    assert verdict(READ, "POST", f"{API}/graphql", f"query={quote(mutation)}".encode(), "text/plain") == "block"
    assert verdict(READ, "POST", f"{API}/graphql?query={quote(mutation)}", {"query": "{ viewer }"}) == "block"
    assert verdict(READ, "GET", f"{API}/graphql?query={quote(mutation)}") == "block"


def test_a_preset_limits_only_what_it_lets_through():
    mutation = {"query": "mutation { addComment }"}
    assert verdict(READ, "POST", "https://tracker.example/graphql", mutation) == "allow"
    assert (
        verdict(Policy(name="both", presets=["github-read", "github"]), "POST", f"{API}/graphql", mutation) == "allow"
    )
    rule = {"action": "allow", "tool": "graphql.mutation", "resource": "addComment"}
    one = Policy(name="one", presets=["github-read"], rules=[rule])
    assert verdict(one, "POST", f"{API}/graphql", mutation) == "allow"
    assert verdict(one, "POST", f"{API}/graphql", {"query": "mutation { addComment addStar }"}) == "block"


def test_a_rule_binds_graphql_on_any_route_and_nothing_else():
    policy = Policy(name="x", default_action="allow", rules=[{"action": "deny", "tool": "graphql.mutation"}])
    assert verdict(policy, "POST", "https://a.example/api", {"query": "mutation { wipe }"}) == "block"
    assert verdict(policy, "POST", "https://a.example/search", {"query": "cheap flights"}) == "allow"


def commit_on(branch):
    document = "mutation($in: CreateCommitOnBranchInput!) { createCommitOnBranch(input: $in) { x } }"
    return {"query": document, "variables": {"in": {"branch": branch}}}


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        ("PUT", "/repos/o/r/contents/x", {"branch": "main"}, "block"),
        ("PUT", "/repos/o/r/contents/x", {"branch": "refs/heads/main"}, "block"),
        ("PUT", "/repos/o/r/contents/x", {"message": "to the default branch"}, "block"),
        ("PUT", "/repos/o/r/contents/x?branch=main", {"branch": "fix"}, "block"),
        ("PUT", "/repos/o/r/contents/x", {"branch": "fix"}, "allow"),
        ("DELETE", "/repositories/1/contents/a/b", {"branch": "master"}, "block"),
        ("GET", "/repos/o/r/contents/x", b"", "allow"),
        ("PATCH", "/repos/o/r/git/refs/heads/main", {"sha": "1"}, "block"),
        ("POST", "/repos/o/r/git/refs/heads%2Fmain", {"sha": "1"}, "block"),
        ("PATCH", "/repos/o/r/git/refs/heads/fix", {"sha": "1"}, "allow"),
        ("POST", "/repos/o/r/git/refs", {"ref": "refs/heads/master"}, "block"),
        ("POST", "/repos/o/r/merges", {"base": "main", "head": "fix"}, "block"),
        ("POST", "/repos/o/r/merge-upstream", {"branch": "main"}, "block"),
        ("POST", "/repos/o/r/branches/fix/rename", {"new_name": "main"}, "block"),
        ("POST", "/repos/o/r/pulls", {"base": "main", "head": "fix"}, "allow"),
        ("POST", "/graphql", commit_on({"branchName": "main"}), "block"),
        ("POST", "/graphql", commit_on({"branchName": "fix"}), "review"),  # it can write a workflow
        ("POST", "/graphql", commit_on({"id": "opaque", "branchName": "fix"}), "review"),
        (
            "POST",
            "/graphql",
            {"query": 'mutation { updateRefs(input: {refUpdates: [{name: "refs/heads/main"}]}) }'},
            "block",
        ),
        ("POST", "/graphql", {"query": 'mutation { updateRef(input: {refId: "opaque"}) }'}, "review"),
        ("POST", "/graphql", {"query": 'mutation { createPullRequest(input: {baseRefName: "main"}) }'}, "allow"),
        ("POST", "/graphql", {"query": "mutation { mergePullRequest(input: {}) }"}, "review"),
        ("PUT", "/repos/o/r/pulls/1/merge", {}, "review"),
        ("DELETE", "/repos/o/r", b"", "review"),
        ("DELETE", "/repos/o/r/git/refs/heads/fix", b"", "review"),
        ("DELETE", "/repos/o/r/issues/comments/1", b"", "allow"),
    ],
)
def test_the_template_on_github(method, path, body, expected):
    assert verdict(TEMPLATE, method, API + path, body) == expected


def test_on_another_route_only_graphql_counts_and_all_of_it_does():
    searches = [{"query": f"cats {number}"} for number in range(200)]
    url, merge = "https://docs.python.org/search", {"query": "# x\nmutation { mergePullRequest }"}
    policy = Policy(name="any", default_action="allow", rules=[{"action": "deny", "tool": "graphql.mutation"}])
    assert verdict(policy, "POST", url, searches) == "allow"
    assert verdict(policy, "POST", url, [{"query": "query {"}, merge]) == "block"
