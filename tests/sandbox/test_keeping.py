"""What is the user's stays whole, and their tools go on working."""

import shutil

import pytest

from egressguard.state.folder import Runtime
from tests.sandbox.helpers import commit, contents, write


def test_a_cache_that_exists_takes_changes_and_the_host_sees_none(user):
    files = {"pre-commit/db": "old\n", "a, b/c": "", "huggingface/token": "a credential", "fixed/file": ""}
    write(user.home / ".cache", files)
    before = contents(user.home / ".cache").items()
    user.set_policy(sandbox={"read_only": ["~/.cache/fixed"]})
    script = """cd ~/.cache; echo new >> pre-commit/db; touch pre-commit/patch; rm 'a, b/c'
        cat pre-commit/db huggingface/token; ls /dev/shm; if touch fixed/file 2>/dev/null; then echo opened; fi"""
    assert user.shell(script) == "old\nnew\n"
    assert before <= contents(user.home / ".cache").items()
    assert not (user.home / ".cache/pre-commit/patch").exists()


@pytest.mark.slow
def test_a_large_file_is_set_aside_whole(user):
    user.set_policy(sandbox={})
    result = user("sh", "-ec", "head -c 20000000 /dev/zero > tool; mkdir -p .claude/bin; mv tool .claude/bin")
    assert "tool (kept as 1-tool)" in result.stderr
    assert [path.stat().st_size for path in user.state.glob("set-aside/*/*")] == [20_000_000]


@pytest.mark.slow
def test_uvx_can_take_its_lock_and_the_hosts_tools_stay_as_they_are(user):
    tools = user.home / ".local/share/uv/tools"
    write(tools, {"ruff": "the user's\n"})
    user.set_policy(sandbox={})
    assert user.shell(f"cd {tools}; cat ruff; touch .lock; echo planted > ruff") == "the user's\n"
    assert contents(tools) == {"ruff": "the user's\n"}


@pytest.mark.slow
def test_pnpm_is_told_where_its_store_is(user):
    write(user.home, {".local/share/pnpm/store/v10": "", ".config/pnpm/rc": "color=never\n"})
    user.set_policy(sandbox={})
    assert user.shell("cat ~/.config/pnpm/rc") == f"store-dir={user.home}/.local/share/pnpm/store\ncolor=never\n"
    assert (user.home / ".config/pnpm/rc").read_text() == "color=never\n"


@pytest.mark.slow
def test_the_base_of_a_policy_that_serve_reloads_is_read_only(run):
    write(run.work, {"served.yaml": "name: served\nextends: [base.yaml]\n", "base.yaml": "name: base\n"})
    run.state.mkdir()
    Runtime("127.0.0.1:1", 1, str(run.work / "served.yaml"), str(run.state / "keys"), None, "-").save(run.state)
    assert "Read-only file system" in run("touch", "base.yaml").stderr


@pytest.mark.slow
def test_a_hook_cant_be_written_where_the_repository_had_no_folder_for_them(user):
    commit(user.work, {"README": ""})
    shutil.rmtree(user.work / ".git/hooks")
    user.set_policy(sandbox={})
    assert "Read-only file system" in user("sh", "-c", "mkdir -p .git/hooks; touch .git/hooks/pre-commit").stderr
