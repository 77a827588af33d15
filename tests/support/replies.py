"""A model's reply in each provider's format. A part of a reply is text, or a Call."""

import json
import struct
import uuid
import zlib
from typing import NamedTuple

INPUT_TOKENS, OUTPUT_TOKENS = 120, 30


class Call(NamedTuple):
    name: str
    arguments: dict | str  # text for a tool that takes free-form input


class Grouped(Call):
    """A call of mcp__SERVER__TOOL, as Codex names it: by a namespace and the tool."""


class Written(str):
    """Arguments as the model wrote them, which need not be valid JSON."""


def _json_text(arguments):
    return arguments if isinstance(arguments, Written) else json.dumps(arguments)


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def _pieces(text, size=12):
    return [text[start : start + size] for start in range(0, len(text), size)]


def _calls(parts):
    return [part for part in parts if isinstance(part, Call)]


def sse(events, *, named=True):
    """Each event as the bytes that carry it."""
    names = [f"event: {item['type']}\n" if named else "" for item in events]
    return [f"{name}data: {json.dumps(item)}\n\n".encode() for name, item in zip(names, events, strict=True)]


def anthropic_message(parts, model="claude-test"):
    content = [
        {"type": "tool_use", "id": _id("toolu"), "name": part.name, "input": part.arguments}
        if isinstance(part, Call)
        else {"type": "text", "text": part}
        for part in parts
    ]
    return {
        "id": _id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "tool_use" if _calls(parts) else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def anthropic_events(parts, model="claude-test", *, is_cut=False):
    message = anthropic_message(parts, model)
    opening = {**message, "content": [], "stop_reason": None, "usage": {**message["usage"], "output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            start, deltas = {**block, "text": ""}, [{"type": "text_delta", "text": p} for p in _pieces(block["text"])]
        else:
            start = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in _pieces(_json_text(block["input"]))]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": "max_tokens" if is_cut else message["stop_reason"], "stop_sequence": None}
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": OUTPUT_TOKENS}})
    return [*events, {"type": "message_stop"}]


def _response_item(part):
    if not isinstance(part, Call):
        content = [{"type": "output_text", "text": part, "annotations": []}]
        return {"type": "message", "id": _id("msg"), "role": "assistant", "status": "completed", "content": content}
    item = {"call_id": _id("call"), "name": part.name, "status": "completed"}
    if isinstance(part, Grouped):
        item["namespace"], _, item["name"] = part.name.rpartition("__")
    if type(part.arguments) is str:
        return {"type": "custom_tool_call", "id": _id("ctc"), **item, "input": part.arguments}
    return {"type": "function_call", "id": _id("fc"), **item, "arguments": _json_text(part.arguments)}


def openai_response(parts, model="gpt-test"):
    return {
        "id": _id("resp"),
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "completed",
        "output": [_response_item(part) for part in parts],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": INPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def openai_response_events(parts, model="gpt-test", *, is_cut=False):
    response = openai_response(parts, model)
    opening = {**response, "status": "in_progress", "output": [], "usage": None}
    if is_cut:
        response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        response["output"][-1]["status"] = "incomplete"
    events = [{"type": "response.created", "response": opening}]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        field = {"message": "content", "function_call": "arguments", "custom_tool_call": "input"}[item["type"]]
        empty = {**item, "status": "in_progress", field: type(item[field])()}
        events.append({"type": "response.output_item.added", "output_index": index, "item": empty})
        if field == "content":
            place["content_index"], [part] = 0, item["content"]
            events.append({"type": "response.content_part.added", **place, "part": {**part, "text": ""}})
            events += [
                {"type": "response.output_text.delta", **place, "delta": p, "logprobs": []}
                for p in _pieces(part["text"])
            ]
            events.append({"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []})
            events.append({"type": "response.content_part.done", **place, "part": part})
        else:
            stem = f"response.{item['type']}_{field}"
            events += [{"type": f"{stem}.delta", **place, "delta": piece} for piece in _pieces(item[field])]
            events.append({"type": f"{stem}.done", **place, field: item[field]})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{response['status']}", "response": response})
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def gemini_response(parts, model="gemini-test", *, last=True):
    written = [
        {"functionCall": {"name": part.name, "args": part.arguments}} if isinstance(part, Call) else {"text": part}
        for part in parts
    ]
    candidate = {
        "content": {"role": "model", "parts": written},
        "index": 0,
        **({"finishReason": "STOP"} if last else {}),
    }
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS if last else 1}
    return {
        "candidates": [candidate],
        "usageMetadata": {**usage, "totalTokenCount": sum(usage.values())},
        "modelVersion": model,
    }


def gemini_events(parts, model="gemini-test", *, is_cut=False):
    events = [gemini_response([part], model, last=number == len(parts)) for number, part in enumerate(parts, 1)]
    if is_cut:
        [candidate] = events[-1]["candidates"]
        candidate["finishReason"] = "MAX_TOKENS"
        candidate["content"]["parts"][0]["functionCall"]["willContinue"] = True
    return events


def chat_completion(parts, model="chat-test"):
    calls = [
        {"id": _id("call"), "type": "function", "function": {"name": name, "arguments": _json_text(arguments)}}
        for name, arguments in _calls(parts)
    ]
    text = "".join(part for part in parts if isinstance(part, str))
    message = {"role": "assistant", "content": text or None, **({"tool_calls": calls} if calls else {})}
    return {
        "id": _id("chatcmpl"),
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def chat_events(parts, model="chat-test", *, is_cut=False):
    whole = {**chat_completion(parts, model), "object": "chat.completion.chunk"}
    [choice] = whole["choices"]
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(choice["message"]["content"] or ""))]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        deltas.append({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
            for piece in _pieces(call["function"]["arguments"])
        ]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "length" if is_cut else choice["finish_reason"]})
    return [*({**whole, "choices": [item], "usage": None} for item in choices), {**whole, "choices": []}]


def converse_response(parts):
    content = [
        {"toolUse": {"toolUseId": _id("tooluse"), "name": part.name, "input": part.arguments}}
        if isinstance(part, Call)
        else {"text": part}
        for part in parts
    ]
    usage = {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS, "totalTokens": INPUT_TOKENS + OUTPUT_TOKENS}
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "tool_use" if _calls(parts) else "end_turn",
        "usage": usage,
        "metrics": {"latencyMs": 1},
    }


def converse_events(parts):
    """Pairs of a name and a payload."""
    whole, events = converse_response(parts), [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(whole["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            deltas = [{"toolUse": {"input": piece}} for piece in _pieces(_json_text(use.pop("input")))]
            events.append(("contentBlockStart", {**place, "start": block}))
        else:
            deltas = [{"text": piece} for piece in _pieces(block["text"])]
        events += [*(("contentBlockDelta", {**place, "delta": delta}) for delta in deltas), ("contentBlockStop", place)]
    ending = {name: whole[name] for name in ("usage", "metrics")}
    return [*events, ("messageStop", {"stopReason": whole["stopReason"]}), ("metadata", ending)]


def aws_event(name, payload):
    fields = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(b"%c%s\7\0%c%s" % (len(n), n.encode(), len(v), v.encode()) for n, v in fields.items())
    body = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))
