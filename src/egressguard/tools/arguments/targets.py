"""Which of a call's arguments are commands, paths and URLs, and which are only words."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from egressguard.content.errors import TooLarge
from egressguard.shell.operands import patched_files
from egressguard.shell.options import words
from egressguard.shell.reader import MAX_CHARACTERS
from egressguard.tools.arguments.capabilities import Tool
from egressguard.tools.arguments.flatten import COMMAND_KEYS, Arguments, Field

MAX_TARGETS = 2000

_PATH_KEYS = words("path paths file files filename filenames filepath dir dirs directory folder")
_ENDPOINT_KEYS = words("source src destination dest dst target")  # paths, for a tool that works on files
_URL_KEYS = words("url urls uri endpoint href link links webhook")
_HOST_KEYS = words("host hosts hostname server domain")
_FOLDER_KEYS = words("cwd workdir working_dir working_directory")
_CODE_KEYS = words("code script source input query")
_PROSE_KEYS = words("""
    content contents text body message messages msg description title subject summary comment note notes prompt query
    queries q search term keywords pattern regex question answer reason explanation justification instruction
    instructions todos thought str string old new replacement diff patch data json payload html markdown code word
    label labels exclude ignore headers task plan sql statement caption topic
""")
_LONGEST_NAME = 8192
_ENCODED_DATA = re.compile(r"(?:data:[\w/+.-]+;base64,)?[\w+/=-]+")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://\S")
_FILE_URL = re.compile(r"(?i)file:(?://(?:localhost)?)?(?:/(?=[a-z]:))?([^?#]*)")
_URL_IN_TEXT = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,31}://\S+")


@dataclass(slots=True)
class Targets:
    """The policy's rules judge the first four. Built-in rules also judge what might be a command, a path or a URL."""

    commands: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    urls: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    possible_commands: list[str] = field(default_factory=list)
    possible_paths: list[str] = field(default_factory=list)
    possible_urls: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)
    sql: list[str] = field(default_factory=list)
    folder: str = ""
    is_content: bool = False  # the text is a message or the like, which no record may hold

    def check_size(self) -> None:
        parsed = self.commands + self.possible_commands + self.code
        if len(parsed) + len(self.paths + self.urls + self.possible_urls + self.hosts) > MAX_TARGETS:
            raise TooLarge(f"the call names more than {MAX_TARGETS} commands, paths and URLs")
        if len(self.possible_paths) > 5 * MAX_TARGETS:
            raise TooLarge(f"more than {5 * MAX_TARGETS} of the call's values may be paths")
        if any(len(url) > MAX_CHARACTERS for url in self.urls):
            raise TooLarge(f"a URL is longer than {MAX_CHARACTERS} characters")
        if sum(map(len, self.commands + self.code)) > MAX_CHARACTERS:
            raise TooLarge(f"the call's commands are longer than {MAX_CHARACTERS} characters")

    def add_path(self, text: str) -> None:
        match = _FILE_URL.match(text)
        self.paths.append(unquote(match[1]) if match else text)


def find_targets(tool: Tool, arguments: Arguments) -> Targets:
    """A field without a key is the call's resource."""
    targets = Targets()
    for item in arguments.fields:
        if not item.text.strip():
            continue
        if not item.key:
            _add_resource(targets, tool, item.text)
        elif item.key in tool.roles:
            _add_by_role(targets, tool.roles[item.key], item.text)
        elif item.parent != "headers":
            _add_named(targets, tool, item)
    given = arguments.named({""})
    if given and not tool.canonical and not _FILE_URL.match(given[0]):
        # The caller has said what the resource is, so the rules are written for that one.
        for certain, possible in ((targets.paths, targets.possible_paths), (targets.urls, targets.possible_urls)):
            possible += [text for text in certain if text not in given]
            certain[:] = [text for text in certain if text in given]
    if "exec" in tool.capabilities and (extra := arguments.named({"args", "arguments"})):
        # {"command": "rm", "args": ["-rf", "x"]}
        targets.commands = [" ".join([command, *extra]) for command in targets.commands or [""]]
    if tool.is_shell and not targets.commands:
        targets.commands, targets.possible_commands = targets.possible_commands, []
    if tool.takes_path and not targets.paths:
        patterns = set(arguments.named({"include_pattern"}))
        named = [path for path in targets.possible_paths if path not in patterns]
        targets.paths = named or (["."] if tool.canonical == ("fs.read",) else [])
    if tool.http_method and not targets.urls:
        prompts = arguments.named({key for key, role in tool.roles.items() if role == "prompt"})
        prompted = [url.rstrip(".,;:!?)") for text in prompts for url in _URL_IN_TEXT.findall(text)]
        targets.urls, targets.possible_urls = targets.possible_urls + prompted, []
    if not (targets.commands or targets.paths or targets.urls or targets.texts):
        only = arguments.fields[0] if len(arguments.fields) == 1 else Field("", "")
        targets.texts, targets.is_content = [only.text], only.key.rpartition("_")[2] in _PROSE_KEYS
    targets.check_size()
    return targets


