"""A GraphQL request, or one to GitHub's API, where the policy has rules for the calls that it stands for."""

from egressguard.content.errors import ContentError
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Inspector
from egressguard.traffic.apis import binds_graphql, binds_refs, is_graphql_route, judge_graphql, judge_ref_route
from egressguard.traffic.body import Content, unscannable
from egressguard.traffic.pipeline import RequestCheck


def inspect(_gate: Gate, call: Call) -> Inspector | None:
    if not call.check.ruleset.has_named_rules:
        return None
    if binds_refs(call.check):
        return _Refs(call)
    return _GraphQL(call) if binds_graphql(call.check) else None


class _GraphQL(Inspector):
    def __init__(self, call: Call) -> None:
        self._check = call.check
        self.needs_whole_body = is_graphql_route(call.request)

    async def arriving(self, body: bytes) -> None:
        try:
            judge_graphql(self._check, None)
        except ContentError as error:
            self._check.seen.append(unscannable(error, "URL"))

    def check(self, check: RequestCheck, content: Content) -> None:
        is_message = self._check.request.is_websocket
        if is_message and b"{" not in content.data:  # a ping's payload holds no operation
            return
        if self.needs_whole_body or b"query" in content.decoded or b"\\u00" in content.decoded:
            judge_graphql(check, content.decoded)


class _Refs(Inspector):
    needs_whole_body = True

    def __init__(self, call: Call) -> None:
        self._check = call.check

    async def arriving(self, body: bytes) -> None:
        if not body:
            judge_ref_route(self._check, b"")

    def check(self, check: RequestCheck, content: Content) -> None:
        judge_ref_route(check, content.decoded)
