"""`egressguard token` and `egressguard revoke`."""

import sys
import time
from contextlib import closing
from typing import Annotated

from typer import Argument, Option

from egressguard.audit.display import printable
from egressguard.cli.options import KeysDir, State, StateDir, StoreUrl, operator, seconds
from egressguard.core.errors import UsageError
from egressguard.sessions.tokens import issue_token
from egressguard.state.folder import Keys
from egressguard.state.store import REVOCATION_CACHE_SECONDS


def token(
    session: Annotated[str, Option(help="The session's name.")],
    agent: Annotated[str | None, Option(metavar="ROLE", help="A role under `agents:` in the policy.")] = None,
    ttl: Annotated[str, Option(metavar="TIME", help="How long it is valid, such as 15m or 7d.")] = "12h",
    state_dir: StateDir = None,
    keys_dir: KeysDir = None,
) -> None:
    """Print a signed token, to use as the password in the proxy URL: http://SESSION:TOKEN@HOST:PORT."""
    lifetime = seconds(ttl, "--ttl")
    state = State(state_dir, keys_dir)
    if state.runtime and not keys_dir and not Keys.find(state.keys_dir):  # a new key's token would be refused
        raise UsageError(f"the proxy's keys are not in {state.runtime.keys_dir}; give --keys-dir")
    state.warn_if_unused()
    if agent:
        try:
            state.check_role(agent)
        except UsageError as error:  # only a warning, since the token may be for a policy that is still to come
            print(f"egressguard: the proxy will refuse this token: {error}", file=sys.stderr)
    print(issue_token(Keys.load(state.keys_dir).token, session, agent, lifetime))


def revoke(
    session: Annotated[str, Argument(help="The session's name.")],
    state_dir: StateDir = None,
    keys_dir: KeysDir = None,
    store: StoreUrl = None,
) -> None:
    """Stop a session's tokens for good, open connections included."""
    state = State(state_dir, keys_dir, store)
    with closing(state.open_store()) as shared:
        shared.revoke(session)  # first, because a log that is full must not keep a session alive
    time.sleep(REVOCATION_CACHE_SECONDS)  # so that it holds for every worker once this command has returned
    print(f"revoked {printable(session)}")
    with closing(state.open_audit_log()) as audit:
        audit.event("session_revoked", session=session, by=operator())
