"""The items of OpenAI's Responses API that ask the client to act."""

import os
from typing import Any, NamedTuple

from egressguard.protocols.events import dump
from egressguard.protocols.models.base import ModelCall, decoded_arguments, refuse_unknown_call
from egressguard.protocols.models.prompt import Node

OWN_ID = "msg_egressguard"  # how the id of a message of ours begins


class Kind(NamedTuple):
    field: str  # where its input is; empty if that is spread over the item
    tool: str = ""  # its name, if the item gives none
    is_json_text: bool = False


KINDS = {
    "function_call": Kind("arguments", is_json_text=True),
    "custom_tool_call": Kind("input"),
    "local_shell_call": Kind("action", "local_shell"),
    "shell_call": Kind("action", "shell"),
    "apply_patch_call": Kind("operation", "apply_patch"),
    "computer_call": Kind("", "computer"),
    "tool_search_call": Kind("arguments", "tool_search"),
    "video_read_call": Kind("", "video_read"),
    "video_metadata_call": Kind("", "video_metadata"),
    "mcp_approval_request": Kind("arguments", is_json_text=True),
}
_ABOUT_THE_ITEM = ("type", "id", "call_id", "status", "execution", "pending_safety_checks")
_RUN_BY_THE_PROVIDER = frozenset(
    [
        "message",
        "reasoning",
        "web_search_call",
        "x_search_call",
        "file_search_call",
        "code_interpreter_call",
        "image_generation_call",
        "mcp_call",
        "mcp_list_tools",
        "clock_call",
        "program",
        "multi_agent_call",
    ]
)


def tool_name(item: Node) -> str:
    if item["type"] == "mcp_approval_request":
        return f"mcp__{item.get('server_label')}__{item.get('name')}"
    if str(item.get("namespace")).startswith("mcp__"):  # as Codex groups a server's tools
        return f"{item['namespace'].rstrip('_')}__{item.get('name')}"
    if isinstance(item.get("operation"), dict) and item["operation"].get("type") == "delete_file":
        return "delete_file"
    return KINDS[item["type"]].tool or item.get("name") or ""


def is_call(item: Node) -> bool:
    kind = str(item.get("type"))
    place = item.get("execution") or (item.get("environment") or {}).get("type")
    # A client runs a function or a custom tool whatever else the item says.
    is_hosted = place in ("server", "container_reference") and kind not in ("function_call", "custom_tool_call")
    if is_hosted or kind in _RUN_BY_THE_PROVIDER or kind.endswith("_output") or kind.startswith("openrouter:"):
        return False
    if kind not in KINDS:
        refuse_unknown_call(item)
    return kind in KINDS


def call_of(item: Node) -> ModelCall:
    kind = KINDS[item["type"]]
    spread = {name: value for name, value in item.items() if name not in _ABOUT_THE_ITEM}
    given = item.get(kind.field) if kind.field else spread
    arguments = decoded_arguments(given) if kind.is_json_text else given
    return ModelCall(item.get("call_id") or item.get("id") or "", tool_name(item), arguments)


def with_arguments(item: Node, arguments: Any) -> Node:
    kind = KINDS[item["type"]]
    if item["type"] == "local_shell_call":
        arguments = {**arguments, "type": "exec", "env": {}}
    return {**item, kind.field: dump(arguments).decode() if kind.is_json_text else arguments}


def message(text: str) -> Node:
    content = [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}]
    id = OWN_ID + os.urandom(12).hex()
    return {"id": id, "type": "message", "status": "completed", "role": "assistant", "content": content}


def answer(item: Node, text: str) -> Node:
    """What tells a provider that stores the conversation that a call will not run."""
    named = {"type": f"{item['type']}_output", "call_id": item.get("call_id")}
    match item["type"]:
        case "mcp_approval_request":
            return {
                "type": "mcp_approval_response",
                "approval_request_id": item["id"],
                "approve": False,
                "reason": text,
            }
        case "apply_patch_call":
            return {**named, "status": "failed", "output": text}
        case "shell_call":
            return {**named, "output": [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]}
        case "computer_call":
            return {**named, "output": {"type": "computer_screenshot"}}
        case "video_read_call":
            return {**named, "execution": "client", "status": "completed", "output": text}
        case "tool_search_call":
            return {**named, "type": "tool_search_output", "execution": "client", "tools": []}
    return {**named, "output": text}
