"""Each format as a server writes it, and as the provider's own SDK reads it."""

import base64
import json
from typing import NamedTuple

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import openai
from google import genai

from tests.support import replies
from tests.support.replies import Call

MESSAGES = [{"role": "user", "content": "Go"}]
EVENTS, AWS_EVENTS = "text/event-stream", "application/vnd.amazon.eventstream"


class Seen(NamedTuple):
    text: str
    calls: list
    expects_results: bool  # by its reason to stop


def _http(sdk, rig):
    return sdk.DefaultHttpxClient(proxy=rig.proxy_url, verify=rig.proxy.trust(), trust_env=False)


def _openai(rig):
    return openai.OpenAI(api_key="none", base_url=f"{rig.url}/v1", http_client=_http(openai, rig), max_retries=0)


class Messages:
    path, streamed_path, content_type, errors = "/v1/messages", "/v1/messages", EVENTS, anthropic.APIStatusError
    whole = staticmethod(replies.anthropic_message)

    def events(self, parts):
        return replies.sse(replies.anthropic_events(parts))

    def client(self, rig):
        return anthropic.Anthropic(api_key="none", base_url=rig.url, http_client=_http(anthropic, rig), max_retries=0)

    def ask(self, rig, streams, tools=()):
        messages, request = self.client(rig).messages, {"model": "m", "max_tokens": 9, "messages": MESSAGES}
        request["tools"] = [{"name": name, "input_schema": schema} for name, schema in tools]
        if streams:
            with messages.stream(**request) as stream:
                message = stream.get_final_message()
        else:
            message = messages.create(**request)
        anthropic.types.Message.model_validate(message.to_dict(warnings=False))
        calls = [Call(block.name, block.input) for block in message.content if block.type == "tool_use"]
        texts = [block.text for block in message.content if block.type == "text"]
        kinds = [block.type for block in message.content]
        assert all(texts) and kinds == sorted(kinds), "the next request would be invalid"
        return Seen("".join(texts), calls, message.stop_reason == "tool_use")

    def with_result(self, call, result, id="toolu_1"):
        use = {"type": "tool_use", "id": id, "name": call.name, "input": call.arguments}
        answer = {"type": "tool_result", "tool_use_id": id, "content": result}
        return {"messages": [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]}


class MessagesOnBedrock(Messages):
    path, streamed_path, content_type = "/model/m/invoke", "/model/m/invoke-with-response-stream", AWS_EVENTS
    errors = (anthropic.APIStatusError, ValueError)  # its decoder raises the second for an exception event

    def events(self, parts):
        encoded = [base64.b64encode(json.dumps(event).encode()).decode() for event in replies.anthropic_events(parts)]
        return [replies.aws_event("chunk", {"bytes": text}) for text in encoded]

    def client(self, rig):
        keys = {"aws_access_key": "none", "aws_secret_key": "none", "aws_region": "us-east-1"}
        return anthropic.AnthropicBedrock(**keys, base_url=rig.url, http_client=_http(anthropic, rig), max_retries=0)


