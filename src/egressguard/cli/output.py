"""Where a command's new policy goes."""

from pathlib import Path
from typing import Annotated

from typer import Option

from egressguard.core.errors import UsageError

OutputFile = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="A new file. Default: print it.")]


def write_new(text: str, output: Path | None) -> None:
    if output is None or str(output) == "-":
        print(text, end="")
        return
    try:
        if output.is_file() and output.stat().st_size:
            raise UsageError(f"{output} exists already; choose another name, or remove it first")
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{output} can't be written: {error.strerror}") from None
    print(f"wrote {output}")
