"""The paths that `find` would list."""

import re

from egressguard.shell.model import UNKNOWN

_FIND_FILTER = re.compile(
    r" -(?:i?(?:l?name|path|regex|wholename)|[acm](?:time|min)|newer\w*|size|empty|user|perm|xtype|type [lps]) "
)


def _roots(arguments: list[str]) -> list[str]:
    roots = []
    for argument in arguments:
        if argument in ("-H", "-L", "-P"):
            continue
        if argument.startswith(("-", "(", "!")):
            break
        roots.append(argument)
    return roots or ["."]


def found_by(arguments: list[str]) -> list[str]:
    """Globs for what a `find` with these arguments would list."""
    names = [
        arguments[index + 1]
        for index, word in enumerate(arguments[:-1])
        if word in ("-name", "-iname") and (index == 0 or arguments[index - 1] not in ("-not", "!"))
        if "-prune" not in arguments[index + 2 : index + 3]
    ]
    if not names and _FIND_FILTER.search(" ".join(["", *arguments, ""])):
        names = [f"?{UNKNOWN}"]  # some name, which is not empty
    return [f"{root.rstrip('/')}/{name}" for root in _roots(arguments)[:8] for name in names[:8] or ["*"]]
