"""Follows a script's literals, constants, helpers and loops to the arguments of each tool that it calls."""

import json
from collections import ChainMap
from typing import Any, NamedTuple

from tree_sitter import Node

from egressguard.content.errors import TooLarge
from egressguard.core.stopwatch import Stopwatch
from egressguard.protocols.scripts import syntax as js
from egressguard.protocols.scripts.syntax import UNKNOWN, Function, Scope, field, parts

MAX_CALLS = 100
# Functions that call each other multiply the steps, so these are tied to the script's size.
_BASE_STEPS = 10_000
_STEPS_A_BYTE = 10
_MAX_STEPS = 200_000
_BYTES_A_STEP = 100
_EMPTY: Any = object()  # a list or an object that began empty, and so holds nothing that was judged
_HARMLESS = ("session_id", "yield_time_ms", "max_output_tokens", "tty")  # their values change nothing that is run
_INDIRECT_NAMES = frozenset(
    ["globalThis", "eval", "Function", "Reflect", "Proxy", "arguments", "this", "import", "constructor", "prototype"]
) | {"__proto__", "toJSON", "getPrototypeOf", "setPrototypeOf", "defineProperty", "defineProperties"}
_HIDES = "it uses `{}` in a way that could hide a call"
_UNKNOWN_CALLEE = "it calls a function that is chosen as it runs"
_CHANGING = ("push", "unshift", "splice", "fill", "copyWithin", "sort", "reverse", "shift", "pop")
_LOOPING = ("map", "flatMap", "forEach")
_ACCESSES = ("member_expression", "subscript_expression")


class ScriptCall(NamedTuple):
    name: str
    arguments: Any
    span: tuple[int, int] | None  # of the argument's bytes, if other text may be put in their place


def indirect_access(root: Node, source: bytes) -> str:
    """Why the script could reach a tool other than as `tools.NAME(...)`. Empty if it can't."""
    callees = [field(node, "function") for node in js.descendants(root) if node.type == "call_expression"]
    holders = {field(callee, "object") for callee in callees if callee.type in _ACCESSES}
    for node in js.descendants(root):
        if "identifier" in node.type or node.type in ("this", "import"):
            word = js.written(node, source)
            is_loose = word == "tools" and node.type != "property_identifier" and node not in holders
            if is_loose or word in _INDIRECT_NAMES or "\\" in word:
                return _HIDES.format(word[:40])
    return ""


