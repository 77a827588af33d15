"""CPU time and peak memory of `egressguard log` and `report` over a million records, beside a bare json.loads loop.

python -m benchmarks.log [log|report]
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from egressguard.audit.writer import AuditLog
from tests.support.records import write_decision

RECORDS, DISTINCT, ROUNDS = 1_000_000, 10_000, 3
BARE_LOOP = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
FILTERS = ["--session s7", "--action block --json", "--since 2999-01-01", "--action allow --json", "--action allow"]
COMMANDS = [*(f"log {options}" for options in FILTERS), "report --by user", "report --by model"]
TURN = {"model": "claude-sonnet-4-5", "input_tokens": 900, "output_tokens": 80, "cost": 0.0039}


def make_log(path: Path, records: int) -> None:
    """Requests of 50 sessions, a tenth of them refused, each other one with its `completed` record. Half are turns."""
    log = AuditLog(path, bytes(32))
    for number in range(DISTINCT):
        host, refused = f"host{number % 200}.example", number % 10 == 0
        fields = {"host": host, "session": f"s{number % 50}", "client": "10.0.0.7", "policy": "0" * 16}
        fields["user"] = f"u{number % 20}"
        decision = write_decision(log, f"https://{host}/items/{number}", *["egress_not_allowed"] * refused, **fields)
        if not refused:
            outcome = {"status": 200, "bytes_sent": 0, "bytes_received": number, "duration_ms": 1.5, "error": None}
            log.completed(decision.id, **outcome, **(TURN if number % 2 else {}))
    block = b"".join(path.read_bytes().splitlines(keepends=True)[:DISTINCT])
    with path.open("wb") as file:
        file.writelines(block for _ in range(records // DISTINCT))


def cost(*arguments: str | Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large"), Path(folder, "small")
        make_log(large, RECORDS)
        make_log(small, RECORDS // 10)
        print(f"{RECORDS:,} records, {large.stat().st_size / 1e6:.0f} MB; median of {ROUNDS} alternating rounds")
        for options in (item for item in COMMANDS if item.startswith("".join(sys.argv[1:]))):
            command = ["-m", "egressguard", *options.split()]
            rounds = [(cost(*command, large), cost("-c", BARE_LOOP, large)) for _ in range(ROUNDS)]
            ours, bare = (statistics.median(pair[side][0] for pair in rounds) for side in (0, 1))
            peaks = f"{rounds[0][0][1]:.0f} MB, and {cost(*command, small)[1]:.0f} MB for a tenth of the log"
            print(f"{options:<28}{ours:5.1f} s to {bare:4.1f} s = {ours / bare:.2f}; peak {peaks}", flush=True)


if __name__ == "__main__":
    main()
