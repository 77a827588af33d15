"""Which of a command's words name files whose content it reads or changes."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from egressguard.content.settings_files import holds_secret_settings, is_template
from egressguard.shell.inline import files_in
from egressguard.shell.model import Command, locate
from egressguard.shell.nesting import found_by
from egressguard.shell.options import GLOBAL_OPTIONS, Options, words
from egressguard.shell.plain_arguments import EDITORS, ONLY_TEXT, SEARCHERS, plain_arguments
from egressguard.shell.reader import CHANGE_FOLDER


class FileAccess(NamedTuple):
    path: str
    writes: bool = False
    deletes: bool = False


class Copy(NamedTuple):
    """What `cp`, `mv`, `rsync` or the like is asked to do."""

    sources: list[str]
    target: str
    is_into_folder: bool = False  # the words alone say that the target is a folder
    takes_folders: bool = True
    content_marks: tuple[str, ...] = ("/.",)  # a source that ends in one stands for its content
    excluded: tuple[str, ...] = ()
    empties_target: bool = False

    def merges(self, source: str) -> bool:
        return f"/{source}".endswith(self.content_marks)


class FolderRead(NamedTuple):
    """Folders whose whole content a command searches, packs or copies."""

    folders: list[str]
    names: list[str]  # globs for the only files that it takes
    excluded: list[str]


DISCARDED = words("/dev/null /dev/stdout /dev/stderr /dev/stdin /dev/tty NUL nul")

# They see a file's name or attributes, or use a key without showing it.
_ONLY_NAMES = CHANGE_FOLDER | words("""
    ls ll dir tree stat file du df wc find fd realpath readlink mkdir md touch chmod chown chgrp icacls attrib
    get-childitem gci test-path get-item resolve-path ssh-add ssh-keygen ssh-copy-id sha256sum shasum md5sum
    venv virtualenv
""")
_VERBS_ON_NAMES = {"uv venv", "direnv allow", "direnv deny"}
_PACKERS = words("tar bsdtar gtar zip 7z 7za compress-archive")
_VIEWERS = words("cat tac nl head tail less more bat strings xxd od base64 cut sort diff get-content gc")
_EDITOR_OPTIONS = words("-f --file -F -v")
_SED_OPTIONS = _EDITOR_OPTIONS | words("-e --expression")
_YQ_VERBS = words("e eval ea eval-all")
_SEARCH_OPTIONS = words("""
    -e --regexp -f --file -A -B -C -m --max-count --include --exclude --exclude-dir -g --glob --iglob -t --type -T
    --ignore --context --after-context --before-context --replace
""")
_GIT_ONLY_NAMES = words("check-ignore check-attr ls-files status rm reset restore update-index branch tag config clean")

_COPIERS = words("cp mv install ln rsync scp copy move xcopy robocopy copy-item move-item cpi mi")
_MOVERS = words("mv move move-item mi")
REMOVERS = words("rm grm srm rmdir rd unlink shred del erase deltree remove-item ri")
TREE_REMOVERS = words("rimraf trash trash-put")  # they take folders unasked
_WRITERS = REMOVERS | words("""
    tee sponge truncate vi vim nvim nano emacs ed patch notepad
    set-content add-content out-file new-item tee-object clear-content ac ni
""")
_PATCHED_FILE = re.compile(
    r"^(?:[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to): |\+\+\+ (?:b/)?)([^\t\r\n]+)", re.MULTILINE
)
_OUTPUT_OPTIONS = {
    "curl": ("-o", "--output"),
    "wget": ("-O", "--output-document", "-P", "--directory-prefix"),
    "sort": ("-o", "--output"),
    "unzip": ("-d",),
}
_SENDS_A_FILE = re.compile(r"(?:[\w.\[\]-]*+(?:=[@<]|@)|file://(?:localhost)?|[io]f=|[\w.-]++=(?=[~/.]))([^;]+)")
_WEB_ADDRESS = re.compile(r"(?i)https?://(?!.*/\.\./)")
_SHOWS_A_PATCH = re.compile(r"-[a-z]*[puULc]|--(?:patch|unified|cc|word-diff|color-words|output|binary|.*diff)")
_FILE_METHOD = re.compile(r"(?i)File\]::(Read|Write|Append)")


def patched_files(patch: str) -> list[str]:
    """For a unified diff, or the format of Codex's apply_patch."""
    return [path.strip() for path in _PATCHED_FILE.findall(patch) if path != "/dev/null"]


def shows_content(command: Command) -> bool:
    return command.program in _VIEWERS or command.program in SEARCHERS or command.program in EDITORS


def is_recursive(options: Options) -> bool:
    """For the options of `rm`."""
    return options.has("-r", "-R") or options.abbreviates("--recursive")


def files(command: Command) -> list[FileAccess]:
    found = [FileAccess(path) for path in command.reads] + [FileAccess(path, True) for path in command.writes]
    found += _named(command)
    if command.code:
        found += [FileAccess(*access) for access in files_in(command.code)]
    if command.dialect == "bash" and not command.folder:
        return [access for access in found if access.path]
    return [access._replace(path=command.locate(access.path)) for access in found if access.path]