class ScriptReader:
    """Every branch counts as taken. A function is read at each call, and with unknown arguments if passed on."""

    def __init__(self, source: bytes, root: Node, *, trusts_containers: bool) -> None:
        self._source, self._trusts_containers = source, trusts_containers
        self._reassigned = js.reassigned_names(root, source)
        self._steps_left = min(_BASE_STEPS + _STEPS_A_BYTE * len(source), _MAX_STEPS)
        self._stopwatch = Stopwatch()
        self.calls: list[ScriptCall] = []
        self.doubt, self.changes_containers = "", False
        self._value(root, ChainMap())

    def _text(self, node: Node) -> str:
        return js.written(node, self._source)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0 or self._stopwatch.seconds() > js.SECONDS:
            raise TooLarge("it takes too many steps to follow")

    def _value(self, node: Node, scope: Scope) -> Any:
        value = self._value_or_function(node, scope)
        if isinstance(value, Function):  # anything may call it from here on
            self._run(value, [])
            return UNKNOWN
        if isinstance(value, str):
            self._spend(len(value) // _BYTES_A_STEP)
        return value

    def _value_or_function(self, node: Node, scope: Scope) -> Any:
        self._spend(1)
        match node.type:
            case "program" | "statement_block":
                return self._block(node, scope.new_child())
            case "identifier" | "shorthand_property_identifier":
                value = scope.get(self._text(node), UNKNOWN)
                return UNKNOWN if isinstance(value, list | dict) and not self._trusts_containers else value
            case "string":
                return js.unescaped(self._text(node)[1:-1])
            case "template_string":
                return self._template(node, scope, is_raw=False)
            case "number" | "true" | "false" | "null":
                return js.literal(self._text(node))
            case "parenthesized_expression" | "await_expression":
                return self._value_or_function(parts(node)[0], scope)
            case "array":
                return self._array(node, scope)
            case "object":
                return self._object(node, scope)
            case "member_expression" | "subscript_expression":
                return js.member(self._value(field(node, "object"), scope), self._key(node, scope))
            case "binary_expression" if field(node, "operator").type == "+":
                sides = [self._value(side, scope) for side in parts(node)]
                return js.joined(sides) if any(isinstance(side, str) for side in sides) else UNKNOWN
            case "call_expression":
                return self._call(node, scope)
            case "for_in_statement":
                return self._loop(node, scope)
            case kind if kind in js.FUNCTIONS:
                return Function(node, scope)
        self._note_change(node, scope)
        for part in parts(node):
            self._value(part, scope)
        return UNKNOWN

    def _block(self, node: Node, scope: Scope) -> Any:
        statements = parts(node)
        # A block's names hide the outer ones from its start, and its functions can be called ahead of their place.
        for item in statements:
            if item.type == "lexical_declaration":
                for declarator in parts(item):
                    self._bind_unknown(field(declarator, "name"), scope)
        for item in statements:
            if item.type == "function_declaration":
                self._bind(field(item, "name"), Function(item, scope), scope)
        for item in statements:
            if item.type == "lexical_declaration":
                self._declare(item, scope)
            elif item.type != "function_declaration":
                self._value(item, scope)
        return UNKNOWN

    def _declare(self, declaration: Node, scope: Scope) -> None:
        for declarator in parts(declaration):
            given = declarator.child_by_field_name("value")
            value = self._value_or_function(given, scope) if given else UNKNOWN
            if value in ([], {}):
                value = _EMPTY
            self._bind(field(declarator, "name"), value, scope)

    def _bind_unknown(self, pattern: Node, scope: Scope) -> None:
        scope.update(dict.fromkeys(js.names_in(pattern, self._source), UNKNOWN))

    def _bind(self, pattern: Node, value: Any, scope: Scope) -> None:
        if pattern.type.endswith(("identifier", "identifier_pattern")) and self._text(pattern) not in self._reassigned:
            scope[self._text(pattern)] = value
            return
        if isinstance(value, Function):
            self._run(value, [])
        if pattern.type in ("array_pattern", "formal_parameters") and not js.has_holes(pattern):
            for index, part in enumerate(parts(pattern)):
                self._bind(part, js.member(value, index), scope)
        elif pattern.type == "object_pattern":
            for part in parts(pattern):
                if part.type == "pair_pattern":
                    key = self._name(field(part, "key"), scope)
                    self._bind(field(part, "value"), js.member(value, key), scope)
                else:
                    self._bind(part, js.member(value, self._text(part)), scope)
        else:
            self._bind_unknown(pattern, scope)
            self._value(pattern, scope)  # a default may hold a call

    def _run(self, function: Function, arguments: list[Any]) -> Any:
        node, scope = function.node, function.scope.new_child()
        if single := node.child_by_field_name("parameter"):
            self._bind(single, js.member(arguments, 0), scope)
        else:
            self._bind(field(node, "parameters"), arguments, scope)
        value = self._value(field(node, "body"), scope)
        return UNKNOWN if node.children[0].type == "async" else value

    def _loop(self, node: Node, scope: Scope) -> Any:
        listed = self._value(field(node, "right"), scope)
        self._note_change(node, scope)
        if not isinstance(listed, list) or field(node, "operator").type != "of":
            listed = [UNKNOWN]
        for item in listed:
            inner = scope.new_child()
            self._bind(field(node, "left"), item, inner)
            self._value(field(node, "body"), inner)
        return UNKNOWN

    def _template(self, node: Node, scope: Scope, *, is_raw: bool) -> Any:
        def text_between(start: int, end: int) -> str:
            text = self._source[start:end].decode().replace("\r\n", "\n").replace("\r", "\n")
            return text if is_raw else js.unescaped(text)

        values, start = [], node.start_byte + 1
        for part in parts(node):
            if part.type == "template_substitution":
                values += [text_between(start, part.start_byte), self._value(parts(part)[0], scope)]
                start = part.end_byte
        return js.joined([*values, text_between(start, node.end_byte - 1)])

    def _array(self, node: Node, scope: Scope) -> Any:
        items: list[Any] = []
        is_known = not js.has_holes(node)
        for part in parts(node):
            is_spread = part.type == "spread_element"
            more = self._value(parts(part)[0], scope) if is_spread else [self._value(part, scope)]
            is_known &= isinstance(more, list)
            if is_known:
                items += more
        self._spend(len(items))
        return items if is_known else UNKNOWN

    def _object(self, node: Node, scope: Scope) -> Any:
        members: dict[Any, Any] = {}
        for part in parts(node):
            if part.type == "pair":
                more = {self._name(field(part, "key"), scope): self._value(field(part, "value"), scope)}
            elif part.type == "spread_element":
                more = self._value(parts(part)[0], scope)
            else:
                key = self._text(part) if "identifier" in part.type else UNKNOWN
                more = {key: self._value(part, scope)}
            members |= more if isinstance(more, dict) else {UNKNOWN: UNKNOWN}
        self._spend(len(members))
        return UNKNOWN if UNKNOWN in members else members

    def _name(self, key: Node, scope: Scope) -> Any:
        return self._text(key) if key.type == "property_identifier" else js.as_text(self._checked_key(key, scope))

    def _key(self, access: Node, scope: Scope) -> Any:
        index = access.child_by_field_name("index")
        return self._checked_key(index, scope) if index else self._text(field(access, "property"))

    def _checked_key(self, node: Node, scope: Scope) -> Any:
        key = self._value(node, scope)
        if isinstance(key, str) and key in _INDIRECT_NAMES:
            self.doubt = _HIDES.format(key)
        return key

    def _note_change(self, node: Node, scope: Scope) -> None:
        """An assignment to a member, unless its holder began empty."""
        target = node.child_by_field_name("left") or node.child_by_field_name("argument")
        operator = node.child_by_field_name("operator")
        assigns = "assignment" in node.type or node.type in ("update_expression", "for_in_statement")
        if target and (assigns or (operator and operator.type == "delete")):
            for access in (item for item in js.targets_in(target) if item.type in _ACCESSES):
                self.changes_containers |= scope.get(self._text(field(access, "object"))) is not _EMPTY

    def _call(self, node: Node, scope: Scope) -> Any:
        callee, given = field(node, "function"), field(node, "arguments")
        if callee.type in _ACCESSES:
            return self._call_method(callee, given, scope)
        function = self._value_or_function(callee, scope)
        arguments = self._array(given, scope)
        if given.type != "arguments":  # a tagged template
            arguments = UNKNOWN
        if isinstance(function, Function):
            return self._run(function, arguments)
        if callee.type != "identifier":
            self.doubt = _UNKNOWN_CALLEE
        return UNKNOWN

    def _call_method(self, callee: Node, given: Node, scope: Scope) -> Any:
        owner = self._text(field(callee, "object"))
        holder = self._value(field(callee, "object"), scope)
        method = self._key(callee, scope)
        if given.type == "template_string":
            text = self._template(given, scope, is_raw=True)
            if owner != "tools":
                return text if (owner, method) == ("String", "raw") and self._is_global(owner, scope) else UNKNOWN
            method = UNKNOWN
        if not isinstance(method, str):
            self.doubt = _UNKNOWN_CALLEE
        elif owner == "tools":
            return self._call_tool(method, given, scope)
        if method in _LOOPING and isinstance(holder, list) and len(parts(given)) == 1:
            function = self._value_or_function(parts(given)[0], scope)
            if not isinstance(function, Function):
                return UNKNOWN
            results = [self._run(function, [item, at]) for at, item in enumerate(holder)]
            return results if method == "map" else UNKNOWN
        if (method in _CHANGING and holder is not _EMPTY) or method in ("assign", "call", "apply", "bind"):
            self.changes_containers = True
        global_name = owner if self._is_global(owner, scope) else ""
        return self._builtin_result(global_name, holder, method, self._array(given, scope))

    def _is_global(self, name: str, scope: Scope) -> bool:
        return name not in scope and name not in self._reassigned and self._trusts_containers

    def _builtin_result(self, global_name: str, holder: Any, method: Any, arguments: Any) -> Any:
        match global_name, holder, method, arguments:
            case _, list(), "join", [str() as separator]:
                self._spend(sum(len(separator) + len(str(js.as_text(item))) for item in holder) // _BYTES_A_STEP)
                return js.joined(holder, separator)
            case "JSON", _, "stringify", [str() as text]:
                return json.dumps(text, ensure_ascii=False)
            case "Object", _, "entries", [dict() as members]:
                return list(map(list, members.items()))
            case "Object", _, "values", [dict() as members]:
                return list(members.values())
        return UNKNOWN

    def _call_tool(self, name: str, given: Node, scope: Scope) -> Any:
        calls_before = len(self.calls)
        values = self._array(given, scope)
        arguments = js.member(values, 0) if parts(given) else {}
        holds_a_call = len(self.calls) > calls_before
        span = None if holds_a_call else (given.start_byte + 1, given.end_byte - 1)
        if isinstance(arguments, dict) and any(arguments.get(key) is UNKNOWN for key in _HARMLESS):
            arguments, span = {key: value for key, value in arguments.items() if key not in _HARMLESS}, None
        if not self._is_known(arguments):
            self.doubt = f"the arguments of {name[:100]} are worked out as it runs; write them out"
            arguments = {k: v for k, v in arguments.items() if self._is_known(v)} if isinstance(arguments, dict) else {}
        self.calls.append(ScriptCall(name, arguments, span))
        if len(self.calls) > MAX_CALLS:
            raise TooLarge(f"it makes more than {MAX_CALLS} calls")
        return UNKNOWN

    def _is_known(self, value: Any) -> bool:
        size = len(value) if isinstance(value, str) else 0
        self._spend(1 + size // _BYTES_A_STEP)
        if isinstance(value, dict):
            return all(map(self._is_known, value.values()))
        if isinstance(value, list):
            return all(map(self._is_known, value))
        return value is not UNKNOWN and value is not _EMPTY
