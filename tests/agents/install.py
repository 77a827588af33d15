"""Installs the pinned agents, and the Node that they need, where only the tests find them."""

import shutil
import subprocess
import sys
from pathlib import Path

PACKAGES = (
    "@anthropic-ai/claude-code@2.1.358",
    "@openai/codex@0.177.3",
    "@google/gemini-cli@0.72.0",
)
NODE = 22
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


def install():
    stamp, wanted = PREFIX / "installed", " ".join(PACKAGES)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    shutil.rmtree(PREFIX, ignore_errors=True)
    (PREFIX / "bin").mkdir(parents=True)
    node = _node_folder()
    (PREFIX / "bin/node").symlink_to(node / "node")
    npm = ["sh", "-c", 'PATH="$0:$PATH" exec npm "$@"', node]
    subprocess.run([*npm, "install", "--global", "--prefix", PREFIX, "--silent", *PACKAGES], check=True)
    stamp.write_text(wanted)


if __name__ == "__main__":
    install()
