"""`egressguard test`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from egressguard.analysis import cases as analysis
from egressguard.cli.check import Root, trial_of
from egressguard.core.errors import UsageError


def test(
    policy: Annotated[Path, Argument(metavar="POLICY", help="The policy file.")],
    cases: Annotated[Path, Argument(metavar="CASES", help="A YAML list of {tool, resource, expect}.")],
    root: Root = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write the results there, as JUnit XML.")] = None,
) -> None:
    """Check that a policy decides each case as expected. Exits 1 if it misses any."""
    results = analysis.run_cases(trial_of(policy, root), cases)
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
