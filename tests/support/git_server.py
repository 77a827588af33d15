"""An origin's route that serves the repositories in a folder, with `git http-backend`."""

import os
import subprocess

SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
_PASSED = ("Content-Encoding", "Git-Protocol")


def git_route(root):
    def serve(handler):
        received = handler.received
        path, _, query = received.path.partition("?")
        env = {
            **SETTINGS,
            **{f"HTTP_{name.upper().replace('-', '_')}": received.headers.get(name, "") for name in _PASSED},
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": received.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": received.headers.get("Content-Type", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=bytes(received.body), env=env, capture_output=True)
        head, _, body = output.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        handler.reply(body, int(headers.pop("Status", "200")[:3]), headers)

    return serve
