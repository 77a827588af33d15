"""A policy's test cases: what it must say about each of some calls."""

from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pydantic import ValidationError

from egressguard.analysis.dry_run import DryRun
from egressguard.analysis.yaml_text import written_action
from egressguard.core.decision import Decision
from egressguard.core.errors import UsageError
from egressguard.core.log import printable
from egressguard.policy import PolicyError
from egressguard.policy.document import Document, first_problem, read_file
from egressguard.policy.values import AnyAction, Name, Section
from egressguard.tools.check import ToolCall


class Case(Section):
    tool: Name
    resource: str = ""
    expect: AnyAction
    arguments: Any = None
    agent: Name | None = None
    rule: Name | None = None  # a built-in rule's id, or the description of one of the policy's


class CaseResult(NamedTuple):
    place: str
    title: str
    miss: str | None
    steps: list[str]


def run_cases(dry_run: DryRun, file: Path) -> list[CaseResult]:
    """Raises PolicyError for a case that can't be read or judged."""
    document = Document(read_file(file, "the cases"), str(file))
    if not isinstance(document.data, list) or not document.data:
        raise PolicyError(
            f"{file}:1: expected a list of cases, such as `- {{tool: shell, resource: ls, expect: allow}}`"
        )
    results = []
    for index, written in enumerate(document.data):
        try:
            case = Case.model_validate(written)
            decision, steps = dry_run.judge(ToolCall(case.tool, case.resource, case.arguments or {}), case.agent)
        except ValidationError as error:
            location, message = first_problem(error, Case)
            raise PolicyError(f"{document.place([index, *location])}: {message}") from None
        except UsageError as error:
            raise PolicyError(f"{document.place([index])}: {error}") from None
        title = f"{case.tool} {case.resource}".strip()
        if case.agent:
            title += f" as {case.agent}"
        title = printable(dry_run.mask(title))
        results.append(CaseResult(document.place([index]), title, _miss(case, decision), list(map(printable, steps))))
    return results


def _miss(case: Case, decision: Decision) -> str | None:
    action = decision.would_be or decision.action  # a policy is tested before it is enforced
    causes = {decision.rule_id, *(item.rule for item in decision.findings if item.action is action)}
    if decision.rule and decision.rule.action is action:
        causes.add(decision.rule.description)
    if action is case.expect and case.rule in (None, *causes):
        return None
    expected = written_action(case.expect)
    if case.rule:
        expected += f" by {case.rule}"
    return printable(f"expected {expected}, and got {written_action(action)} by {decision.rule_id}: {decision.reason}")


def junit(results: list[CaseResult], name: str) -> bytes:
    counts = {"tests": str(len(results)), "failures": str(sum(bool(result.miss) for result in results)), "errors": "0"}
    suites = Element("testsuites", counts)
    suite = SubElement(suites, "testsuite", counts, name=printable(name))
    for result in results:
        file, _, line = printable(result.place).rpartition(":")
        case = SubElement(suite, "testcase", classname=file, name=f"line {line}: {result.title}", file=file, line=line)
        if result.miss:
            SubElement(case, "failure", message=result.miss).text = "\n".join(result.steps)
    indent(suites)
    return bytes(tostring(suites, encoding="utf-8", xml_declaration=True)) + b"\n"
