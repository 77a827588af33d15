"""Reads POSIX shell text. tree-sitter gives the structure, and `expansion` the words."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tree_sitter import Node

from egressguard.shell.expansion import Expander
from egressguard.shell.grammar import NOT_PARSED, parse_as_written, parse_bash
from egressguard.shell.model import DOCUMENT, HERE_STRING, NUMBER, UNKNOWN, Command
from egressguard.shell.options import words
from egressguard.shell.reader import FOLDER, PREVIOUS_FOLDER, Reader, Values

_SIMPLE = words("command declaration_command unset_command variable_assignments")
_REDIRECTS = words("file_redirect heredoc_redirect herestring_redirect")
_SUBSTITUTIONS = words("command_substitution process_substitution arithmetic_expansion")
_WORDS = _SUBSTITUTIONS | words("word string concatenation expansion translated_string regex extglob_pattern")
_CLAUSES = words("elif_clause else_clause case_item")
_EXIT = re.compile(r"exit(?: \d+)?")
_VARIABLE = re.compile(r"\$\{?(\w+)")
_GOES_BACK = re.compile(r"\bpopd\b|\bcd -(?!\S)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[(?P<index>[^\]]*)\])?\+?=(?P<value>.*)", re.DOTALL)
_CHOOSES_PROGRAMS = re.compile(r"PATH|HOME|PAGER|EDITOR|BASH_ENV|(?:LD|DYLD|GIT)_\w+")
_DESCRIPTOR = re.compile(r"\d*-?")
_JOINED = re.compile(rb"(?:\\\n)*")
_LIFTED = re.compile(rf"<{DOCUMENT}[0-9]+|<{HERE_STRING}")


def read_bash(reader: Reader, text: str) -> list[Command]:
    source, root = parse_bash(reader, text)
    return _Tree(reader, source).walk(root, [], ())


class _Chain(NamedTuple):
    parts: list[tuple[Node, Sequence[Node]]]  # each with its redirections
    piped: set[int]  # the parts that a pipe follows
    joins: dict[int, str]  # the && or || before a part


def _flattened(node: Node, redirects: Sequence[Node]) -> _Chain:
    """The grammar's own nesting is of no use: it reads `a && b >f | c` as `(a && b) >f` piped into c."""
    chain = _Chain([], set(), {})
    waiting = [(node, redirects)]
    while waiting:
        node, redirects = waiting.pop()
        kind = node.type
        if kind == "redirected_statement" and (body := node.child_by_field_name("body")):
            waiting.append((body, [child for child in node.children if child.type in _REDIRECTS] + [*redirects]))
        elif kind in ("list", "pipeline") and node.child_count:
            *earlier, last = node.children
            waiting += [(last, redirects), *[(child, ()) for child in reversed(earlier)]]
        elif kind in ("|", "|&"):
            chain.piped.add(len(chain.parts) - 1)
        elif kind in ("&&", "||"):
            chain.joins[len(chain.parts)] = kind
        elif node.is_named and kind != "comment":
            chain.parts.append((node, redirects))
    return chain


