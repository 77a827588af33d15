"""`egressguard learn`."""

from egressguard.analysis.learn import draft_policy
from egressguard.audit.read.records import read_records
from egressguard.cli.options import Logs, State, StateDir
from egressguard.cli.output import OutputFile, write_new


def learn(logs: Logs = None, output: OutputFile = None, state_dir: StateDir = None) -> None:
    """Draft the narrowest policy that allows recorded traffic. What had a finding is commented out."""
    write_new(draft_policy(read_records(State(state_dir).logs(logs))), output)
