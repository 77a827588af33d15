"""`egressguard token` and `egressguard revoke`."""

import sys
import time
from contextlib import closing
from typing import Annotated

from typer import Argument, Option

from egressguard.audit.read.cursor import Log
from egressguard.audit.read.search import last_of_session
from egressguard.cli.options import KeysDir, State, StateDir, StoreUrl, operator, seconds
from egressguard.core.errors import UsageError
from egressguard.core.log import printable
from egressguard.sessions.identity import as_address
from egressguard.sessions.tokens import issue_reviewer_token, issue_token, recall_links, reviewer_key
from egressguard.state.folder import Keys
from egressguard.state.store import REVOCATION_CACHE_SECONDS


def token(
    session: Annotated[str | None, Option(help="The name of an agent's session.")] = None,
    user: Annotated[
        list[str] | None, Option(metavar="NAME", help="Whose session it is, or each user that the reviewer sees.")
    ] = None,
    agent: Annotated[
        list[str] | None, Option(metavar="ROLE", help="The session's role, or each role that the reviewer sees.")
    ] = None,
    reviewer: Annotated[str | None, Option(metavar="NAME", help="Print this person's link to the console.")] = None,
    read_only: Annotated[bool, Option("--read-only", help="The reviewer can look, and change nothing.")] = False,
    ttl: Annotated[str, Option(metavar="TIME", help="How long it is valid, such as 15m or 7d.")] = "12h",
    state_dir: StateDir = None,
    keys_dir: KeysDir = None,
) -> None:
    """Print a session's token, for the proxy URL http://SESSION:TOKEN@HOST:PORT, or a reviewer's link."""
    lifetime = seconds(ttl, "--ttl")
    if (session is None) == (reviewer is None):
        raise UsageError("give either --session NAME, for an agent, or --reviewer NAME, for a person")
    users, roles = user or [], agent or []
    if reviewer is None and (read_only or len(users) > 1 or len(roles) > 1):
        raise UsageError("--read-only goes with --reviewer, and so does more than one --user or --agent")
    state = State(state_dir, keys_dir)
    if state.runtime and not keys_dir and not Keys.find(state.keys_dir):  # a new key's token would be refused
        raise UsageError(f"the proxy's keys are not in {state.runtime.keys_dir}; give --keys-dir")
    state.warn_if_unused()
    keys = Keys.load(state.keys_dir)
    if session is None:
        key, name = reviewer_key(keys), reviewer or ""
        _print_link(state, issue_reviewer_token(key, name, lifetime, read_only=read_only, users=users, roles=roles))
        return
    role = next(iter(roles), None)
    if role:
        try:
            state.check_role(role)
        except UsageError as error:  # only a warning, since the token may be for a policy that is still to come
            print(f"egressguard: the proxy will refuse this token: {error}", file=sys.stderr)
    print(issue_token(keys.token, session, role, lifetime, next(iter(users), None)))


def _print_link(state: State, signed: str) -> None:
    if state.runtime and state.runtime.console:
        print(f"{state.runtime.console}#token={signed}")
    else:
        print("egressguard: no console's address is known here; paste this token into its page", file=sys.stderr)
        print(signed)


def revoke(
    session: Annotated[str, Argument(help="A session's name, or the address of a client with no token.")],
    undo: Annotated[bool, Option("--undo", help="Let an address back in.")] = False,
    reviewer: Annotated[
        bool, Option("--reviewer", envvar=[], help="The name is a reviewer's: end their links to the console.")
    ] = False,
    state_dir: StateDir = None,
    keys_dir: KeysDir = None,
    store: StoreUrl = None,
) -> None:
    """Refuse a session's name for good, or every client with no token at an address, open connections included."""
    state, address = State(state_dir, keys_dir, store), as_address(session)
    if reviewer:
        _recall(state, session, undo)
        return
    if undo:
        _undo_revocation(state, address)
        return
    name = address or session
    with closing(state.open_store()) as shared:
        shared.revoke(name)  # first, because a log that is full must not keep a session alive
    time.sleep(REVOCATION_CACHE_SECONDS)  # so that it holds for every worker once this command has returned
    print(f"revoked {printable(name)}")
    if address:
        print(f"Every request from there that has no token is refused, until `egressguard revoke --undo {address}`.")
    else:
        print("Its tokens are dead. If the name is only a label, the agent can go on as another: revoke its address.")
    last = last_of_session(Log(state.log), name)
    with closing(state.open_audit_log()) as audit:
        audit.event("session_revoked", session=name, user=last.get("user"), by=operator())
    if state.log.is_file() and not last:
        print("This proxy's log has never seen that name, so check its spelling.")


def _recall(state: State, name: str, undo: bool) -> None:
    if undo:
        raise UsageError("a link stays recalled; `egressguard token --reviewer NAME` makes a new one")
    with closing(state.open_store()) as shared:
        recall_links(shared, name)
    print(f"recalled every link that was made for exactly the name {name.strip()!r}")
    with closing(state.open_audit_log()) as audit:
        audit.event("links_recalled", reviewer=name.strip(), by=operator())


def _undo_revocation(state: State, address: str | None) -> None:
    if address is None:
        raise UsageError("--undo takes an address; a session's name stays revoked, so use a new one")
    with closing(state.open_store()) as shared, closing(state.open_audit_log()) as audit:
        if not shared.is_revoked(address):
            raise UsageError(f"{address} is not revoked")
        audit.event("revocation_undone", session=address, by=operator())
        shared.unrevoke(address)
    print(f"{address} is let back in")