class _Tree:
    def __init__(self, reader: Reader, source: bytes) -> None:
        self._reader = reader
        self._source = source

    def walk(self, node: Node, feeders: list[Command], redirects: Sequence[Node]) -> list[Command]:
        """Add a node's commands. `feeders` write its input; the result is the commands that write its output."""
        kind = node.type
        if kind == "variable_assignment":
            return self._with_each_value([node], feeders, redirects)
        if kind in _SIMPLE or (kind == "redirected_statement" and node.child_by_field_name("body") is None):
            return self._with_each_value(node.children, feeders, redirects)
        if kind in _WORDS:
            self._expander().values(self._text(node))
            return []
        if kind in ("list", "pipeline", "redirected_statement") and node.child_count:
            return self._sequence(node, feeders, redirects)
        with self._reader.deeper():
            if kind == "subshell":
                with self._reader.subshell():
                    return self._compound(node, feeders, redirects)
            return self._compound(node, feeders, redirects)

    def _sequence(self, node: Node, feeders: list[Command], redirects: Sequence[Node]) -> list[Command]:
        reader = self._reader
        parts, piped, joins = _flattened(node, redirects)
        outputs: list[Command] = []
        written = feeders
        join = ""
        stops: list[Values] = []  # where the chain may have ended. In `a && b && c`, c never runs without b.
        for index, (part, own) in enumerate(parts):
            if index in joins:
                if join == "&&" and joins[index] == "||" and _EXIT.fullmatch(self._text(part)):
                    stops = []  # the script goes on only if the whole chain ran
                if joins[index] != join:
                    reader.keep_possible(stops)
                    stops, join = [], joins[index]
                stops.append(reader.values)
            if index - 1 not in piped:
                written = feeders
            if index - 1 in piped or index in piped:
                with reader.subshell():
                    written = self.walk(part, written, own)
            else:
                written = self.walk(part, written, own)
            if index not in piped:
                outputs += written
        reader.keep_possible(stops)
        return outputs

    def _compound(self, node: Node, feeders: list[Command], redirects: Sequence[Node]) -> list[Command]:
        reader = self._reader
        kind, children = node.type, node.named_children
        first = len(reader.script.commands)
        redirects = [*redirects, *[child for child in children if child.type in _REDIRECTS]]
        if kind == "for_statement" and (variable := node.child_by_field_name("variable")):
            outputs = self._loop(node, self._text(variable), feeders)
        elif kind in ("if_statement", "case_statement"):
            outputs = self._choice(node, feeders)
        else:
            before = reader.values
            outputs = self._each(children, feeders)
            if kind == "while_statement":
                reader.keep_possible([before])
        if kind == "function_definition" and (name := node.child_by_field_name("name")):
            calls = {item for item in reader.script.commands[first:] if item.argv[:1] == [self._text(name)]}
            in_background = re.search(r"(?<![&>])&(?![&>])", self._text(node))
            if any(calls.intersection(call.piped_from) for call in calls) or (len(calls) > 1 and in_background):
                reader.script.forks_endlessly = True
        if redirects:
            outputs += self._with_each_value([], outputs, redirects)
        return outputs

    def _each(self, nodes: list[Node], feeders: list[Command]) -> list[Command]:
        outputs = []
        for node in nodes:
            if node.type not in _REDIRECTS and (node.child_count or node.type in _WORDS):
                outputs += self.walk(node, feeders, ())
        return outputs

    def _choice(self, node: Node, feeders: list[Command]) -> list[Command]:
        """Each clause starts with the same values. Afterwards, those hold that any clause may leave."""
        groups: list[list[Node]] = [[]]
        has_default = False
        for child in node.children:
            if child.type == "then":
                groups.append([])
            elif child.type in _CLAUSES:
                groups.append(child.named_children)
                has_default = child.type == "else_clause" or self._text(child).startswith("*)")
            elif child.is_named and child.type != "comment":
                groups[-1].append(child)
        reader = self._reader
        condition, *clauses = groups
        outputs = self._each(condition, feeders)
        start = reader.values
        ends = [] if has_default else [start]
        for clause in clauses:
            reader.return_to(start)
            outputs += self._each(clause, feeders)
            if not (clause and _EXIT.fullmatch(self._text(clause[-1]))):
                ends.append(reader.values)
        if ends:
            reader.return_to(ends.pop())
        reader.keep_possible(ends)
        return outputs

    def _loop(self, node: Node, name: str, feeders: list[Command]) -> list[Command]:
        """The body is read once for each value, or else once with all of them side by side."""
        reader, expander = self._reader, self._expander()
        typed = self._words(node.children_by_field_name("value"))
        values = [value for word in typed for value in expander.arguments(word, NUMBER)] or [UNKNOWN]
        if _CHOOSES_PROGRAMS.fullmatch(name):  # so that rules see it, as they see `PATH=x`
            reader.add(Command(f"{name}={' '.join(typed)}", []))
        distinct, outputs = list(dict.fromkeys(values)), []
        for body in node.children_by_field_name("body"):
            turns = [distinct]
            if reader.may_repeat((len(distinct) - 1) * (body.end_byte - body.start_byte)):
                turns = [[value] for value in distinct]
            for turn in turns:
                reader.assign({name: turn})
                outputs += self.walk(body, feeders, ())
        return outputs

    def _with_each_value(self, nodes: list[Node], feeders: list[Command], redirects: Sequence[Node]) -> list[Command]:
        """A command is read again for each other value that branches may have left in a variable or the folder."""
        reader = self._reader
        if not reader.other_values:
            return self._command(nodes, feeders, redirects)
        text = " ".join(map(self._text, [*nodes, *redirects]))
        outputs, results = [], []
        for name in dict.fromkeys(_VARIABLE.findall(text)):
            for value in reader.other_values.get(name, ()):
                if not reader.may_reread(len(text)):
                    break
                with reader.subshell():
                    reader.assign({name: value})
                    outputs += self._command(nodes, feeders, redirects)
                    results.append(Values(reader.variables, {}))
        for name in (FOLDER, PREVIOUS_FOLDER):
            if name == PREVIOUS_FOLDER and not _GOES_BACK.search(text):
                continue
            for value in reader.other_values.get(name, ()):
                with reader.subshell():
                    reader.spend(len(text))
                    reader.assign({name: value})
                    self._command(nodes, feeders, redirects)  # a second output would make a pipe's text unknown
                    results.append(Values(reader.variables, {}))
        outputs += self._command(nodes, feeders, redirects)
        reader.keep_possible(results)  # as for `b=$a/x`
        return outputs

    def _command(self, children: Sequence[Node], feeders: list[Command], redirects: Sequence[Node]) -> list[Command]:
        command, expander = Command("", [], piped_from=feeders), self._expander()
        nodes: list[Node] = []
        for child in [*children, *redirects]:
            kind = child.type
            if kind in _REDIRECTS:
                nodes += self._redirect(child, command, expander)
            elif kind == "subshell":
                self.walk(child, feeders, ())
            elif kind != "comment":
                nodes.append(child)
        typed = self._words(nodes)
        declares = bool(nodes) and nodes[0].type in ("export", "declare", "local", "readonly", "typeset")
        assigned = {}
        for word in typed:
            if (declares or not command.argv) and "=" in word and (match := _ASSIGNMENT.fullmatch(word)):
                if re.match(r"(?:\\[ \t])+\s", match["value"]):  # the grammar takes the next word for the value
                    self._reader.note_problem(NOT_PARSED)
                expander.document(match["index"] or "")  # for the commands in it
                if match["value"].startswith("("):
                    items = re.findall(r"""(?:"[^"]*"|'[^']*'|\$\([^)]*\)|\S)+""", match["value"][1:-1])
                    assigned[match[1]] = [value for item in items for value in expander.arguments(item)]
                else:
                    assigned[match[1]] = expander.values(match["value"], NUMBER)
                command.assignments[match[1]] = " ".join(assigned[match[1]]).replace(NUMBER, UNKNOWN)
            else:
                command.argv += expander.arguments(word)
        if declares or not command.argv:
            self._reader.assign(assigned)
        command.written, command.substitutions = _LIFTED.sub("<<", " ".join(typed)), expander.substitutions
        return [self._reader.add(command)]

    def _redirect(self, node: Node, command: Command, expander: Expander) -> list[Node]:
        """Returns the command's later words, which the grammar counts as further targets."""
        if node.type != "file_redirect":  # the others were respelled as this kind
            self._reader.note_problem(NOT_PARSED)
            return []
        descriptor = "1"
        operator = ""
        parts = []
        for child in node.children:
            if not child.is_named:
                operator = operator or child.type
            elif child.type == "file_descriptor":
                descriptor = self._text(child)
            else:
                parts.append(child)
        length = 1
        while length < len(parts) and self._touch(parts[length - 1].end_byte, parts[length].start_byte):
            length += 1
        for word in self._words(parts[:length]):
            if descriptor == "1" and ">" in operator:
                command.is_silenced = word == "/dev/null"
            if word.startswith(DOCUMENT) and word[1:].isdecimal():
                body, is_literal = self._reader.documents[int(word[1:])]
                command.stdin = body if is_literal else expander.document(body)
            elif word.startswith(HERE_STRING):
                command.stdin = " ".join(expander.values(word[1:]))
            elif operator.endswith("&") and _DESCRIPTOR.fullmatch(word):
                continue
            elif ">" in operator:
                command.writes += expander.paths(word)
            else:
                command.reads += expander.paths(word)
        return parts[length:]

    def _words(self, nodes: Sequence[Node]) -> list[str]:
        """The grammar cuts some words in two, such as `$a/$b/c` and one that continues on the next line."""
        typed: list[bytes] = []
        source, previous_end = self._source, 0
        for node in nodes:
            start, end = node.byte_range
            if typed and self._touch(previous_end, start):
                typed[-1] += source[start:end]
            else:
                typed.append(source[start:end])
            previous_end = end
        return [word.decode(errors="replace") for word in typed]

    def _touch(self, end: int, start: int) -> bool:
        return end == start or (start > end + 1 and bool(_JOINED.fullmatch(self._source, end, start)))

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")

    def _expander(self) -> Expander:
        return Expander(self._reader, self._substitute)

    def _substitute(self, word: str, start: int) -> tuple[int, list[Command]]:
        """Parsed afresh, because the grammar misses substitutions in here-documents and inside `${...}`."""
        for length in (256, 4096, len(word)):
            text = word[start : start + length]
            source = f": {text}".encode(errors="replace")
            node = parse_as_written(self._reader, source).descendant_for_byte_range(2, 4)
            while node and node.type not in _SUBSTITUTIONS:
                node = node.parent
            if node and node.start_byte == 2 and not node.has_error:
                whole = source[2 : node.end_byte].decode()
                with self._reader.subshell():
                    if node.type == "arithmetic_expansion":
                        with self._reader.deeper():
                            return start + len(whole), _Tree(self._reader, source)._compound(node, [], ())
                    return start + len(whole), self._reader.read(whole[2:-1], "bash")
            if len(text) < length:
                break
        self._reader.note_problem(NOT_PARSED)
        return start + 2, []
