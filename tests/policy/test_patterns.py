from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard.core.decision import Action
from egressguard.destinations import parse_url
from egressguard.policy import CommandResource, Policy, resolve_path
from egressguard.policy.patterns.globs import path_glob, plain_glob, url_path_glob


def applies(action, pattern, resource, tool="*", called="tool"):
    """Whether a lone rule decides the call against the opposite default."""
    rule = {"action": action, "tool": tool, "resource": pattern}
    policy = Policy(name="x", default_action="deny" if action == "allow" else "allow", rules=[rule])
    return policy.ruleset().judge_call(called, resource).action is Action(action)


@pytest.mark.parametrize(
    ("pattern", "url", "allowed", "denied"),
    [
        ("https://a.example", "https://a.example/x?y", True, True),
        ("https://a.example/v1/*", "https://a.example/v1", True, True),
        ("https://a.example/v1/*", "https://A.example./v1/x/y?z", True, True),
        ("https://a.example/v1/*", "https://a.example/v10", False, False),
        ("https://a.example/v1/*", "http://a.example:81/V1/x", False, True),
        ("https://a.example:*/v1/**", "wss://a.example:81/v1/x", True, True),
        ("https://a.example/*/x", "https://a.example/a/b/x", False, False),
        ("https://a.example/x", "https://a.example/x/", False, True),
        ("https://a.example/x", "https://a.example/%78?page=2", True, True),
        ("https://*.com", "https://evil.example/a.com", False, False),
        ("https://a.example/v1/**", "https://a.example/v1/../admin", False, True),
        ("https://a.example/v1/**", "https://a.example/v1/%2e%2e/admin", False, True),
        ("https://a.example/v1/**", "https://a.example/v1/..%2fadmin", False, True),
        ("https://a.example/v1/**", "https://a.example/v1/%252e%252e/admin", False, True),
        ("https://a.example/v1/**", "https://a.example/v1/..\\admin", False, True),
        ("https://a.example/v1/**", "https://a.example/v1/..;/admin", False, True),
        ("https://a.example/admin/**", "https://a.example/x/..//admin;v=1/y", False, True),
        ("https://a.example/v1/**", "https://a.example/v1/group%2Fproject", True, True),
        ("https://a.example/@s%2fp", "https://a.example/@s%2Fp", True, True),
        ("https://a.example/@s%2fp", "https://a.example/@s/p", False, True),
        ("https://a.example/s?q=*", "https://a.example/s?x=1&%71=2", False, True),
        ("a.example/v1/*", "https://a.example/v1/x", True, True),
        ("a.example./v1/*", "https://a.example/v1/x", True, True),
        ("intranet/v1/*", "http://intranet/v1/x", False, True),
        ("localhost:81", "http://localhost:81/x", False, True),
        ("[::1]", "http://[::1]/x", False, True),
        ("https://a.example/x#top", "https://a.example/x", True, True),
        ("*.exe", "https://a.example/x.exe?1", False, True),
        (r"regex:.*\.exe", "https://a.example/x.exe?1", False, True),
        ("*.example", "https://evil.test/x.example", False, True),
        (r"regex:https://a\.example/\d+", "https://a.example/12", True, True),
        (r"regex:https://a\.example/\d+", "https://a.example/12/x", False, False),
    ],
)
def test_urls(pattern, url, allowed, denied):
    assert [applies(action, pattern, parse_url(url)) for action in ("allow", "deny")] == [allowed, denied]


