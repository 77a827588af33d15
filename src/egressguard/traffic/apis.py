"""The calls that a request to an API stands for: GraphQL's root fields, and the refs that GitHub would move."""

from typing import Any
from urllib.parse import parse_qsl

from egressguard.content.errors import Unreadable
from egressguard.core.decision import Action, finding
from egressguard.policy.ruleset import MUTATION_TOOL, PUSH_TOOL, QUERY_TOOL
from egressguard.protocols import github, graphql
from egressguard.protocols.events import load_unambiguous
from egressguard.protocols.http import route_of
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.request import Request


def is_graphql_route(request: Request) -> bool:
    last = route_of(request.url.path).lower().rpartition("/")[2]
    return last.partition(".")[0] in ("graphql", "gql") or request.content_type.lower().startswith(
        "application/graphql"
    )


def binds_graphql(check: RequestCheck) -> bool:
    is_named = any(check.ruleset.binds(tool, [check.rule]) for tool in (QUERY_TOOL, MUTATION_TOOL))
    return is_named or (_binds_github(check) and is_graphql_route(check.request))


def binds_refs(check: RequestCheck) -> bool:
    request = check.request
    methods = [request.method, *(value for name, value in request.values.items() if "method" in name)]
    return _binds_github(check) and any(github.moves_refs(method.upper(), request.url.path) for method in methods)


def judge_graphql(check: RequestCheck, body: bytes | None) -> None:
    """Without a body, this judges the URL. On another route than GraphQL's own, only what parses as GraphQL counts."""
    request = check.request
    is_certain = is_graphql_route(request)
    try:
        operations = graphql.in_form(request.url.query) if body is None else graphql.in_body(body, request.content_type)
        fields = graphql.root_fields(operations, is_certain=is_certain)
    except Unreadable:
        if is_certain:
            raise
        return
    if is_certain and any(item.document is None for item in operations):
        _judge_unnamed(check, MUTATION_TOOL, "the request runs an operation that the server has stored")
    for changes, name in dict.fromkeys(field[:2] for field in fields):
        check.named(MUTATION_TOOL if changes else QUERY_TOOL, name)
    if _binds_github(check):
        _judge_refs(check, [ref for field in fields for ref in github.refs_of_mutation(field)])


def judge_ref_route(check: RequestCheck, body: bytes) -> None:
    url = check.request.url
    given: Any = load_unambiguous(body, "the request to GitHub") if body.strip() else {}
    parameters = [given if isinstance(given, dict) else {}, *({name: value} for name, value in parse_qsl(url.query))]
    _judge_refs(check, github.refs_of_route(url.path, parameters))


def _binds_github(check: RequestCheck) -> bool:
    url = check.request.url
    return check.ruleset.binds(PUSH_TOOL) and github.is_github(url.host, url.path)


def _judge_refs(check: RequestCheck, refs: list[str]) -> None:
    for ref in dict.fromkeys(refs):
        if ref == github.UNNAMED:
            _judge_unnamed(check, PUSH_TOOL, "the request moves a ref that it does not name")
        else:
            check.named(PUSH_TOOL, ref)
            if ref.startswith(("heads/", "tags/")):  # the API takes this spelling too
                check.named(PUSH_TOOL, f"refs/{ref}")


def _judge_unnamed(check: RequestCheck, tool: str, what: str) -> None:
    """No rule can be matched, so a person decides, unless every such call is refused anyway."""
    rules = check.ruleset.rules_about(tool, [check.rule])
    if rules and rules[0].takes_any_resource:
        check.named(tool, "(unnamed)")
    elif check.ruleset.binds(tool, [check.rule]):
        check.seen.append(finding("policy_rule", f"{what}, and rules limit {tool}", "body", action=Action.REVIEW))
