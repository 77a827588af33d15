"""Which of a command's words name a place on the network."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from egressguard.shell.inline import destinations_in
from egressguard.shell.model import Command
from egressguard.shell.nesting import CONTAINER_OPTIONS, SSH_OPTIONS
from egressguard.shell.options import Options, words
from egressguard.shell.plain_arguments import EDITORS, ONLY_TEXT, SEARCHERS, plain_arguments


class Destination(NamedTuple):
    text: str  # a URL, or a host with or without a port and a path
    scheme: str = "tcp"  # where the text has none
    is_certain: bool = True  # False for a URL handed to a program that may not fetch it


_URL = re.compile(r"(?:[\w.-]+(?:=| ?@ ?))?(?:git\+|jdbc:)?((?!file:|unix:|sqlite)[A-Za-z][A-Za-z0-9+.-]*://.*)", re.S)
# Their first part names a bucket or an app, not a host.
_NO_HOST = re.compile(r"(?i)(?:s3a?|gs|az|r2|oss|vscode|chrome|about|docker-image|npipe|fileb|env|op)://|[^/]*:///")
_MISCOUNTED_SLASHES = re.compile(r"(?i)(https?):(?:///|/(?!/))")
_HOST_AND_PATH = re.compile(r"[\w-]+(?:\.[\w-]+)+(?::\d+)?/")
_SCP_FORM = re.compile(r"(?:[^@/:]+@)?(\[[^\]]+\]|[^@/:\\]{2,}):")
_DEVICE = re.compile(r"/dev/(?:tcp|udp)/([^/]+)/([^/]+)")
_SOCAT = re.compile(r"(?i)(?:tcp|udp|ssl|openssl|socks|proxy)[46a]*(?:-connect|-sendto)?:([^,]+)")
_POWERSHELL_CALL = re.compile(r"(?i)\.(?:download|upload)\w+|\.openread|tcpclient")

_CURL = words("""
    -A -b -c -C -d -D -e -E -F -H -K -m -o -P -Q -r -t -T -u -U -w -x -X -y -Y -z --url --proxy --preproxy --socks4
    --socks4a --socks5 --socks5-hostname --resolve --connect-to --doh-url --header --data --data-raw --data-binary
    --data-ascii --data-urlencode --json --form --form-string --output --output-dir --request --user --user-agent
    --referer --cookie --cookie-jar --upload-file --write-out --max-time --connect-timeout --retry --retry-delay
    --retry-max-time --max-redirs --max-filesize --limit-rate --range --config --cacert --capath --cert --key --proto
    --proto-redir --dump-header --continue-at --interface --unix-socket --noproxy --proxy-user --proxy-header --stderr
    --oauth2-bearer --aws-sigv4 --netrc-file --url-query --trace --trace-ascii --ciphers --tls-max --variable --pass
    --cert-type --key-type --speed-limit --speed-time --time-cond --keepalive-time --request-target --etag-save
""")
_CURL_URLS = words("--url -x --proxy --preproxy --socks4 --socks4a --socks5 --socks5-hostname --doh-url")
_WGET = words("""
    -O -o -a -P -t -T -w -U -i -e -l -A -R -D -X -I -Q -B --output-document --output-file --directory-prefix --tries
    --timeout --wait --user-agent --header --post-data --post-file --body-data --body-file --method --user --password
    --input-file --level --accept --reject --referer --limit-rate --ca-certificate --load-cookies --progress
""")
_HTTPIE = words("-a --auth -A --auth-type -o --output --session -p --print --timeout --verify --proxy --raw --pretty")
_NETCAT = words("-p -s -w -i -q -e -c -x -X -I -O -T --exec --sh-exec --proxy")
_PROBES = words("-c -i -W -w -s -t -I -m -p -q -type")
_COPY = words("-i -o -F -P -J -l -S -c -e -f --rsh --exclude --include --filter --chown --chmod --usermap")
_GIT = words("""
    -b --branch -o --origin -c --config --depth --reference -j --jobs --filter --template -t --name --push-option -m
