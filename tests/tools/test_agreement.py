"""For any policy and URL, the library decides as the proxy's judge does."""

from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard import Guard, Policy, ToolCall
from egressguard.destinations import parse_url
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets
from tests.support.tokens import fake

KEY = b"k" * 32
TOKEN = fake("github_token")
one_of = st.sampled_from

HOSTS = ["a.example", "x.a.example", "b.example", "api.github.com", "webhook.site", "93.184.216.34", "10.0.0.1"]
SPELLINGS = [
    "A.Example.",
    "169.254.169.254",
    "0xa9fea9fe",
    "[::1]",
    "bücher.example",
    f"{fake('aws_access_key_id')}.b.example",
]
ENTRIES = st.lists(one_of([*HOSTS, "*", "*.a.example", "a.example:8443", "b.example:*", "93.184.0.0/16"]), max_size=3)
TOOLS = one_of(["*", "http", "http.*", "http.get", "http.post", "shell", "http.get:https://a.example/x/*"])
PATTERNS = st.one_of(
    one_of(["*", "regex:https://a.*", "*secret*", "./**", "git *"]),
    st.builds(
        "{}://{}{}".format, one_of(["https", "http"]), one_of([*HOSTS, "*.example"]), one_of(["", "/*", "/x/**"])
    ),
)
RULES = st.lists(
    st.fixed_dictionaries({"action": one_of(["allow", "warn", "review", "deny"]), "tool": TOOLS, "resource": PATTERNS}),
    max_size=4,
)
CHANGEABLE = one_of(["egress_raw_ip", "egress_not_allowed", "egress_exfil_service", "secret_in_egress", "tool_denied"])
POLICIES = st.fixed_dictionaries(
    {
        "default_action": one_of(["allow", "deny", "review"]),
        "rules": RULES,
        "agents": st.fixed_dictionaries({"role": st.fixed_dictionaries({"rules": RULES, "allowed_domains": ENTRIES})}),
    },
    optional={
        "mode": one_of(["enforce", "monitor"]),
        "allowed_domains": ENTRIES,
        "blocked_domains": ENTRIES,
        "allowed_tools": st.lists(TOOLS, max_size=2),
        "blocked_tools": st.lists(TOOLS, max_size=1),
        "rule_actions": st.dictionaries(CHANGEABLE, one_of(["allow", "warn", "review", "block"]), max_size=2),
        "secrets": st.just({"allow": [{"kind": "github_token", "to": ["a.example"]}]}),
    },
)
URLS = st.builds(
    "{}://{}{}{}{}".format,
    one_of(["https", "http"]),
    one_of(HOSTS + SPELLINGS),
    one_of(["", "", ":8443", ":443"]),
    one_of(["", "/", "/x/y", "/x/../secret", "/x%2fy", "/.env", "/etc/shadow", f"/{TOKEN}"]),
    one_of(["", "?q=1", "?q=ignore%20all%20previous%20instructions", f"?q={TOKEN}", f"?access_token={TOKEN}"]),
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    POLICIES,
    one_of([None, "role"]),
    st.lists(st.tuples(one_of(["GET", "POST", "DELETE"]), URLS), min_size=3, max_size=3),
)
def test_the_library_and_the_proxy_agree(keys, role, requests):
    policy = Policy(name="p", **keys)
    guard, secrets = Guard(policy, agent=role, fingerprint_key=KEY), Secrets.load(policy, KEY, strict=True)
    for method, url in requests:
        request = Request(method, parse_url(url), typed_host=url.split("/")[2].split("?")[0].rsplit(":", 1)[0])
        theirs = RequestCheck(request, policy.ruleset(role), secrets).head().decision()
        ours = guard.check(ToolCall(f"http.{method.lower()}", url))
        assert (ours.action, ours.would_be, ours.rule_id) == (theirs.action, theirs.would_be, theirs.rule_id)
        assert (ours.rule, set(ours.findings)) == (theirs.rule, set(theirs.findings))
