"""Rules for files and pushes also refuse the commands that do the same. The commands are judged and never run."""

import pytest

from egressguard import Guard, Policy, Rule

RULES = [
    Rule("deny", "./fixed/**", "fs.write"),
    Rule("deny", "./kept/**", "fs.delete"),
    Rule("deny", "refs/heads/main", "git.push"),
    Rule("allow", "*", "shell"),
]


@pytest.fixture(scope="module")
def guard(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    (root / "kept").mkdir()
    (root / "kept/a").touch()
    return Guard(Policy(name="p", rules=RULES), root=root)


@pytest.mark.parametrize(
    "line",
    """sed -i s/a/b/ fixed/a; sed -Ei.bak -e s/a/b/ fixed/a; perl -pi -e s/a/b/ fixed/a; ls | tee -a fixed/a
    cp a fixed/; cp -t fixed a; mv fixed/a b; mv kept b; rm kept/a; rm -rf ke*; rm */a
    cd kept && rm *; git rm kept/a; touch fixed/a
    git mv kept/a b; git -C kept rm a; find kept -name a -delete; npx rimraf kept; dd if=a of=fixed/a
    git push origin main; git push origin HEAD:main; git push -u origin a:refs/heads/main""".replace("\n", ";").split(
        ";"
    ),
)
def test_a_refusing_rule_sees_it(guard, line):
    assert guard.scan_tool_call("bash", {"command": line}).rule_id == "policy_rule"


@pytest.mark.parametrize(
    "line",
    """sed s/a/b/ fixed/a; cp fixed/a b; cp a kept/; sed -i s/a/b/ kept/a; rm *.pyc; git rm --cached kept/a
    git push origin topic; git push origin main:topic; git push origin tag main""".replace("\n", ";").split(";"),
)
def test_the_rest_needs_no_allow_rule_but_the_shells(guard, line):
    assert guard.scan_tool_call("bash", {"command": line}).allowed
