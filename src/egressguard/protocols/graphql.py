"""The root fields that a GraphQL request would run."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from egressguard.content.errors import TooLarge, Unreadable
from egressguard.protocols.events import as_list, load_unambiguous

MAX_TOKENS = 50_000  # in all of a request's documents
MAX_OPERATIONS = 100
_BEGINS = re.compile(r"(?>[\s,\ufeff]|#[^\r\n]*)*+(?:\{(?!\s*\")|(?:query|mutation|subscription|fragment|\")[^{]*+\{)")


class Operation(NamedTuple):
    document: str | None  # None if the server has it stored
    name: object = None
    variables: Any = None


class RootField(NamedTuple):
    changes: bool  # it is a mutation's
    name: str
    arguments: dict[str, Any]
    key: str  # under which the answer has it
    aliases: frozenset[tuple[str, str]]  # each in its document, with the name of the field that it stands for


def in_form(text: str) -> list[Operation]:
    """For a URL's query, or a form."""
    fields = parse_qs(text)
    names = fields.get("operationName", [])
    name = names[0] if len(names) == 1 else None
    variables = fields.get("variables", ["{}"])[-1]
    return [Operation(query, name, load_unambiguous(variables, "`variables`")) for query in fields.get("query", ())]


def in_body(body: bytes, content_type: str) -> list[Operation]:
    """Servers read JSON whatever the stated type is, so that is tried first."""
    text = body.decode("utf-8-sig", "replace")
    if content_type.lower().startswith("multipart/") and (part := _operations_part(text)):
        text = part
    if not text.lstrip().startswith(("[", '{"')) and "json" not in content_type.lower():
        return in_form(text) if "query=" in text and "graphql" not in content_type.lower() else [Operation(text)]
    operations = []
    for item in as_list(load_unambiguous(text, "the GraphQL request")):
        if not isinstance(item, dict):
            raise Unreadable("the GraphQL request is not a JSON object")
        if "type" in item and "query" not in item:  # a message of the WebSocket protocols
            item = item.get("payload") if item["type"] in ("subscribe", "start") else None
            if not isinstance(item, dict):
                continue
        document = item["query"] if isinstance(item.get("query"), str) else None
        operations.append(Operation(document, item.get("operationName"), item.get("variables")))
    return operations


def _operations_part(text: str) -> str | None:
    """An upload carries its request in the first part, by the GraphQL multipart request specification."""
    head, _, rest = text.partition("\r\n\r\n")
    is_alone = 'name="operations"' in head and 'name="operations"' not in rest and 'name="query"' not in rest
    return rest.partition("\r\n--")[0] if is_alone else None


def root_fields(operations: list[Operation], *, is_certain: bool) -> list[RootField]:
    """Text that is not GraphQL raises Unreadable if it `is_certain` to be meant as such, and is otherwise left out."""
    from graphql import GraphQLError, parse

    if not is_certain:
        operations = [item for item in operations if _BEGINS.match(item.document or "")]
    if len(operations) > MAX_OPERATIONS:
        raise TooLarge(f"the request has more than {MAX_OPERATIONS} GraphQL operations")
    fields: list[RootField] = []
    for operation in operations:
        if operation.document is None:
            continue
        try:
            document = parse(operation.document, no_location=True, max_tokens=MAX_TOKENS // len(operations))
            fields += _fields_of(document.definitions, operation)
        except RecursionError:
            raise TooLarge("the GraphQL document nests too deeply") from None
        except GraphQLError as error:
            if "Parsing aborted" in error.message:
                raise TooLarge(f"the GraphQL request has more than {MAX_TOKENS} tokens") from None
            if is_certain:
                raise Unreadable("the GraphQL document is not valid") from None
    return fields


def _fields_of(definitions: Any, operation: Operation) -> Iterator[RootField]:
    from graphql import FieldNode, FragmentDefinitionNode, FragmentSpreadNode, OperationDefinitionNode
    from graphql import value_from_ast_untyped as value_of

    defined = [item for item in definitions if isinstance(item, OperationDefinitionNode)]
    # With no operation of that name a server may run the first, or the only one.
    chosen = [item for item in defined if item.name and item.name.value == operation.name] or defined
    fragments: dict[str, list[Any]] = {}
    for item in definitions:
        if isinstance(item, FragmentDefinitionNode):
            fragments.setdefault(item.name.value, []).extend(item.selection_set.selections)
    given = operation.variables
    if isinstance(given, str):
        given = load_unambiguous(given or "{}", "`variables`")
    aliases = _aliases_in(definitions)
    unspread = {changes: dict(fragments) for changes in (False, True)}
    for item in chosen:
        changes = item.operation.value == "mutation"
        selections = list(item.selection_set.selections)
        variables = {
            v.variable.name.value: value_of(v.default_value) for v in item.variable_definitions or () if v.default_value
        }
        if isinstance(given, dict):
            variables |= given
        for selection in selections:  # it grows as fragments are opened, each of them once
            if isinstance(selection, FieldNode):
                arguments = {a.name.value: value_of(a.value, variables) for a in selection.arguments or ()}
                key = (selection.alias or selection.name).value
                yield RootField(changes, selection.name.value, arguments, key, aliases)
            elif isinstance(selection, FragmentSpreadNode):
                selections += unspread[changes].pop(selection.name.value, ())
            else:
                selections += selection.selection_set.selections  # type: ignore[attr-defined]


def _aliases_in(definitions: Any) -> frozenset[tuple[str, str]]:
    nodes = list(definitions)
    for node in nodes:  # it grows
        if selected := getattr(node, "selection_set", None):
            nodes += selected.selections
    aliased = [node for node in nodes if getattr(node, "alias", None)]
    return frozenset((node.alias.value, node.name.value) for node in aliased)