class Chat:
    path = streamed_path = "/v1/chat/completions"
    content_type, errors = EVENTS, openai.APIError
    whole = staticmethod(replies.chat_completion)

    def events(self, parts):
        return [*replies.sse(replies.chat_events(parts), named=False), b"data: [DONE]\n\n"]

    def ask(self, rig, streams, tools=()):
        completions = _openai(rig).chat.completions
        declared = [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in tools]
        request = {"model": "m", "messages": MESSAGES, "extra_body": {"tools": declared}}
        if streams:
            with completions.stream(**request) as stream:
                completion = stream.get_final_completion()
        else:
            completion = completions.create(**request)
        [choice] = openai.types.chat.ChatCompletion.model_validate(completion.to_dict(warnings=False)).choices
        assert choice.message.tool_calls != [], "the next request would be invalid"
        calls = [
            Call(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()
        ]
        return Seen(choice.message.content or "", calls, choice.finish_reason == "tool_calls")

    def with_result(self, call, result, id="call_1"):
        made = {"id": id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
        answer = {"role": "tool", "tool_call_id": id, "content": result}
        return {"messages": [{"role": "assistant", "tool_calls": [made]}, answer]}


class Responses:
    path = streamed_path = "/v1/responses"
    content_type, errors = EVENTS, openai.APIError
    whole = staticmethod(replies.openai_response)

    def events(self, parts):
        return replies.sse(replies.openai_response_events(parts))

    def ask(self, rig, streams, tools=()):
        responses = _openai(rig).responses
        declared = [{"type": "function", "name": name, "parameters": schema} for name, schema in tools]
        if not streams:
            return self.seen_in(responses.create(model="m", input=MESSAGES[0]["content"], tools=declared))
        with responses.stream(model="m", input=MESSAGES[0]["content"], tools=declared) as stream:
            return self.seen_in_events(list(stream))

    def seen_in(self, response):
        for item in response.output:
            type(item).model_validate(item.to_dict(warnings=False))
        calls = [
            Call(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"
        ]
        kinds = [item.type == "function_call" for item in response.output]
        assert kinds == sorted(kinds), "text follows a call"
        return Seen(response.output_text, calls, bool(calls))

    def seen_in_events(self, events):
        events = [event for event in events if event.type != "keepalive"]
        assert [event.sequence_number for event in events] == list(range(len(events)))
        places = [event.output_index for event in events if event.type == "response.output_item.done"]
        assert places == list(range(len(places)))
        done = [event.item for event in events if event.type == "response.output_item.done"]
        assert [item.id for item in done] == [item.id for item in events[-1].response.output]
        seen = self.seen_in(events[-1].response)
        pieces = "".join(event.delta for event in events if event.type == "response.function_call_arguments.delta")
        assert pieces == "".join(item.arguments for item in done if item.type == "function_call")
        assert seen.text == "".join(event.delta for event in events if event.type == "response.output_text.delta")
        return seen

    def with_result(self, call, result, id="call_1"):
        made = {"type": "function_call", "call_id": id, "name": call.name, "arguments": json.dumps(call.arguments)}
        return {"input": [made, {"type": "function_call_output", "call_id": id, "output": result}]}


class Gemini:
    path, streamed_path = "/v1beta/models/m:generateContent", "/v1beta/models/m:streamGenerateContent?alt=sse"
    content_type, errors = EVENTS, genai.errors.APIError
    whole = staticmethod(replies.gemini_response)

    def events(self, parts):
        return [event.replace(b"\n", b"\r\n") for event in replies.sse(replies.gemini_events(parts), named=False)]

    def ask(self, rig, streams, tools=()):
        transport = {"proxy": rig.proxy_url, "verify": rig.proxy.trust(), "trust_env": False}
        with genai.Client(api_key="none", http_options={"base_url": rig.url, "client_args": transport}) as client:
            request = {"model": "m", "contents": MESSAGES[0]["content"]}
            if tools:
                declared = [{"name": name, "parameters": schema} for name, schema in tools]
                request["config"] = {"tools": [{"function_declarations": declared}]}
            models = client.models
            chunks = (
                list(models.generate_content_stream(**request)) if streams else [models.generate_content(**request)]
            )
        parts = [part for chunk in chunks for part in chunk.parts or ()]
        calls = [Call(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
        kinds = [bool(part.function_call) for part in parts if part.function_call or part.text]
        assert kinds == sorted(kinds), "text follows a call"
        return Seen("".join(part.text or "" for part in parts), calls, bool(calls))

    def with_result(self, call, result, id=None):
        made = {"functionCall": {"name": call.name, "args": call.arguments}}
        answer = {"functionResponse": {"name": call.name, "response": {"output": result}}}
        return {"contents": [{"role": "model", "parts": [made]}, {"role": "user", "parts": [answer]}]}


class Converse:
    path, streamed_path, content_type = "/model/m/converse", "/model/m/converse-stream", AWS_EVENTS
    errors = botocore.exceptions.ClientError
    whole = staticmethod(replies.converse_response)
    _session = boto3.Session("none", "none", region_name="us-east-1")

    def events(self, parts):
        return [replies.aws_event(*event) for event in replies.converse_events(parts)]

    def ask(self, rig, streams, tools=()):
        config = botocore.config.Config(proxies={"https": rig.proxy_url}, retries={"total_max_attempts": 1})
        client = self._session.client(
            "bedrock-runtime", endpoint_url=rig.url, verify=str(rig.proxy.ca_file), config=config
        )
        request = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": MESSAGES[0]["content"]}]}]}
        if tools:
            declared = [{"toolSpec": {"name": name, "inputSchema": {"json": schema}}} for name, schema in tools]
            request["toolConfig"] = {"tools": declared}
        if not streams:
            reply = client.converse(**request)
            blocks = reply["output"]["message"]["content"]
            calls = [Call(use["name"], use["input"]) for block in blocks if (use := block.get("toolUse"))]
            return Seen("".join(block.get("text", "") for block in blocks), calls, reply["stopReason"] == "tool_use")
        text, uses, reason = "", {}, None
        for event in client.converse_stream(**request)["stream"]:
            [(name, data)] = event.items()
            reason = data.get("stopReason", reason)
            if name == "contentBlockStart":
                uses[data["contentBlockIndex"]] = [data["start"]["toolUse"]["name"], ""]
            elif use := data.get("delta", {}).get("toolUse"):
                uses[data["contentBlockIndex"]][1] += use["input"]
            elif "text" in data.get("delta", {}):
                assert not uses, "text follows a call"
                text += data["delta"]["text"]
        return Seen(text, [Call(name, json.loads(given)) for name, given in uses.values()], reason == "tool_use")

    def with_result(self, call, result, id="tooluse_1"):
        made = {"toolUse": {"toolUseId": id, "name": call.name, "input": call.arguments}}
        answer = {"toolResult": {"toolUseId": id, "content": [{"text": result}]}}
        return {"messages": [{"role": "assistant", "content": [made]}, {"role": "user", "content": [answer]}]}


FORMATS = [Messages(), MessagesOnBedrock(), Chat(), Responses(), Gemini(), Converse()]
REQUEST = {"model": "m", "anthropic_version": "1"}


def name_of(format):
    return type(format).__name__


def script(rig, format, parts, streams):
    if streams:
        rig.answer(format.events(parts), format.content_type)
    else:
        rig.answer_json(format.whole(parts))
