"""`egressguard verify`."""

from typer import Exit

from egressguard.audit import verify as checking
from egressguard.cli.options import KeysDir, Logs, State, StateDir
from egressguard.core.log import printable
from egressguard.state.folder import Keys


def verify(logs: Logs = None, state_dir: StateDir = None, keys_dir: KeysDir = None) -> None:
    """Check the audit trail's hash chain, and name the first record that was changed, removed or reordered."""
    state = State(state_dir, keys_dir)
    keys = Keys.find(state.keys_dir)
    result = checking.verify(state.logs(logs), keys.audit if keys else None, state.folder)
    for note in result.notes:
        print(printable(f"note: {note}"))
    if result.problem:
        print(printable(f"FAILED: {result.problem}"))
        raise Exit(1)
    if result.unkeyed:
        print(f"note: {result.unkeyed} record(s) are a library's and have no key, so anyone could have written them")
    if not result.noted:
        print("note: the state folder does not say where this log ends, so records could be missing from its end")
    print(f"ok: {result.records} record(s) verified")
    for link in result.ends.values():
        print(f"chain {link.chain} ends at record {link.seq} with mac {link.mac}")