def changed_by_name(command: Command) -> list[FileAccess]:
    """By programs that never see the content, and so are no access to a credential."""
    program = command.program
    written, deleted = [], []
    if program == "touch":
        written = Options(command.arguments, ("-d", "-r", "-t")).operands
    elif program in TREE_REMOVERS:
        deleted = Options(command.arguments).operands
    elif program == "find" and "-delete" in command.arguments:
        deleted = found_by(command.arguments)
    elif program == "git" and command.verb[:1] == ["rm"]:
        deleted = _git_paths(command)
    elif program == "git" and command.verb[:1] == ["mv"]:
        paths = _git_paths(command)
        deleted, written = paths[:-1], paths[-1:]
    found = [FileAccess(command.locate(path), True) for path in written if path]
    return found + [FileAccess(command.locate(path), True, True) for path in deleted if path]


def copy_of(command: Command) -> Copy | None:
    program = command.program
    if program == "git" and command.verb[:1] == ["mv"]:
        named = _git_paths(command)
    elif program in _COPIERS:
        named = _copy_operands(command)
    else:
        return None
    if len(named) < 2:
        return None
    sources, target = _sources_and_target(command, named)
    options = Options(command.arguments, ("-t", "--exclude"))
    is_into_folder = len(sources) > 1 or target.endswith(("/", ".", "~")) or options.has("-t", "--target-directory")
    copy = Copy(list(map(command.locate, sources)), command.locate(target), is_into_folder)
    if program == "rsync":
        return copy._replace(
            is_into_folder=True,
            content_marks=("/.", "/"),
            excluded=tuple(pattern.strip("/") for pattern in options.values("--exclude")),
            empties_target=any(name.startswith("--del") for name, _ in options.pairs),
        )
    if program in ("xcopy", "robocopy") or options.has("-T", "--no-target-directory"):
        return copy._replace(content_marks=("",))
    if program in ("cp", "scp", "install") and command.dialect == "bash":
        return copy._replace(takes_folders=options.has("-r", "-R", "-a", "--recursive", "--archive"))
    return copy


def folders_read(command: Command, copy: Copy | None) -> FolderRead | None:
    program, arguments = command.program, command.arguments
    if program in SEARCHERS:
        options = Options(arguments, _SEARCH_OPTIONS)
        if program.endswith("grep") and not options.has("-r", "-R", "--recursive", "--dereference-recursive"):
            return None
        folders = options.operands
        if not options.has("-e", "--regexp", "-f", "--file"):
            folders = folders[1:]
        if not (folders or command.piped_from):
            folders = ["."]
    elif program in _PACKERS or program == "diff":
        if program.endswith("tar"):
            arguments = _with_dash(arguments)
        options = Options(arguments, ("-C", "--directory", "--exclude"))
        if program.endswith("tar") and re.match(r"-[zjJv]*x|--extract", "".join(arguments[:1])):
            return None
        start = next(reversed(options.values("-C", "--directory")), "")
        folders = [locate(word, start) for word in options.operands]
    elif copy and copy.takes_folders and program != "ln":
        return FolderRead(copy.sources, [], list(copy.excluded))
    else:
        return None
    globs = options.values("--include", "-g", "--glob")
    names = [glob for glob in globs if not glob.startswith("!")]
    excluded = options.values("--exclude", "--exclude-dir") + [glob[1:] for glob in globs if glob.startswith("!")]
    return FolderRead(list(map(command.locate, folders)), names, excluded)


def _with_dash(arguments: list[str]) -> list[str]:
    """tar's first options need none."""
    return [word if word.startswith("-") else f"-{word}" for word in arguments[:1]] + arguments[1:]


def git_folder(command: Command) -> str:
    """Where git works, after its `-C` options, as seen from the command's own folder."""
    folder = ""
    for moved in Options(command.arguments, GLOBAL_OPTIONS["git"], in_order=True).values("-C"):
        folder = locate(moved, folder)
    return folder


def _git_paths(command: Command) -> list[str]:
    options = Options(command.verb[1:])
    if options.has("-n", "--dry-run", "--cached"):
        return []
    folder = git_folder(command)
    return [locate(path, folder) for path in options.operands]


