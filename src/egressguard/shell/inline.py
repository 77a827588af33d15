"""What a short program in Python, JavaScript, Ruby, Perl or PHP plainly does. Only calls on literals are seen."""

import re

_STRING = r"""(?:"(?>[^"\\\n]|\\.){0,4096}+"|'(?>[^'\\\n]|\\.){0,4096}+'|`[^`\n]{0,4096}+`)"""
_HOME = r"""(?:(?:Path\.home|os\.homedir)\(\)|Dir\.home|process\.env\.HOME|os\.environ\[["']HOME["']\])"""
_HERE = r"(?:os\.getcwd|cwd|Path\.cwd|process\.cwd)\(\)|Dir\.pwd"
_OPENING = r"\s{0,40}\(\s{0,40}(?:(?:os\.path\.)?(?:expanduser|Path)\()?[rbf]?"
_RUNS = re.compile(
    r"(?:\b(?:system|[Pp]open|execSync|shell_exec|passthru|getoutput)|(?:subprocess|sp|child_process['\"]?\)?)\.\w+)"
    rf"(?:{_OPENING}| )(?:(?P<line>{_STRING})|\[(?P<words>(?:\s*+{_STRING}\s*+,?){{1,64}}))"
)
_DELETES = re.compile(
    rf"\b(?:rmtree|rm_rf|rm_r|rmSync|rmdirSync|remove_tree){_OPENING}(?:(?P<path>{_STRING})|{_HOME}\)|(?P<here>{_HERE})\s*[,)])"
)
_OPENS = re.compile(
    r"\b(?P<call>open|Path|expanduser|(?:read|write|append)File(?:Sync)?|File\.(?:read|write)|file_get_contents|copy)"
    rf"{_OPENING}(?P<path>{_STRING})(?P<writes>\)?(?:, ?['\"][wax]|\.write_))?"
    rf"|{_HOME}(?P<below>(?: ?[/+,] ?{_STRING}){{1,8}})"
)
_USES_THE_NETWORK = re.compile(
    r"(?i)urlopen|urlretrieve|requests|httpx|urllib3|fetch|axios|https?\.|http::|curl|lwp|uri"
)
_URL = re.compile(r"""["'`]((?:https?|wss?|ftp)://[^\s"'`]{1,4096})""")
_CONNECTS = re.compile(r"""(?:connect|[cC]onnection|TCPSocket\.\w+|fsockopen)\(\(?["']([\w.:-]{1,255})["']""")


def _value(literal: str) -> str:
    return re.sub(r"\\(['\"\\])", r"\1", literal[1:-1])


def _values(literals: str) -> list[str]:
    return [_value(literal) for literal in re.findall(_STRING, literals)]


def commands_in(code: str) -> list[str | list[str]]:
    """Command lines and argument lists. Removing a tree counts as `rm -r`."""
    found: list[str | list[str]] = []
    for match in _RUNS.finditer(code):
        if match["line"]:
            found.append(_value(match["line"]))
        else:
            found.append(_values(match["words"]))
    for match in _DELETES.finditer(code):
        if match["path"]:
            found.append(["rm", "-r", _value(match["path"])])
        elif match["here"]:
            found.append(["rm", "-r", "."])
        else:
            found.append(["rm", "-r", "~"])
    return found


def files_in(code: str) -> list[tuple[str, bool]]:
    """Each path, and whether it is written."""
    found = []
    for match in _OPENS.finditer(code):
        if match["below"]:
            found.append(("/".join(["~", *_values(match["below"])]), False))
        else:
            writes = bool(match["writes"]) or "write" in match["call"] or "append" in match["call"]
            found.append((_value(match["path"]), writes))
    return found


def destinations_in(code: str) -> list[str]:
    urls = _URL.findall(code) if _USES_THE_NETWORK.search(code) else []
    return urls + _CONNECTS.findall(code)
