"""`check`, `explain` and `test`: what a policy says about calls, with nothing run and nothing sent."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from egressguard.analysis import cases as analysis
from egressguard.analysis.dry_run import DryRun
from egressguard.cli.options import AsJson, KeysDir, State, StateDir
from egressguard.cli.policy.trust import offer_changes
from egressguard.core.decision import Action, Decision
from egressguard.core.errors import UsageError
from egressguard.core.log import printable
from egressguard.policy import Policy
from egressguard.policy.stack import Stack
from egressguard.state.folder import Keys
from egressguard.tools.check import ToolCall

_VERDICTS = {Action.REVIEW: "needs review", Action.BLOCK: "denied"}

File = Annotated[Path | None, Argument(metavar="[FILE]", help="The policy. Default: the layers that `run` uses here.")]
ToolName = Annotated[str, Option(metavar="T", help="Such as shell, fs.read, http.get or git.push.")]
Target = Annotated[str, Option(metavar="R", help="The command, path, URL or ref.")]
Role = Annotated[str | None, Option(metavar="ROLE", help="A role under `agents` in the policy.")]
Root = Annotated[
    Path | None, Option(metavar="DIR", help="Where relative paths start. Default: models.root, or the working folder.")
]


def _judging_command(summary: str, *, shows_steps: bool) -> Callable[..., None]:
    def command(
        tool: ToolName,
        file: File = None,
        resource: Target = "",
        agent: Role = None,
        root: Root = None,
        as_json: AsJson = False,
        state_dir: StateDir = None,
        keys_dir: KeysDir = None,
    ) -> None:
        policy, key = _policy(file, state_dir), _key(state_dir, keys_dir)
        if not tool.strip():
            raise UsageError("--tool is empty; name a tool, such as shell, fs.read or http.get")
        decision, steps = _dry_run(policy, root, key).judge(ToolCall(tool, resource), agent)
        _finish(decision, steps if shows_steps else None, as_json)

    command.__doc__ = summary
    return command


check = _judging_command("Judge one tool call or request. Exits 0 if it is allowed and 1 if not.", shows_steps=False)
explain = _judging_command("Judge one call and show each step that was tried. Exits as `check` does.", shows_steps=True)


def _policy(file: Path | None, state_dir: Path | None) -> Policy:
    if file:
        return Policy.from_file(file)
    stack = Stack(None, State(state_dir).folder)
    offer_changes(stack, may_ask=False)
    return stack.load()


def _key(state_dir: Path | None, keys_dir: Path | None) -> bytes | None:
    """With the proxy's key, fingerprints are the proxy's too. Without one, they hold for this run alone."""
    try:
        keys = Keys.find(State(state_dir, keys_dir).keys_dir)
    except UsageError:
        if state_dir or keys_dir:
            raise
        keys = None
    return keys.fingerprint if keys else None


def _dry_run(policy: Policy, root: Path | None, key: bytes | None = None) -> DryRun:
    dry_run = DryRun(policy, root, key)
    for warning in dry_run.warnings:
        print(f"egressguard: warning: {printable(warning)}", file=sys.stderr)
    return dry_run


def _finish(decision: Decision, steps: list[str] | None, as_json: bool) -> None:
    if as_json:
        report = decision.to_dict()
        if steps is not None:
            report["steps"] = steps
        print(json.dumps(report, indent=2))
    else:
        lines = [f"{number:>3}. {step}" for number, step in enumerate(steps or (), 1)]
        if steps:
            lines.append("")
        verdict = _VERDICTS.get(decision.action, "allowed")
        monitored = f" in monitor mode (enforcing would {decision.would_be} it)" if decision.would_be else ""
        lines += [f"{verdict}{monitored}: {decision.reason}", f"  rule: {decision.rule_id}", f"  risk: {decision.risk}"]
        others = [item for item in decision.findings if item.message != decision.reason]
        lines += [f"  also: {item.rule} ({item.action}): {item.message}" for item in others]
        print("\n".join(map(printable, lines)))
    raise Exit(0 if decision.allowed else 1)


def test(
    policy: Annotated[Path, Argument(metavar="POLICY", help="The policy file.")],
    cases: Annotated[Path, Argument(metavar="CASES", help="A YAML list of {tool, resource, expect}.")],
    root: Root = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write the results there, as JUnit XML.")] = None,
) -> None:
    """Check that a policy decides each case as expected. Exits 1 if it misses any."""
    results = analysis.run_cases(_dry_run(Policy.from_file(policy), root), cases)
    misses = [result for result in results if result.miss]
    for result in misses:
        print(f"{result.place}: {result.title}\n  {result.miss}")
        print("".join(f"    {step}\n" for step in result.steps if not step.endswith(": other tool")))
    print(f"{len(results) - len(misses)} passed, {len(misses)} missed")
    if junit:
        try:
            junit.parent.mkdir(parents=True, exist_ok=True)
            junit.write_bytes(analysis.junit(results, str(policy)))
        except OSError as error:
            raise UsageError(f"--junit {junit}: {error.strerror}") from None
    raise Exit(1 if misses else 0)
