"""What is the user's stays whole, and their tools go on working."""

import pytest

from tests.sandbox.helpers import contents, write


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
