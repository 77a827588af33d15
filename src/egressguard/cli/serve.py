"""`egressguard serve`, and its options for the commands that share them."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from egressguard.cli.options import KeysDir, StateDir, StoreUrl
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.proxy.settings import DEFAULT_LISTEN, Settings
from egressguard.state.folder import default_state_dir

_DEFAULTS = Settings(Path())
_OPTIONS: dict[str, Any] = {
    "policy": Annotated[Path | None, Option(metavar="FILE", help="The policy file. Default: the built-in policy.")],
    "listen": Annotated[
        str | None, Option(metavar="HOST:PORT", help=f"Default: {DEFAULT_LISTEN}, and for run a free port.")
    ],
    "state_dir": StateDir,
    "audit_log": Annotated[str | None, Option(metavar="FILE|-", help="Default: audit.jsonl in the state folder.")],
    "audit_max_bytes": Annotated[int, Option(min=1024, help="Rotate the audit log at this size.")],
    "audit_keep": Annotated[int | None, Option(min=0, help="Rotated audit logs to keep. Default: all.")],
    "resolve": Annotated[list[str] | None, Option(metavar="NAME=ADDRESS", help="A static host entry. Repeatable.")],
    "upstream_ca": Annotated[Path | None, Option(metavar="FILE", help="More roots to trust for origins.")],
    "upstream_proxy": Annotated[str | None, Option(metavar="URL", help="Reach origins through this HTTP proxy.")],
    "upstream_proxy_by_name": Annotated[
        bool, Option("--upstream-proxy-by-name", help="Ask that proxy for names, and leave it to look them up.")
    ],
    "keys_dir": KeysDir,
    "ca_cert": Annotated[Path | None, Option(metavar="FILE", help="Your own CA's certificate.")],
    "ca_key": Annotated[Path | None, Option(metavar="FILE", help="Your own CA's key.")],
    "workers": Annotated[int, Option(min=1, max=256, help="Processes that share the port. A run always has one.")],
    "store": StoreUrl,
    "admin": Annotated[str | None, Option(metavar="HOST:PORT", help="Serve the console and metrics here.")],
    "admin_url": Annotated[
        str | None, Option(metavar="URL", help="The console's address in links, behind a reverse proxy.")
    ],
    "webhook": Annotated[str | None, Option(metavar="URL", help="Post blocks and pending approvals here.")],
    "max_buffered_bytes": Annotated[int, Option(min=1, help="Request bodies that one worker may hold at once.")],
    "max_client_connections": Annotated[int, Option(min=1, help="Connections from one address to one worker.")],
    "idle_timeout": Annotated[float, Option(min=0.1, help="Seconds of silence after which a connection is ended.")],
    "drain_seconds": Annotated[float, Option(min=0, help="How long requests may go on after SIGTERM.")],
}
_LogLevel = Annotated[str, Option(metavar="|".join(log.LEVELS), help="The least that is reported on standard error.")]
_LogFormat = Annotated[str, Option(metavar="|".join(log.FORMATS), help="Sentences, or a JSON object on each line.")]


def with_serve_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command all of serve's options, gathered into its `settings` argument."""

    @functools.wraps(command)
    def gathered(**arguments: Any) -> None:
        _configure_log(arguments.pop("log_level"), arguments.pop("log_format"))
        given = {name: arguments.pop(name) for name in _OPTIONS}
        given["state_dir"] = given["state_dir"] or default_state_dir()
        given["resolve"] = tuple(given["resolve"] or ())
        command(settings=Settings(**given), **arguments)

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [parameter.replace(kind=keyword) for parameter in own if parameter.name != "settings"]
    for name, annotation in _OPTIONS.items():
        default = None if name in ("state_dir", "resolve") else getattr(_DEFAULTS, name)
        parameters.append(inspect.Parameter(name, keyword, default=default, annotation=annotation))
    parameters.append(inspect.Parameter("log_level", keyword, default="info", annotation=_LogLevel))
    parameters.append(inspect.Parameter("log_format", keyword, default="console", annotation=_LogFormat))
    gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathered


def _configure_log(level: str, format: str) -> None:
    if level.lower() not in log.LEVELS:
        raise UsageError(f"--log-level {level}: expected one of {', '.join(log.LEVELS)}")
    if format.lower() not in log.FORMATS:
        raise UsageError(f"--log-format {format}: expected {' or '.join(log.FORMATS)}")
    log.configure(level.lower(), format.lower())
    log.mask_with(_mask_known_kinds)


def _mask_known_kinds(text: str) -> str:
    """Until a policy is in force, which also knows the user's own secrets."""
    from egressguard.content.secrets.scanner import Scanner

    return Scanner(os.urandom(16)).mask(text)


def require_proxy_python() -> None:
    if sys.version_info < (3, 12):
        raise UsageError(
            "the proxy needs Python 3.12 or later; get one with `pyenv install 3.13` or `uv python install 3.13`, "
            "and install egressguard under it"
        )


@with_serve_options
def serve(settings: Settings) -> None:
    """Run the proxy. It reloads the policy when the file changes and on SIGHUP, and drains on SIGTERM."""
    require_proxy_python()
    from egressguard.serve import serve as run_proxy  # `run` imports this file, and leaves the proxy to its child

    log.load()
    run_proxy(settings)
