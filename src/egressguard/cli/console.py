"""`egressguard console`."""

from contextlib import closing, suppress
from typing import Annotated

from typer import Option

from egressguard.cli.options import KeysDir, State, StateDir, StoreUrl
from egressguard.cli.policy.suggest import PolicyFile, policy_file
from egressguard.console.monitoring import Monitoring
from egressguard.core.errors import UsageError
from egressguard.proxy.settings import Settings
from egressguard.state.folder import Keys


def console(
    admin: Annotated[str, Option(metavar="PORT", help="Or HOST:PORT. Default: a free port on loopback.")] = "0",
    policy: PolicyFile = None,
    state_dir: StateDir = None,
    keys_dir: KeysDir = None,
    store: StoreUrl = None,
) -> None:
    """Serve the console's page for a state folder, with no proxy. It shows every run there, live or ended."""
    state = State(state_dir, keys_dir, store)
    if not Keys.find(state.keys_dir):
        raise UsageError(f"no proxy has left its keys in {state.keys_dir}; check --state-dir, or give --keys-dir")
    settings = Settings(
        state.folder,
        policy_file(state, policy),
        audit_log=str(state.log),
        keys_dir=state.keys_dir,
        store=state.store_url,
        admin=admin,
        workers=0,
    )
    with closing(Monitoring(settings)) as monitoring, suppress(KeyboardInterrupt):
        print(f"The console is at {monitoring.link}\nCtrl-C ends it.", flush=True)
        monitoring.run()
