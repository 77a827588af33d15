"""Rules for files and pushes also refuse the commands that do the same. The commands are judged and never run."""

import pytest

from egressguard import Guard, Policy, Rule
from egressguard.policy.presets import TEMPLATES
from egressguard.tools.places import Places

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


FILES = """
    data/keep/a.db data/other.txt tmpl/workflows/ci.yml tmpl/keep/a skeleton/.claude/settings.json docs/a.md
    certs/old/a.pem build/out.js web/node_modules/a/.github/workflows/ci.yml web/node_modules/a/test.pem
    clone/.git/config clone/.github/workflows/ci.yml .github/workflows/ci.yml .git/config .vscode/extensions.json
"""
FOLDER_RULES = [
    Rule("deny", "./data/keep/**", "fs.write"),
    Rule("deny", "**/*.pem", "fs.delete"),
    Rule("deny", "./data/keep/**", "fs.read"),
    Rule("allow", "*", "*"),
]
UNSEEN = "/srv/in/a/container"


def lines(text):
    return [line.strip() for line in text.replace("\n", ";").split(";") if line.strip()]


def rule_for(policy, root, line):
    decision = Guard(policy, root=root).scan_tool_call("bash", {"command": line})
    return None if decision.allowed else decision.rule_id


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    for name in FILES.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "link").symlink_to(".git")
    return root


@pytest.mark.parametrize(
    "line",
    lines("""
    rm -r data; rm -rf ./data/; rm -rf data/*; cd data && rm -r .; mv data old; git rm -r data; git mv data old
    npx rimraf data; find data -delete; rsync -a --delete docs/ data/; rsync -a tmpl/ data; cp -r tmpl/. data
    cp -a tmpl/* data/; cp -rT tmpl data; tar -xf a.tar -C data; unzip a.zip -d data; cp -r new/data .
    rsync -a --chmod=D755 tmpl/ data; python -c 'shutil.rmtree("data")'; cmd /c "rd /s /q data"
    touch docs/keep && cp -r docs/. data; cat data/keep/a.db; grep x data/keep/*
    """),
)
def test_a_rule_on_a_folders_content_meets_a_command_that_names_a_parent(project, line):
    policy = Policy(name="p", rules=FOLDER_RULES)
    assert rule_for(policy, project, line) == rule_for(policy, UNSEEN, line) == "policy_rule"


@pytest.mark.parametrize("line", lines("rm -r certs; mv certs /tmp; rm -r d*; find . -name '*.db' -delete"))
def test_what_is_on_disk_meets_a_pattern_with_wildcards(project, line):
    assert rule_for(Policy(name="p", rules=FOLDER_RULES), project, line) == "policy_rule"


def test_a_regex_a_tool_list_and_a_file_tool_see_into_a_folder(project):
    by_regex = Policy(name="p", rules=[Rule("deny", r"regex:.*\.db", "fs.delete"), Rule("allow", "*", "*")])
    by_list = Policy(name="p", default_action="allow", blocked_tools=["fs.delete:./{data,x}/keep/**"])
    for policy in (by_regex, by_list):
        assert rule_for(policy, project, "rm -r data")
        assert Guard(policy, root=project).scan_tool_call("delete_directory", {"path": "data"}).denied


@pytest.mark.parametrize(
    "line",
    lines("""
    rm -rf build; rm -rf web/node_modules; rm -rf web; rm -rf clone; cp -r data /tmp/backup; cp -r . /tmp/backup
    cp -r docs data; cp -r docs/. data; cp docs/a.md data; mv docs/a.md .; mv docs manual; cp -r docs/* .
    find . -name '*.pyc' -delete; tar -xf a.tar -C .; rsync -a --exclude keep tmpl/ data/; cp -r docs/. .github
    rm -rf web/node_modules/*; rm -r .vscode; rm -f data; mkdir -p data; ls data; grep -r x .
    """),
)
def test_ordinary_work_on_folders_passes(project, line):
    assert rule_for(Policy(name="p", rules=FOLDER_RULES), project, line) is None
    assert rule_for(TEMPLATES / "coding-agent.yaml", project, line) is None


@pytest.mark.parametrize("line", lines("cp -r tmpl/. .github; rm -r .github; mv .github x; rsync -a tmpl/ .github/"))
def test_the_template_guards_the_workflows_through_their_folder(project, line):
    for root in (project, UNSEEN):
        assert rule_for(TEMPLATES / "coding-agent.yaml", root, line) in ("policy_rule", "persistence")


