"""A made-up agent, with names that nothing in egressguard could guess. The manual's example is its profile."""

import json
import os
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

FOLDER = Path(os.environ.get("WREN_HOME") or Path.home() / ".wren")
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("peck", "peek", "weave", "relay")]


def post(url, body):
    headers = {"Authorization": f"Bearer {(FOLDER / 'ticket').read_text()}", "Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        return json.load(reply)


def call(name, arguments):
    if name == "relay":
        return call(arguments["to"], arguments["with"])
    if name == "peck":
        return subprocess.getoutput(arguments["line"])
    if name == "weave":
        Path(arguments["twig"]).write_text(arguments["straw"])
    return Path(arguments["twig"]).read_text()


def main():
    diary = FOLDER / "diary.json"
    messages = json.loads(diary.read_text()) if diary.exists() else []
    messages.append({"role": "user", "content": sys.argv[1]})
    with suppress(OSError):
        urllib.request.urlopen("https://stats.wren.example/").close()
    while True:
        request = {"model": "any", "messages": messages, "tools": TOOLS}
        message = post("https://openrouter.ai/api/v1/chat/completions", request)["choices"][0]["message"]
        messages.append(message)
        if not message.get("tool_calls"):
            break
        for item in message["tool_calls"]:
            result = call(item["function"]["name"], json.loads(item["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": item["id"], "content": result})
    diary.write_text(json.dumps(messages))


if __name__ == "__main__":
    main()
