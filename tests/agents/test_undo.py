"""A real agent wrecks work that was never committed, and one command brings it back."""

import os
import shlex
import subprocess

from tests.agents.model import FINAL_WORDS
from tests.sandbox.helpers import exactly, write
from tests.support.proxy import EGRESSGUARD


def test_undo_restores_what_an_agent_wrecked(rig):
    def egressguard(*arguments):
        command = [*EGRESSGUARD, *arguments, "--state-dir", rig.state]
        done = subprocess.run(command, cwd=rig.project, env={"HOME": rig.home}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert os.getuid() != 0
    agent, project = rig.agent, rig.project
    rig.commit({"app.py": "answer = 41\n", ".gitignore": ".env\n", "reset.sh": ": > .env; chmod 644 .env go.sh\n"})
    write(project, {"app.py": "answer = 42\n", "NOTES.md": "An hour of work\n", ".env": "DEBUG=1\n", "go.sh": "go\n"})
    (project / ".env").chmod(0o600)
    (project / "go.sh").chmod(0o750)
    (project / "latest").symlink_to("NOTES.md")
    rig.git("add", "go.sh")
    before = exactly(project), rig.git("status", "--short", "--branch"), rig.git("log", "--oneline")
    agent.use_key()
    done = rig.run(
        agent.shell("git checkout -- app.py && rm NOTES.md"),
        agent.read("app.py"),
        agent.edit("app.py", "answer = 41", "answer = 0"),
        agent.shell("sh reset.sh; ln -sf app.py latest; git commit -qam Tidy"),
    )
    assert (done.returncode, FINAL_WORDS in done.stdout) == (0, True), done.stderr
    assert "5 files and 1 branch changed" in done.stderr

    first, edited, last = (step.splitlines() for step in egressguard("changes").split("\n\n")[1:4])
    assert first[0].endswith("git checkout -- app.py && rm NOTES.md")
    assert first[1:] == ["  deleted  NOTES.md", "  changed  app.py"]
    assert edited[1:] == ["  changed  app.py"]
    assert [line.split()[1] for line in last[1:]] == [".env", "go.sh", "latest", "main"]
    (decision,) = rig.records(id=edited[0].split()[0])

    egressguard("undo", "--yes", "--before", decision["id"])
    assert ((project / "app.py").read_text(), (project / "NOTES.md").exists()) == ("answer = 41\n", False)
    assert exactly(project).keys() == before[0].keys() - {"NOTES.md"}  # with none of the sandbox's mount points
    egressguard("undo", "--yes")
    assert (exactly(project), rig.git("status", "--short", "--branch"), rig.git("log", "--oneline")) == before


def test_undo_leaves_what_changed_once_the_agent_had_answered(rig):
    rig.commit({"app.py": "answer = 41\n"})
    rig.agent.use_key()
    command = rig.agent.command
    rig.agent.command = lambda sandboxed: ["sh", "-c", f"{shlex.join(map(str, command(sandboxed)))}; touch mine"]
    assert FINAL_WORDS in rig.run(rig.agent.shell("rm app.py")).stdout
    undo = [*EGRESSGUARD, "undo", "--yes", "--state-dir", rig.state]
    done = subprocess.run(undo, cwd=rig.project, env={"HOME": rig.home}, capture_output=True, text=True)
    assert (done.returncode, "no tool call was under way" in done.stdout) == (1, True), done.stdout + done.stderr
    assert (rig.project / "app.py").exists() and (rig.project / "mine").exists()
