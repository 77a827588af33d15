"""Installs the pinned agents, and the Node that they need, where only the tests find them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

NPM = (
    "@anthropic-ai/claude-code@2.1.358",
    "@openai/codex@0.177.3",
    "@google/gemini-cli@0.72.0",
    "opencode-ai@1.19.5",
    "@github/copilot@1.0.102",
    "@qwen-code/qwen-code@0.24.4",
    "cline@3.0.76",
    "@mariozechner/pi-coding-agent@0.73.1",
)
# Each with its command. They pin what they depend on, so each gets an environment of its own.
PYPI = {"aider-chat==0.86.2": "aider", "mini-swe-agent==2.4.6": "mini"}
NODE = 22
PYTHONS = ("3.11", "3.12")  # the oldest and the latest that Aider runs on
PREFIX = Path(__file__).parents[2] / ".venv-agents"


def _node_folder():
    """The machine's own Node if it is new enough, and otherwise conda-forge's."""
    if node := shutil.which("node"):
        version = subprocess.run([node, "-p", "parseInt(process.versions.node)"], capture_output=True, text=True)
        if int(version.stdout or 0) >= NODE:
            return Path(node).resolve().parent
    if not shutil.which("micromamba"):
        sys.exit(f"The agents need Node {NODE} or later. Install it, or micromamba, which can fetch it.")
    create = ["micromamba", "create", "--quiet", "--yes", "--prefix", PREFIX / "node", "--channel", "conda-forge"]
    subprocess.run([*create, f"nodejs={NODE}"], check=True)
    return PREFIX / "node/bin"


def _link(command, target):
    (PREFIX / "bin" / command).unlink(missing_ok=True)
    (PREFIX / "bin" / command).symlink_to(target)


def _install_from_npm(package):
    node = PREFIX / "bin/node"
    if not node.exists():
        _link("node", _node_folder() / "node")
    npm = ["sh", "-c", 'PATH="$0:$PATH" exec npm "$@"', node.resolve().parent]
    subprocess.run([*npm, "install", "--global", "--prefix", PREFIX, "--silent", package], check=True)


def _install_from_pypi(package):
    command = PYPI[package]
    environment = PREFIX / "python" / command
    find = ["sh", PREFIX.with_name(".ci") / "find-python", *PYTHONS]
    python = subprocess.check_output(find, env={**os.environ, "PYTHON": ""}, text=True).strip()
    subprocess.run([python, "-m", "venv", "--clear", environment], check=True)
    subprocess.run([environment / "bin/python", "-m", "pip", "install", "--quiet", package], check=True)
    _link(command, environment / "bin" / command)


def install():
    """Installs what is missing, so that a new pin or an interrupted run costs one package."""
    (PREFIX / "bin").mkdir(parents=True, exist_ok=True)
    stamp = PREFIX / "installed"
    stamp.touch()
    installed = set(stamp.read_text().split()) & {*NPM, *PYPI}
    for package in (*NPM, *PYPI):
        if package in installed:
            continue
        if package in NPM:
            _install_from_npm(package)
        else:
            _install_from_pypi(package)
        installed.add(package)
        stamp.write_text(" ".join(sorted(installed)))


if __name__ == "__main__":
    install()
