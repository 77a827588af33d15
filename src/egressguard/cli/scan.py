"""`egressguard scan`: the proxy's secret scanner, on files."""

import codecs
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from egressguard.content.errors import ContentError
from egressguard.content.secrets.scanner import DEFAULT_MAX_BYTES, Scanner
from egressguard.core.errors import UsageError
from egressguard.core.log import printable


def scan(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help="Default, or -: standard input.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print an array of findings.")] = False,
) -> None:
    """Look for secrets in files or standard input, through encodings and archives. Exits 1 if there are any."""
    # With a key for this run alone, the output can't be used to check a guess at a password.
    scanner = Scanner(os.urandom(32))
    findings: list[dict[str, Any]] = []
    problems = []
    for name in files or ["-"]:
        try:
            findings += _findings(scanner, name)
        except OSError as error:
            problems.append(f"can't read {name}: {error.strerror}")
        except ContentError as error:
            problems.append(f"can't scan {name}: {error}")
    if as_json:
        print(json.dumps(findings, indent=2))
    else:
        for item in findings:
            inside = f" in {item['where']}" if item["where"] else ""
            if item["rule"] != "secret_in_egress":
                inside += ", a public key"
            print(printable("{file}:{line}: {kind} (fingerprint {fingerprint})".format(**item) + inside))
    if problems:
        raise UsageError(printable(scanner.mask("; ".join(problems))))
    if any(item["rule"] == "secret_in_egress" for item in findings):
        raise typer.Exit(1)


def _findings(scanner: Scanner, name: str) -> list[dict[str, Any]]:
    with open(sys.stdin.fileno(), "rb", closefd=False) if name == "-" else Path(name).open("rb") as file:
        data = file.read(DEFAULT_MAX_BYTES + 1)
    if len(data) > DEFAULT_MAX_BYTES:
        raise ContentError(f"it is larger than the limit of {DEFAULT_MAX_BYTES} bytes")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with suppress(UnicodeError):
            data = data.decode("utf-16").encode()  # the scanner reads it as it is too, but can't count its lines
    return [
        {
            "file": scanner.mask(name),
            "line": line,
            "rule": "public_key_in_egress" if hit.public else "secret_in_egress",
            "kind": hit.kind,
            "severity": hit.severity.value,
            "fingerprint": hit.fingerprint,
            "where": scanner.mask(hit.where),
        }
        for line, hit in scanner.lines(data)
    ]