@pytest.mark.parametrize(
    ("pattern", "path", "allowed", "denied"),
    [
        ("./**/*", "src/.hidden/a.py", True, True),
        ("./**/*", ".", True, True),
        ("./**", "{root}/a.py", True, True),
        ("./**", "src/../../a.py", False, False),
        ("./**", "{root}-sibling/a.py", False, False),
        ("./**", "link/a.py", False, True),
        ("./link/**", "link/a.py", False, True),
        ("../**", "link/a.py", True, True),
        ("../**", "/etc/hosts", True, True),
        ("../**", "a.py", False, False),
        ("/**", "a.py", True, True),
        ("./src/*.py", "src/a.py", True, True),
        ("./src/*.py", "src/b/a.py", False, False),
        ("src/a.py", "./src/a.py", True, True),
        ("./**/*.{py,md}", "a.md", True, True),
        ("./app/[id]/*", "app/[id]/page.tsx", True, True),
        ("**/*.pem", "/etc/a.pem", False, True),
        ("./src/", "src/a.py", False, True),
        ("$HOME/notes/**", "~/notes/a", True, True),
        ("{/srv,~/notes,./src}/**", "~/notes/a", True, True),
        ("{/srv,~/notes,./src}/**", "src/a", True, True),
        ("{/srv,~/notes,./src}/**", "srv/a", False, False),
        ("file:///srv/**", "/srv/a", True, True),
        ("~/notes/**", "~/notes/a", True, True),
        (r"regex:\./src/.*\.py", "src/a.py", True, True),
    ],
)
def test_paths(tmp_path, pattern, path, allowed, denied):
    root = tmp_path / "ro[o]t"
    root.mkdir()
    (root / "link").symlink_to(tmp_path)
    resource = resolve_path(path.format(root=root), root)
    assert [applies(action, pattern, resource) for action in ("allow", "deny")] == [allowed, denied]


@pytest.mark.parametrize(
    ("pattern", "command", "allowed", "denied"),
    [
        ("git log *", CommandResource("git log"), True, True),
        ("git log *", CommandResource("git log -- a/b"), True, True),
        ("git log *", CommandResource("git logx"), False, False),
        ("echo 'a  b'", CommandResource("echo 'a  b'"), True, True),
        ("git push *", CommandResource("git -C x push", ("git push",)), False, True),
        ("regex:echo .*", CommandResource("echo 'a\nb'"), False, True),
    ],
)
def test_commands(pattern, command, allowed, denied):
    assert [applies(action, pattern, command) for action in ("allow", "deny")] == [allowed, denied]


@pytest.mark.parametrize(
    ("pattern", "called", "allowed", "denied"),
    [
        ("shell", "Bash", True, True),
        ("fs.*", "readFile", True, True),
        ("http", "http.patch", True, True),
        ("http.get", "WebFetch", True, True),
        ("http.get", "http.post", False, False),
        ("fs.write", "move_file", False, True),
        ("mcp__github__*", "mcp__github__get_issue", True, True),
        ("shell:rm*", "Bash", True, True),
        ("shell:ls*", "Bash", False, False),
        ("regex:admin_(add|drop)", "Admin_drop", True, True),
        ("regex:admin_(add|drop)", "admin_dropped", False, False),
        (r"regex:fs\.(read|write)", "Edit", True, True),
        ("server:tool", "server:tool", True, True),
    ],
)
def test_tool_names(pattern, called, allowed, denied):
    assert [applies(action, "*", "rm x", pattern, called) for action in ("allow", "deny")] == [allowed, denied]


@pytest.mark.parametrize("pattern", ["regex:(a+)+b", "*a*a*a*a*a*a*a*a*b"])
def test_a_pattern_that_would_backtrack_still_answers(pattern):
    assert not applies("deny", pattern, "a" * 100_000)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("ab*?./\n(é", max_size=6), st.text("ab./\n(é", max_size=6))
def test_a_plain_glob_agrees_with_fnmatch(pattern, text):
    assert plain_glob(pattern)(text) == fnmatchcase(text, pattern)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("a*?/[]{},!-^\\", max_size=10))
def test_any_glob_compiles(pattern):
    assert {type(glob("/a")) for glob in (plain_glob(pattern), path_glob(pattern), url_path_glob(pattern, True))} == {
        bool
    }
