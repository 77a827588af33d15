"""What a tool can do: as declared, or else as its name suggests."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from egressguard.policy import Policy, canonical_tools
from egressguard.policy.patterns import ToolPattern
from egressguard.policy.tool_names import ToolName
from egressguard.shell import Dialect
from egressguard.shell.options import words

ALL = words("read write network exec")

_SHELL_WORDS = words("bash sh zsh shell terminal cmd command commands powershell pwsh console subprocess")
_CODE_WORDS = words("python python3 ipython node javascript js ruby repl interpreter code jupyter")
_URL_WORDS = words("http https url urls uri browser browse fetch request requests curl wget navigate download webpage")
_DATABASE_WORDS = words("sql db database postgres postgresql mysql sqlite")
_DELETE_WORDS = words("delete remove rm drop destroy erase purge unlink")
_WORDS = {
    "exec": (_SHELL_WORDS | _CODE_WORDS | words("exec execute run eval spawn ssh")) - {"code", "node", "js", "console"},
    "network": _URL_WORDS | words("web api upload send webhook scrape crawl post publish push ftp socket"),
    "write": _DELETE_WORDS
    | words(
        "write edit create update save append insert put patch move rename copy mkdir modify replace set add commit"
    ),
    "read": words("read get list search find view show query lookup grep glob cat describe load ls fetch browse stat"),
}
_BY_CANONICAL = {
    "shell": {"exec"},
    "shell.input": {"exec"},
    "fs.read": {"read"},
    "fs.write": {"write"},
    "fs.delete": {"write"},
    "http.get": {"read", "network"},
    "http.head": {"read", "network"},
    "web.search": {"read", "network"},
    "agent.plan": set(),
    "agent.work": set(),
    "wrapper": set(ALL),  # it is judged as itself only if it names no call
}
_REMOTE = re.compile(
    r"^mcp__|search|web|page|url|issue|github|gitlab|slack|mail|jira|ticket|notion|discord|calendar|inbox|brows|tweet"
)


def name_words(name: str) -> list[str]:
    """`readFile`, `read_file` and `fs.read-file` give the same words."""
    return [word.lower() for word in re.findall(r"[A-Z]+[0-9]*(?![a-z])|[A-Z]?[a-z0-9]+", name)]


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    canonical: tuple[str, ...]
    capabilities: frozenset[str]
    is_untagged: bool
    is_remote: bool
    is_elsewhere: bool  # it runs on a server, as opposed to here with a way out
    is_shell: bool  # its whole job is to run a command line
    runs_code: bool  # a program in another language
    takes_url: bool
    deletes: bool
    dialect: Dialect
    http_method: str | None  # for the http.* family and its other names
    takes_path: bool
    searches: bool  # its input is a query, whatever that looks like
    acts: bool
    roles: Mapping[str, str]  # of its arguments, by their names in snake case, as its profile gives them


def describe(name: str, policy: Policy) -> Tool:
    name = policy.ruleset().book.tools.explain(name)
    canonical = canonical_tools(name)
    # An MCP server's name says little about what each of its tools does.
    own = name.split("__", 2)[-1] if name.startswith("mcp__") else name
    parts = set(name_words(own))
    declared = _declared(name, policy)
    known = _inferred(canonical, parts) if declared is None else declared
    is_untagged = declared is None and not known and not canonical
    capabilities = ALL if is_untagged else frozenset(known)
    is_local = bool(canonical) and canonical[0].startswith("fs.")
    is_listed = any(ToolPattern(text, refuses=True).matches_name(name) for text in policy.remote_tools)
    is_remote = bool(capabilities) and (
        not capabilities.isdisjoint({"network", "exec"})
        or (not is_local and bool(_REMOTE.search(name.lower())))
        or is_listed
    )
    runs = "exec" in capabilities
    return Tool(
        name,
        canonical,
        capabilities,
        is_untagged,
        is_remote,
        is_elsewhere=is_listed or name.startswith("mcp__"),
        http_method=canonical[0][5:].upper() if canonical and canonical[0].startswith("http.") else None,
        takes_path=is_local or name.lower().startswith("fs."),
        searches=("search" in name.lower() or "web.search" in canonical) and capabilities <= {"read", "network"},
        roles=_roles(name),
        acts=bool(capabilities - {"read"}),
        is_shell=runs and "shell" in (canonical or canonical_tools(own)),
        runs_code=runs and not parts.isdisjoint(_CODE_WORDS),
        takes_url="network" in capabilities and not parts.isdisjoint(_URL_WORDS) and not parts & {"pull", "merge"},
        deletes="write" in capabilities and (canonical == ("fs.delete",) or not parts.isdisjoint(_DELETE_WORDS)),
        dialect=_dialect(own, parts),
    )


def _dialect(name: str, parts: set[str]) -> Dialect:
    if parts & {"powershell", "pwsh"} or name == "PowerShell":
        return "powershell"
    if name.lower() in ("cmd", "cmd.exe"):
        return "cmd"
    return "bash"


def _roles(name: str) -> dict[str, str]:
    if isinstance(name, ToolName):
        return {"_".join(name_words(key)): role for key, role in name.own.arguments.items()}
    if name.lower() == "glob":
        return {"pattern": "glob"}
    return {}


def _declared(name: str, policy: Policy) -> set[str] | None:
    """An entry with the tool's exact name stands alone. Otherwise all entries that match add up."""
    if name in policy.capabilities:
        return set(policy.capabilities[name])
    found = [
        listed for text, listed in policy.capabilities.items() if ToolPattern(text, refuses=True).matches_name(name)
    ]
    return set().union(*found) if found else None


def _inferred(canonical: tuple[str, ...], parts: set[str]) -> set[str]:
    found: set[str] = set()
    for meaning in canonical:
        found |= _BY_CANONICAL.get(meaning, {"network"})
    if canonical:
        return found
    if "stdin" in parts:  # what is typed there may reach a shell
        return {"exec"}
    found = {capability for capability, clues in _WORDS.items() if not clues.isdisjoint(parts)}
    if (
        "read" in found
        and parts.isdisjoint(_SHELL_WORDS | {"exec", "execute", "eval"})
        and parts & {"get", "list", "search"}
    ):
        found.discard("exec")  # get_workflow_run, search_python_docs
    elif "query" in parts and not parts.isdisjoint(_DATABASE_WORDS):
        found.add("exec")  # SQL can as well drop a table as read one
    return found
