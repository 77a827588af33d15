"""`egressguard env`."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from typer import Option

from egressguard.cli.options import KeysDir, State, StateDir, seconds
from egressguard.core.errors import UsageError
from egressguard.core.forks import is_running
from egressguard.sandbox.trust.environment import (
    ProxyAddress,
    client_environment,
    default_trust_dir,
    new_session,
    write_trust_files,
)
from egressguard.sessions.tokens import issue_token
from egressguard.state.folder import Keys

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def env(
    session: Annotated[str | None, Option(metavar="NAME", help="The session that the client's requests join.")] = None,
    agent: Annotated[str | None, Option(metavar="ROLE", help="A role under `agents:` in the policy.")] = None,
    user: Annotated[str | None, Option(metavar="NAME", help="The person whose session it is.")] = None,
    ttl: Annotated[str, Option(metavar="TIME", help="How long the session's token is valid.")] = "12h",
    proxy: Annotated[str | None, Option(metavar="HOST:PORT", help="The proxy, as the client reaches it.")] = None,
    trust_dir: Annotated[Path | None, Option(metavar="DIR", help="Copy the certificates here, and use those.")] = None,
    state_dir: StateDir = None,
    keys_dir: KeysDir = None,
) -> None:
    """Print shell exports for a client of the running proxy: eval "$(egressguard env)"."""
    lifetime = seconds(ttl, "--ttl")
    state = State(state_dir, keys_dir)
    if (runtime := state.runtime) is None:
        raise UsageError(f"no proxy has run in {state.folder}; start `egressguard serve`, or give its --state-dir")
    host, port = _split(proxy or runtime.listen)
    if agent:
        state.check_role(agent)
    if agent or user:
        session = session or new_session(agent or "env")
    token = _token(state.keys_dir, session, agent, lifetime, user) if session else ""
    trust_dir = (trust_dir or default_trust_dir(state.folder)).absolute()
    write_trust_files(state.folder, trust_dir)
    variables = client_environment(ProxyAddress(host, port, session, token), trust_dir, os.environ)
    for name, value in {**variables, **runtime.placeholders}.items():
        print(f"export {name}={shlex.quote(value)}")
    # Only a warning: a shell with no exports would send its requests straight out.
    if not proxy and not is_running(runtime.pid):
        print("egressguard: the proxy is not running; requests fail until `egressguard serve` is", file=sys.stderr)


def _split(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(address if address.startswith("http://") else f"//{address}")
        if parts.hostname and parts.port and " " not in parts.hostname:
            return _LOOPBACK.get(parts.hostname, parts.hostname), parts.port
    raise UsageError(f"--proxy {address!r}: expected HOST:PORT, such as proxy:8080")


def _token(keys_dir: Path, session: str, role: str | None, lifetime: int, user: str | None) -> str:
    """Empty if the keys are not ours to read, which leaves the session a label."""
    with suppress(UsageError):
        if keys := Keys.find(keys_dir):
            return issue_token(keys.token, session, role, lifetime, user)
    if role or user:
        raise UsageError(f"{'--agent' if role else '--user'} needs a token, and the keys in {keys_dir} can't be read")
    return ""
