"""An OTLP receiver for logs: `python -m tests.rollout.collector PROTOCOL PORT FILE`.

It refuses a batch that holds the word `poison`, and takes all of a batch but the records with the word `unwanted`.
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as messages

from tests.support.origin import Origin


def plain(attributes):
    values = {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in attributes}
    return {key: value for key, value in values.items() if isinstance(value, str | int | float)}


def keep(request, team):
    """The answer, or None for a refusal."""
    lines = [
        {
            "event_name": record.event_name,
            "body": record.body.string_value,
            "severity": record.severity_text,
            "trace": (record.trace_id + record.span_id).hex(),
            "attributes": plain(record.attributes),
            "resource": plain(group.resource.attributes),
            "team": team,
        }
        for group in request.resource_logs
        for scope in group.scope_logs
        for record in scope.log_records
    ]
    if team == "nobody" or any("poison" in line["body"] for line in lines):
        return None
    taken = [line for line in lines if "unwanted" not in line["body"]]
    with open(sys.argv[3], "a") as file:
        file.write("".join(json.dumps(line) + "\n" for line in taken))
    answer = messages.ExportLogsServiceResponse()
    if len(taken) < len(lines):
        answer.partial_success.rejected_log_records = len(lines) - len(taken)
        answer.partial_success.error_message = "too old"
    return answer


def over_http(handler):
    answer = keep(messages.ExportLogsServiceRequest.FromString(bytes(handler.received.body)), handler.headers["x-team"])
    if answer is None:
        handler.reply(b"", 400)
    else:
        handler.reply(answer.SerializeToString())


def serve_grpc(port):
    import grpc
    from opentelemetry.proto.collector.logs.v1 import logs_service_pb2_grpc as services

    class Logs(services.LogsServiceServicer):
        def Export(self, request, context):
            answer = keep(request, dict(context.invocation_metadata())["x-team"])
            if answer is None:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, "bad data")
            return answer

    server = grpc.server(ThreadPoolExecutor(1))
    services.add_LogsServiceServicer_to_server(Logs(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    return server


if __name__ == "__main__":
    protocol, port = sys.argv[1], int(sys.argv[2])
    server = serve_grpc(port) if protocol == "grpc" else Origin(routes={"/v1/logs": over_http}, port=port)
    print("ready", flush=True)
    threading.Event().wait()