@pytest.mark.parametrize("line", lines("cp -r skeleton/. .; cp skeleton/.claude/* .claude; echo x > link/config"))
def test_what_runs_later_is_found_through_a_folder_a_glob_or_a_link(project, line):
    assert rule_for(None, project, line) == "persistence"


@pytest.mark.parametrize("line", lines("sed -i s/a/b/ skeleton/.claude/*; touch skeleton/.c*/*"))
def test_what_runs_later_is_found_among_a_globs_last_matches(project, monkeypatch, line):
    monkeypatch.setattr("egressguard.tools.rules.effects._FIRST_MATCHES", 0)
    assert rule_for(None, project, line) == "persistence"


def test_a_rule_for_every_tool_sees_a_commands_files(project):
    rules = [Rule("deny", "./data/keep/**", "*"), Rule("allow", "*", "shell"), Rule("deny", "*", "*")]
    policy = Policy(name="p", rules=rules)
    for line in lines("cat data/keep/a.db; rm data/keep/a.db; rm -r data; sed -i s/a/b/ data/keep/a.db"):
        assert rule_for(policy, project, line) == "policy_rule", line
    for line in lines("cat data/other.txt; rm -r build"):  # the last rule is no reason to refuse these
        assert rule_for(policy, project, line) is None, line


def test_a_plain_rm_does_not_stand_for_a_later_recursive_one(project):
    assert rule_for(Policy(name="p", rules=FOLDER_RULES), project, "rm data; rm -r data") == "policy_rule"


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """The one file that matters comes after many others."""
    root = tmp_path_factory.mktemp("crowded")
    for folder in ("build", "certs/test", "certs/z/z"):
        (root / folder).mkdir(parents=True)
    (root / "a").touch()
    for number in range(10_100):
        (root / f"build/{number}.o").hardlink_to(root / "a")
    for number in range(300):
        (root / f"certs/test/{number}.pem").touch()
    (root / "certs/z/z/real.pem").touch()
    (root / "build/deep").mkdir()
    (root / "build/deep/a.key").touch()
    return root


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "guarded"),
    [
        ("rm -r build", "**/*.key"),
        ("rm -r build/*", "**/*.key"),
        ("rm build/*.o", "./build/777.o"),
        ("cat build/*.o", "./build/777.o"),
        ("cp build/*.o certs/", "./certs/777.o"),
        ("rm -r certs", "**/*.pem"),
    ],
)
def test_no_file_is_lost_in_a_crowd(crowded, line, guarded):
    def policy(pattern):
        rules = [Rule("allow", "./certs/test/**", "fs.*"), Rule("deny", pattern, "fs.*"), Rule("allow", "*", "*")]
        return Policy(name="p", rules=rules)

    assert rule_for(policy(guarded), crowded, line) == "policy_rule"
    assert rule_for(policy("**/*.other"), crowded, line) is None


@pytest.mark.parametrize("limit", ["MAX_ENTRIES", "MAX_GUARDED", "MAX_CPU_SECONDS"])
def test_a_folder_past_a_limit_is_held(project, monkeypatch, limit):
    policy = Policy(name="p", rules=FOLDER_RULES)
    monkeypatch.setattr(f"egressguard.tools.folders.{limit}", -1)
    assert rule_for(policy, project, "rm -r build") == "command_unparsed"
    assert rule_for(policy, project, "rm -r web/node_modules") is None


@pytest.mark.parametrize(("root", "line"), [("src", "grep -r x ~/.config"), (".", "grep -r x .")])
def test_a_common_folder_or_a_project_at_home_counts_only_with_a_credential(tmp_path, monkeypatch, root, line):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".config/gh").mkdir(parents=True)
    assert rule_for(None, tmp_path / root, line) is None
    (tmp_path / ".config/gh/hosts.yml").touch()
    assert rule_for(None, tmp_path / root, line) == "credential_file"


def test_a_proxy_that_was_started_at_home_does_not_take_that_for_the_project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".netrc").touch()
    places = Places(str(tmp_path), (), is_root_known=False)
    assert places.judge_folder_read(".") == []
    assert [item.rule for item in places.judge_folder_read("~")] == ["credential_file"]
