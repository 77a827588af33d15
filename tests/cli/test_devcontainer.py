"""`init --devcontainer`. tests/image runs what it writes."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from egressguard.core import VERSION
from egressguard.policy import Policy
from tests.support.commands import egressguard
from tests.support.manual import ROOT

FOLDER = Path(".devcontainer")
FILES = (".gitignore", "devcontainer.json", "compose.yaml", "Dockerfile", "policy/policy.yaml", "policy/base.yaml")


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    (tmp_path / "shop: v2").mkdir()
    monkeypatch.chdir(tmp_path / "shop: v2")


def written():
    return {str(path.relative_to(FOLDER)) for path in FOLDER.rglob("*") if not path.is_dir()}


def test_it_writes_a_policy_that_the_proxys_user_can_load():
    umask = os.umask(0o077)
    try:
        assert egressguard("init", "--devcontainer").code == 0
    finally:
        os.umask(umask)
    assert written() == set(FILES)
    policy = Policy.from_file(FOLDER / "policy/policy.yaml")
    assert policy.name == "shop: v2" and policy.requires_identity
    assert all(path.stat().st_mode & 0o004 for path in (FOLDER / "policy", *FOLDER.glob("policy/*")))


def test_it_keeps_in_step_with_the_compose_set_up():
    egressguard("init", "--devcontainer")
    ours = yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"]
    theirs = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    assert ours["proxy"]["image"] == f"egressguard:{VERSION}"
    for service in ("proxy", "relay"):
        assert ours[service]["entrypoint"] == theirs[service]["entrypoint"]
    lines = (FOLDER / "Dockerfile").read_text().splitlines()
    assert set((ROOT / "docker/agent.Dockerfile").read_text().splitlines()) < set(lines)


def test_the_policy_stays_out_of_git_and_a_clone_gets_its_own():
    egressguard("init", "--devcontainer")
    subprocess.run("git init -q && git add . && git clean -fdxq", shell=True, check=True)
    assert written() == {file for file in FILES if not file.startswith("policy/")}
    assert egressguard("init", "--devcontainer").code == 0
    assert written() == set(FILES)
    assert egressguard("init", "--devcontainer").code == 2


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("make", [Path.touch, lambda path: path.symlink_to("elsewhere")], ids=["empty", "link"])
def test_it_writes_nothing_if_a_name_is_taken(file, make):
    (FOLDER / "policy").mkdir(parents=True)
    make(FOLDER / file)
    done = egressguard("init", "--devcontainer")
    assert done.code == 2 and f"{file} exists already" in done.err
    assert written() == {file}


@pytest.mark.parametrize("words", [[], ["--devcontainer", "--output", "x"], ["--devcontainer", "--template", "open"]])
def test_wrong_use_is_named(words):
    done = egressguard("init", *words)
    assert done.code == 2 and "--devcontainer" in done.err and not os.listdir()
