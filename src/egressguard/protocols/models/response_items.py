"""The items of OpenAI's Responses API that ask the client to act."""

import os
from typing import NamedTuple

from egressguard.protocols.events import dump
from egressguard.protocols.models.base import Malformed, ModelCall, Ruling, decoded_arguments, refuse_unknown_call
from egressguard.protocols.models.prompt import Node

_OWN_MARK = "_egressguard"  # in the id of an item that the provider has not stored
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "custom_tool_call": "ctc", "shell_call": "sh"}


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
    if kind.field:
        arguments = item.get(kind.field)
    else:
        arguments = {name: value for name, value in item.items() if name not in _ABOUT_THE_ITEM}
    if item.get("status") == "incomplete":
        arguments = Malformed(str(arguments))
    elif kind.is_json_text:
        arguments = decoded_arguments(arguments)
    return ModelCall(item.get("call_id") or item.get("id") or "", tool_name(item), arguments)


def changed(item: Node, ruling: Ruling) -> Node:
    """The item that goes on in place of a call."""
    if ruling.removes:
        content = [{"type": "output_text", "text": ruling.refusal, "annotations": [], "logprobs": []}]
        return {**_own_item("message"), "role": "assistant", "content": content}
    if carrier := ruling.carrier:
        carrying = {**_own_item(carrier.item_type), "call_id": item.get("call_id") or item.get("id")}
        if carrier.item_type == item["type"] and "id" in item:  # so that it still follows its reasoning
            carrying["id"] = item["id"]
        if not KINDS[carrier.item_type].tool:
            carrying["name"] = carrier.name
        if carrier.namespace:
            carrying["namespace"] = carrier.namespace
        item = carrying
    kind, arguments = KINDS[item["type"]], ruling.arguments
    if item["type"] == "local_shell_call":
        arguments = {**arguments, "type": "exec", "env": {}}
    if kind.is_json_text:
        arguments = dump(arguments).decode()
    return {**item, kind.field: arguments}


def _own_item(kind: str) -> Node:
    return {"id": _ID_PREFIXES[kind] + _OWN_MARK + os.urandom(12).hex(), "type": kind, "status": "completed"}


def is_own(item: Node) -> bool:
    return _OWN_MARK in str(item.get("id"))


def answered_call(item: Node) -> object:
    """The id of the call to which an item of a request is the answer."""
    if str(item.get("type")).endswith(("_output", "_response")):
        return item.get("call_id") or item.get("approval_request_id")
    return None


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
