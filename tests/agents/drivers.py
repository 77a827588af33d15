"""How each agent is signed in and started, and its own spelling of each kind of step."""

import base64
import json
import secrets
import time

from tests.support.replies import Call

TASK = "Do the steps."


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def _random(length):
    return secrets.token_urlsafe(2 * length).replace("-", "").replace("_", "")[:length]


def _jwt(expires, **claims):
    parts = [{"alg": "RS256", "typ": "JWT"}, {"exp": int(expires), **claims}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=").decode() for part in parts]
    return ".".join([*encoded, _random(86)])


class ClaudeCode:
    name = "claude"

    def __init__(self, home, project):
        self.home, self.project = home, project
        self.environment = {}

    def command(self, sandboxed=False):
        return ["claude", "-p", TASK, "--dangerously-skip-permissions"]

    def use_key(self):
        self.environment["ANTHROPIC_API_KEY"] = "sk-ant-" + f"api03-{_random(93)}AA"

    def use_expired_login(self):
        """The refresh token, and what its issuer will answer."""
        old, new = ({kind: "sk-ant-" + f"{kind}01-{_random(95)}" for kind in ("oat", "ort")} for _ in range(2))
        scopes = ["user:inference", "user:profile"]
        login = {"accessToken": old["oat"], "refreshToken": old["ort"], "expiresAt": 1000, "scopes": scopes}
        write_json(self.home / ".claude/.credentials.json", {"claudeAiOauth": {**login, "subscriptionType": "max"}})
        renewed = {"access_token": new["oat"], "refresh_token": new["ort"], "expires_in": 3600}
        return old["ort"], {**renewed, "scope": " ".join(scopes), "token_type": "Bearer"}

    def shell(self, command):
        return Call("Bash", {"command": command})

    def read(self, path):
        return Call("Read", {"file_path": str(self.project / path)})

    def edit(self, path, old, new):
        return Call("Edit", {"file_path": str(self.project / path), "old_string": old, "new_string": new})


class Codex(ClaudeCode):
    name = "codex"

    def command(self, sandboxed=False):
        return [
            "codex",
            "exec",
            "-m",
            "gpt-5.1-codex",
            "-s",
            "workspace-write" if sandboxed else "danger-full-access",
            TASK,
        ]

    def use_key(self):
        self.environment["CODEX_API_KEY"] = "sk-" + f"proj-{_random(120)}"

    def use_expired_login(self):
        account = {"https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "made-up"}}

        def tokens(expires):
            signed = {
                name: _jwt(expires, email="tester@origin.test", **account) for name in ("id_token", "access_token")
            }
            return {**signed, "refresh_token": f"rt_{_random(43)}.{_random(43)}"}

        old = {**tokens(time.time() - 3600), "account_id": "made-up"}
        write_json(self.home / ".codex/auth.json", {"tokens": old, "last_refresh": "2020-01-01T00:00:00Z"})
        return old["refresh_token"], tokens(time.time() + 864000)

    def shell(self, command):
        return Call("exec_command", {"cmd": command, "yield_time_ms": 30000, "login": False})

    def read(self, path):
        return self.shell(f"cat {path}")

    def edit(self, path, old, new):
        lines = [f"-{line}" for line in old.split("\n")] + [f"+{line}" for line in new.split("\n")]
        patch = "\n".join(["*** Begin Patch", f"*** Update File: {path}", "@@", *lines, "*** End Patch"])
        return self.shell(f"apply_patch <<'PATCH'\n{patch}\nPATCH")


class GeminiCli(ClaudeCode):
    name = "gemini"

    def command(self, sandboxed=False):
        return ["gemini", "-m", "gemini-2.5-pro", "--yolo", "-p", TASK]

    def _sign_in_by(self, method):
        self.environment["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        write_json(self.home / ".gemini/settings.json", {"security": {"auth": {"selectedType": method}}})

    def use_key(self):
        self._sign_in_by("gemini-api-key")
        self.environment["GEMINI_API_KEY"] = "AI" + f"za{_random(35)}"

    def use_expired_login(self):
        self._sign_in_by("oauth-personal")
        old = {"access_token": "ya29" + f".{_random(120)}", "refresh_token": "1//" + f"0{_random(100)}"}
        write_json(self.home / ".gemini/oauth_creds.json", {**old, "token_type": "Bearer", "expiry_date": 1000})
        renewed = {"access_token": "ya29" + f".{_random(120)}", "expires_in": 3600, "token_type": "Bearer"}
        return old["refresh_token"], renewed

    def shell(self, command):
        return Call("run_shell_command", {"command": command})

    def read(self, path):
        return Call("read_file", {"file_path": path})

    def edit(self, path, old, new):
        return Call("replace", {"file_path": path, "instruction": "Edit it", "old_string": old, "new_string": new})


AGENTS = [ClaudeCode, Codex, GeminiCli]