""")
_DATABASES = words("psql pg_dump pg_restore mysql mysqldump mariadb redis-cli mongo mongosh clickhouse-client")
_WEB_CMDLETS = words("invoke-webrequest invoke-restmethod iwr irm start-bitstransfer test-netconnection tnc")
_NO_DESTINATIONS = ONLY_TEXT | SEARCHERS | EDITORS
FETCHERS = _WEB_CMDLETS | words("curl wget wget2 fetch aria2c axel http https xh lynx w3m nc ncat netcat socat telnet")


def destinations(command: Command) -> list[Destination]:
    found = _around(command)
    if command.dialect == "powershell" and _POWERSHELL_CALL.search(command.written):
        texts = [inner.stdin for inner in command.substitutions if inner.stdin]
        found += [Destination(text) for text in texts[:1] if _URL.match(text)]
    if command.program in _NO_DESTINATIONS:
        return found
    named = list(_by_program(command))
    if not named and "://" in "".join(command.arguments) and command.program not in ("curl", "ssh"):
        urls = [match[1] for word in plain_arguments(command) if (match := _URL.match(word))]
        named = [Destination(url, is_certain=False) for url in urls]
    return found + [item for item in named if item.text and not _NO_HOST.match(item.text)]


def _around(command: Command) -> list[Destination]:
    """In its redirections, its inline code and its proxy variables."""
    found = [Destination(f"{m[1]}:{m[2]}") for path in command.reads + command.writes if (m := _DEVICE.fullmatch(path))]
    if command.code:
        found += [Destination(text, is_certain=False) for text in destinations_in(command.code)]
    if command.argv and command.assignments:
        proxies = [value for name, value in command.assignments.items() if re.fullmatch(r"(?i)(?!no)\w+_proxy", name)]
        found += [Destination(value, "http") for value in proxies if value]
    return found


def _by_program(command: Command) -> Iterator[Destination]:
    program, arguments = command.program, command.arguments
    if program in _WEB_CMDLETS or (program in ("curl", "wget") and "-uri" in map(str.lower, arguments)):
        pairs = list(zip(["", *map(str.lower, arguments)], arguments, strict=False))
        named = [word for before, word in pairs if before in ("-uri", "-source", "-computername", "-proxy")]
        free = [word for before, word in pairs if word[:1] != "-" and (before[:1] != "-" or _URL.match(word))]
        yield from (Destination(text, "http") for text in named or free[:1])
    elif program == "curl":
        yield from _curl(Options(arguments, _CURL))
    elif program in ("wget", "wget2"):
        yield from (Destination(text, "http") for text in Options(arguments, _WGET).operands)
    elif program in ("aria2c", "axel"):
        operands = Options(arguments, ("-d", "--dir", "-o", "--out", "-i", "--input-file", "-l", "--log")).operands
        yield from (Destination(text, "http") for text in operands if _URL.match(text) or _HOST_AND_PATH.match(text))
    elif program in ("http", "https", "xh", "lynx", "w3m", "grpcurl", "websocat"):
        operands = [word for word in Options(arguments, _HTTPIE | {"-d", "-H"}).operands if not word.isupper()]
        yield from (Destination(re.sub("^:", "localhost:", text), "http") for text in operands[:1])
    elif program in ("nc", "ncat", "netcat", "telnet", "ftp", "tftp", "lftp"):
        options = Options(arguments, _NETCAT)
        if options.operands and not options.has("-l", "--listen", "-U"):
            yield Destination(_with_port(*options.operands[:2]))
    elif program == "socat":
        yield from (Destination(match[1]) for word in arguments if (match := _SOCAT.match(word)))
    elif program in ("ssh", "mosh", "autossh", "sftp", "ssh-copy-id", "ssh-keyscan"):
        valued = SSH_OPTIONS if program == "ssh" else SSH_OPTIONS | {"-P", "-M"}
        yield from _ssh(Options(arguments, valued, in_order=True))
    elif program in ("scp", "rsync"):
        valued = _COPY if program == "scp" else _COPY - {"-P", "-l", "-c"}
        yield from _remotes(Options(arguments, valued).operands)
    elif program == "git" and command.verb:
        yield from _git(*command.verb)
    elif program in ("ping", "ping6", "traceroute", "tracert", "mtr", "dig", "nslookup", "host", "whois", "nmap"):
        hosts = [word.lstrip("@") for word in Options(arguments, _PROBES).operands if word[:1] != "+"]
        yield from (Destination(host) for host in hosts if re.search(r"[.:]", host))
    elif program == "openssl":
        yield from map(Destination, Options(arguments, ("-connect",)).values("-connect"))
    elif program in _DATABASES:
        hosts = Options(arguments, ("-h", "--host", "-c", "-e")).values("-h", "--host")
        yield from (Destination(host) for host in hosts if not host.startswith("/"))
    elif program in ("docker", "podman") and command.verb:
        yield from _registry(*command.verb)


def _ssh(options: Options) -> Iterator[Destination]:
    port = next(iter(options.values("-p", "-P")), "")
    for word in options.operands[:1]:
        yield Destination(_with_port(_scp_host(word) or word, port), "ssh")
    for hops in options.values("-J"):
        yield from (Destination(hop, "ssh") for hop in hops.split(","))
    for setting in options.values("-o"):
        if match := re.fullmatch(r"(?i)(?:hostname|proxyjump)[= ](\S+)", setting):
            yield Destination(match[1], "ssh")


def _git(verb: str, *arguments: str) -> Iterator[Destination]:
    operands = Options(arguments, _GIT).operands
    if verb in ("remote", "submodule"):
        yield from _remotes(operands[1:])
    elif verb == "clone":
        yield from _remotes(operands[:1])
    elif verb in ("fetch", "pull", "push", "ls-remote"):
        # Without a user or a dot before it, a colon is a refspec's.
        yield from _remotes([word for word in operands[:1] if re.match(r"[^:]*[@.]|\w+://", word)])


def _registry(verb: str, *arguments: str) -> Iterator[Destination]:
    if verb not in ("pull", "push", "run", "login"):
        return
    for image in Options(arguments, CONTAINER_OPTIONS, in_order=True).operands[:1]:
        registry, slash, _ = image.removeprefix("https://").partition("/")
        if "." in registry and (slash or verb == "login"):
            yield Destination(registry, "https")


def _curl(options: Options) -> list[Destination]:
    urls, addresses = options.operands, []
    for name, value in options.pairs:
        if name == "--unix-socket":
            return []
        if value and name in _CURL_URLS:
            urls.append(value)
        elif value and name in ("--resolve", "--connect-to"):
            addresses += [Destination(address) for rest in value.split(":", 2)[2:] for address in rest.split(",")]
    return [Destination(_with_two_slashes(url), "http") for url in urls if url[:5].lower() != "file:"] + addresses


def _with_two_slashes(url: str) -> str:
    """curl forgives one or three."""
    match = _MISCOUNTED_SLASHES.match(url)
    return f"{match[1]}://{url[match.end() :]}" if match else url


def _remotes(operands: list[str]) -> Iterator[Destination]:
    for word in operands:
        if match := _URL.match(word):
            yield Destination(match[1])
        elif (host := _scp_host(word)) and not word.startswith("file:"):
            yield Destination(host, "ssh")


def _scp_host(word: str) -> str | None:
    match = _SCP_FORM.match(word)
    most_colons = 10 if "[" in word else 2  # an IPv6 address has its own
    if not match or "://" in word or word.count(":") > most_colons:
        return None
    return match[1]


def _with_port(host: str, port: str = "") -> str:
    if "://" in host:
        return host
    if host.count(":") > 1 and "[" not in host:
        host = f"[{host}]"
    return f"{host}:{port}" if port.isdecimal() else host