def _named(command: Command) -> Iterator[FileAccess]:
    program, arguments = command.program, command.arguments
    if program in SEARCHERS or program in EDITORS:
        yield from _after_a_pattern(program, arguments)
        return
    if program in ONLY_TEXT or program in _ONLY_NAMES or " ".join(command.argv[:2]) in _VERBS_ON_NAMES:
        return
    if command.dialect == "powershell" and (call := _FILE_METHOD.search(command.written)):
        texts = [inner.stdin or inner.argv[0] for inner in command.substitutions if inner.argv]
        yield from (FileAccess(text, call[1].lower() != "read") for text in texts[:1])
    if program in ("apply_patch", "applypatch"):
        for text in [command.stdin or "", *arguments]:
            yield from (FileAccess(path, True) for path in patched_files(text))
        return
    if program == "getent":
        yield from (FileAccess(f"/etc/{database}") for database in Options(arguments, ("-s",)).operands[:1])
        return
    if program == "git" and command.verb:
        only_lists = command.verb[0] == "log" and not any(map(_SHOWS_A_PATCH.match, arguments))
        if only_lists or command.verb[0] in _GIT_ONLY_NAMES:
            return
    named = plain_arguments(command)
    if program in ("add-content", "set-content", "ac") and "-value" not in map(str.lower, arguments):
        named = named[:1]  # the text comes second
    if program in _COPIERS and len(operands := _copy_operands(command)) > 1:
        yield from (FileAccess(word) for word in sorted({*named} - {*operands}))
        yield from _copied(command, operands)
        return
    in_place = program in ("perl", "ruby") and any(re.match(r"-[a-z]*i", word) for word in arguments)
    writes = program in _WRITERS or in_place
    for word in named:
        if not writes and (match := _SENDS_A_FILE.match(word)):
            if program == "curl" and word[match.start(1) - 1] == "=":
                continue  # a form's value; curl reads a file only after @ or <
            yield FileAccess(match[1], word.startswith("of="))
        elif _WEB_ADDRESS.match(word):
            continue
        else:
            yield FileAccess(word, writes, program in REMOVERS)
        if program in ("git", "docker", "kubectl") and ":" in word and "://" not in word:
            yield FileAccess(word.partition(":")[2])  # HEAD:.env, or a container's file
    for path in _outputs(program, arguments):
        yield FileAccess(path, True)


def _outputs(program: str, arguments: list[str]) -> list[str]:
    if program == "tar":
        options = Options(_with_dash(arguments), ("-C", "-f"))
        return options.values("-C", "--directory") if options.has("-x", "--extract") else []
    if program in _OUTPUT_OPTIONS:
        return Options(arguments, _OUTPUT_OPTIONS[program]).values(*_OUTPUT_OPTIONS[program])
    return [word for before, word in pairwise(arguments) if before.lower() == "-outfile"]


def _after_a_pattern(program: str, arguments: list[str]) -> Iterator[FileAccess]:
    if program in SEARCHERS:
        options = Options(arguments, _SEARCH_OPTIONS)
        chosen = [glob for glob in options.values("--include", "-g", "--glob") if not glob.startswith("!")]
        yield from map(FileAccess, chosen)
    else:
        if program == "yq" and arguments and arguments[0] in _YQ_VERBS:
            arguments = arguments[1:]
        if program in ("jq", "yq"):
            arguments = _without_variables(arguments)
        valued = _SED_OPTIONS if "sed" in program else _EDITOR_OPTIONS
        options = Options(arguments, valued)
    has_its_pattern = False
    for name, value in options.pairs:
        if value is not None and name in ("-e", "--regexp", "--expression", "-f", "--file"):
            has_its_pattern = True
            if name in ("-f", "--file"):
                yield FileAccess(value)
    operands = [word for word in options.operands if word or program in SEARCHERS]  # BSD's `sed -i ''`
    if not has_its_pattern:
        operands = operands[1:]
    in_place = program in EDITORS and options.has("-i", "--in-place", "--inplace")
    yield from (FileAccess(word, in_place) for word in operands)


def _without_variables(arguments: list[str]) -> list[str]:
    """jq's `--arg` takes two words. `--rawfile` does too, and the second is a file that it reads."""
    kept, files = [], []
    rest = iter(arguments)
    for word in rest:
        if word in ("--arg", "--argjson", "--rawfile", "--slurpfile"):
            name_and_value = list(islice(rest, 2))
            if word.endswith("file"):
                files += name_and_value[1:]
        else:
            kept.append(word)
    return kept + files


def _copy_operands(command: Command) -> list[str]:
    """Without the values of options such as `--chmod=D755`, which would be taken for the target."""
    options = Options(command.arguments)
    operands = {*options.operands, *options.values("--target-directory")}
    return [word for word in plain_arguments(command) if word in operands]


def _sources_and_target(command: Command, named: list[str]) -> tuple[list[str], str]:
    if command.dialect != "bash":
        named = [word for word in named if not re.fullmatch("/[A-Za-z]", word)] or named
    target = named[-1]
    if command.program in ("cp", "mv", "install", "ln"):
        options = Options(command.arguments, ("-t", "--target-directory"))
        target = next(iter(options.values("-t", "--target-directory")), target)
    sources = [word for word in named if word != target]
    if command.program in ("scp", "rsync"):
        target, *sources = [re.sub(r"^[^/:]{2,}:", "", word) for word in (target, *sources)]
    return sources, target


def _copied(command: Command, named: list[str]) -> Iterator[FileAccess]:
    sources, target = _sources_and_target(command, named)
    if len(sources) == 1 and is_template(sources[0]) and holds_secret_settings(target):
        return  # starting a settings file from its template shows no secret
    yield FileAccess(target, True)
    deletes = moves(command)
    for source in sources:
        yield FileAccess(source, deletes=deletes)
        yield FileAccess(posixpath.join(target, posixpath.basename(source.rstrip("/"))), True)


def moves(command: Command) -> bool:
    return command.program in _MOVERS or (command.program == "rsync" and "--remove-source-files" in command.arguments)