def _add_resource(targets: Targets, tool: Tool, text: str) -> None:
    if tool.is_shell:
        targets.commands.append(text)
    elif tool.name.lower() == "apply_patch" and "\n" in text:
        targets.paths += patched_files(text)
    elif tool.takes_path or _FILE_URL.match(text):
        targets.add_path(text)
    elif tool.http_method or (tool.takes_url and not tool.searches) or (_URL.match(text) and " " not in text.strip()):
        targets.urls.append(text)
    elif "exec" in tool.capabilities and re.search(r"(?i)sql|query|database", tool.name):
        targets.texts.append(text)
        targets.sql.append(text)
    elif tool.runs_code:
        targets.code.append(text)
    elif "exec" in tool.capabilities and not tool.is_untagged:
        targets.commands.append(text)
    elif text.startswith(("/", "./", "../", "~/")) and not tool.searches:
        targets.paths.append(text)
        if tool.is_untagged:
            targets.possible_commands.append(text)
    else:
        targets.texts.append(text)
        if not tool.searches:
            _add_possible(targets, tool, text)


def _add_by_role(targets: Targets, role: str, text: str) -> None:
    match role:
        case "command":
            targets.commands.append(text)
        case "folder":
            targets.folder = text
        case "path":
            targets.add_path(text)
        case "url":
            targets.urls.append(text)
        case "patch":
            targets.paths += patched_files(text)
        case "glob" if text.startswith(("/", "~", "..")):  # it lists names only, but it can look outside its folder
            targets.paths.append(re.split(r"[*?\[{]", text)[0])


def _add_named(targets: Targets, tool: Tool, item: Field) -> None:
    key, text = item.key, item.text
    last = key.rpartition("_")[2]
    runs = "exec" in tool.capabilities
    if key in _FOLDER_KEYS or (tool.is_shell and key in ("dir_path", "directory")):
        targets.folder = text
    elif tool.runs_code and not tool.is_shell and (key in _CODE_KEYS or key in COMMAND_KEYS):
        targets.code.append(text)
    elif runs and (key in COMMAND_KEYS or (tool.is_shell and key in _CODE_KEYS)):
        targets.commands.append(text)
    elif runs and key in ("args", "arguments"):
        return
    elif runs and key == "code":
        targets.code.append(text)
    elif runs and key in ("sql", "query", "statement"):
        targets.sql.append(text)
    elif key in ("patch", "diff", "input") and "write" in tool.capabilities and "\n" in text:
        targets.paths += patched_files(text)
    elif key == "include_pattern" and tool.takes_path:
        targets.possible_paths.append(text)
    elif item.parent in ("body", "json", "data", "payload", "params") and tool.http_method:
        return
    elif last in _URL_KEYS and not _FILE_URL.match(text):
        if tool.takes_url or _URL.match(text):
            targets.urls.append(text)
        else:
            targets.possible_urls.append(text)
    elif last in _HOST_KEYS:
        targets.hosts.append(text)
    elif _FILE_URL.match(text) and last not in _PROSE_KEYS:
        targets.add_path(text)
    elif (last in _PATH_KEYS or (key in _ENDPOINT_KEYS and tool.takes_path)) and not _URL.match(text):
        if tool.is_shell or tool.takes_url:  # its rules speak of commands or URLs
            targets.possible_paths.append(text)
        else:
            targets.paths.append(text)
    elif last not in _PROSE_KEYS and (item.parent not in _PROSE_KEYS or runs):
        _add_possible(targets, tool, text)


def _add_possible(targets: Targets, tool: Tool, text: str) -> None:
    if len(text) > _LONGEST_NAME and _ENCODED_DATA.fullmatch(text):
        return
    if "exec" in tool.capabilities:
        targets.possible_commands.append(text)
    if _URL.match(text):
        targets.possible_urls.append(text)
    elif "\n" not in text and (" " not in text or text.startswith(("/", "~")) or text[1:3] == ":\\"):
        targets.possible_paths.append(text)
