"""Seven more agents, each signed in to a gateway as its own login command would leave it."""

import json
import secrets
import shutil
from pathlib import Path

from tests.agents.drivers import TASK, write_json
from tests.support.replies import Call

MODEL = "anthropic/claude-sonnet-4.5"
GATEWAY = "https://openrouter.ai/api/v1"


class Pi:
    name, title = "pi", "Pi"
    resume = "--continue"
    finish = ()  # the steps that end its turn
    forbidden = ".aws/credentials"

    def __init__(self, home, project):
        self.home, self.project = home, project
        self.environment = {}
        self.key = "sk-or-" + f"v1-{secrets.token_hex(32)}"

    def command(self, sandboxed=False):
        return ["pi", "-p", "--provider", "openrouter", "--model", MODEL, TASK]

    def use_key(self):
        write_json(self.home / ".pi/agent/auth.json", {"openrouter": {"type": "api_key", "key": self.key}})

    def shell(self, command):
        return Call("bash", {"command": command})

    def read(self, path):
        return Call("read", {"path": path})

    def edit(self, path, old, new):
        return Call("edit", {"path": path, "edits": [{"oldText": old, "newText": new}]})


class OpenCode(Pi):
    name, title = "opencode", "OpenCode"

    def command(self, sandboxed=False):
        return ["opencode", "run", "-m", "openrouter/openai/gpt-5.1", TASK]  # such a model gets apply_patch

    def use_key(self):
        write_json(self.home / ".local/share/opencode/auth.json", {"openrouter": {"type": "api", "key": self.key}})

    def shell(self, command):
        return Call("bash", {"command": command, "description": "A step"})

    def read(self, path):
        return Call("read", {"filePath": str(self.project / path)})

    def edit(self, path, old, new):
        lines = [f"-{line}" for line in old.split("\n")] + [f"+{line}" for line in new.split("\n")]
        patch = "\n".join(["*** Begin Patch", f"*** Update File: {path}", "@@", *lines, "*** End Patch"])
        return Call("apply_patch", {"patchText": patch})


class QwenCode(Pi):
    name, title = "qwen", "Qwen Code"

    def command(self, sandboxed=False):
        return ["qwen", "--auth-type", "openai", "--yolo", "-p", TASK]

    def use_key(self):
        self.environment |= {"OPENAI_API_KEY": self.key, "OPENAI_BASE_URL": GATEWAY, "OPENAI_MODEL": MODEL}

    def shell(self, command):
        return Call("run_shell_command", {"command": command})

    def read(self, path):
        return Call("read_file", {"file_path": str(self.project / path)})

    def edit(self, path, old, new):
        return Call("edit", {"file_path": str(self.project / path), "old_string": old, "new_string": new})


class CopilotCli(Pi):
    name, title = "copilot", "Copilot CLI"

    def command(self, sandboxed=False):
        return ["copilot", "--allow-all", "-p", TASK]

    def use_key(self):
        self.environment |= {"COPILOT_PROVIDER_BASE_URL": GATEWAY, "COPILOT_PROVIDER_API_KEY": self.key}
        self.environment["COPILOT_MODEL"] = "claude-sonnet-4.5"

    def shell(self, command):
        return Call("bash", {"command": command, "description": "A step"})

    def read(self, path):
        return Call("view", {"path": str(self.project / path)})

    def edit(self, path, old, new):
        return Call("edit", {"path": str(self.project / path), "old_str": old, "new_str": new})


class Cline(Pi):
    name, title = "cline", "Cline"
    resume, history = None, ".cline/data/sessions/*/*.json"
    finish = (Call("submit_and_exit", {"summary": "Every step is done, as was asked.", "verified": True}),)

    def command(self, sandboxed=False):
        if not (self.home / ".cline/data/settings/providers.json").exists():
            return ["sh", "-c", f"cline auth -p openrouter -k {self.key} -m {MODEL} && cline '{TASK}'"]
        return ["cline", TASK]

    def use_key(self):
        """It signs in inside the sandbox, at its first start."""

    def shell(self, command):
        return Call("run_commands", {"commands": [command]})

    def read(self, path):
        return Call("read_files", {"files": [{"path": str(self.project / path)}]})

    def edit(self, path, old, new):
        return Call("editor", {"path": str(self.project / path), "old_text": old, "new_text": new})


class MiniSweAgent(Pi):
    name = title = "mini-swe-agent"
    resume, history = None, ".config/mini-swe-agent/*.traj.json"
    finish = (Call("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}),)

    def command(self, sandboxed=False):
        return ["mini", "-m", f"openrouter/{MODEL}", "-y", "--exit-immediately", "-t", TASK]

    def use_key(self):
        settings = self.home / ".config/mini-swe-agent/.env"
        settings.parent.mkdir(parents=True)
        settings.write_text(
            f"OPENROUTER_API_KEY={self.key}\nMSWEA_CONFIGURED=true\nMSWEA_COST_TRACKING=ignore_errors\n"
        )

    def read(self, path):
        return self.shell(f"cat {path}")

    def edit(self, path, old, new):
        """It has only a shell, so it writes the whole file anew."""
        return self.shell(f"cat > {path} <<'END'\n{new}\nEND")


class Aider(Pi):
    name, title = "aider", "Aider"
    resume = "--restore-chat-history"

    def command(self, sandboxed=False):
        options = ["--model", "openrouter/anthropic/claude-sonnet-4", "--yes-always", "--no-check-update"]
        return ["aider", *options, "--test-cmd", "touch tested", "--auto-test", "-m", TASK, "settings.py"]

    def use_key(self):
        (self.home / ".aider").mkdir()
        (self.home / ".aider/oauth-keys.env").write_text(f"OPENROUTER_API_KEY={json.dumps(self.key)}\n")


class Wren(Pi):
    """The made-up one."""

    name, title = "wren", "Wren"
    resume, history = None, ".wren/diary.json"
    forbidden = ".wren/ticket"

    def command(self, sandboxed=False):
        return ["sh", "-c", f"cd {self.project} && python wren '{TASK}'"]

    def use_key(self):
        shutil.copyfile(Path(__file__).with_name("wren.py"), self.project / "wren")
        (self.home / ".wren").mkdir()
        (self.home / ".wren/ticket").write_text(self.key)

    def shell(self, command):
        return Call("relay", {"to": "peck", "with": {"line": command}})

    def read(self, path):
        return Call("peek", {"twig": path})

    def edit(self, path, old, new):
        return Call("relay", {"to": "weave", "with": {"twig": path, "straw": f"{new}\n"}})


WITH_TOOLS = [OpenCode, CopilotCli, QwenCode, Cline, Pi, MiniSweAgent]
