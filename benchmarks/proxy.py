"""CPU per request of egressguard, with scanning and audit on, beside Squid.

python -m benchmarks.proxy [--rounds N]
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import rig, turn
from tests.support.origin import OriginCa

Work = Callable[[rig.Running, int], None]


def kept_alive(count: int, path: str) -> tuple[int, Work]:
    def work(proxy: rig.Running, port: int) -> None:
        with closing(proxy.connect(port)) as connection:
            for _ in range(count):
                rig.fetch(connection, path)

    return count, work


def new_connections(count: int) -> tuple[int, Work]:
    def work(proxy: rig.Running, port: int) -> None:
        for _ in range(count):
            with closing(proxy.connect(port)) as connection:
                rig.fetch(connection, "/small")

    return count, work


def model_turns(count: int) -> tuple[int, Work]:
    bodies = turn.requests()

    def work(proxy: rig.Running, port: int) -> None:
        with closing(proxy.connect(port)) as connection:
            for _ in range(count):
                rig.fetch(connection, turn.PATH, next(bodies), turn.HEADERS)

    return count, work


WORKLOADS = {
    "model turn": model_turns(30),
    "1 KB GET, kept alive": kept_alive(1500, "/small"),
    "new TLS connection": new_connections(150),
    "200 MB download": kept_alive(1, "/large"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--work", default="", help="Only the workloads with this in their name.")
    parser.add_argument("--mitmdump", action="store_true", help="Also measure mitmdump with no addon.")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ca = OriginCa(folder)
        model = stack.enter_context(turn.model(ca))
        files = stack.enter_context(rig.nginx(folder, ca, {"small": 1024, "large": 200_000_000}))
        starters = [
            rig.squid,
            rig.egressguard,
            rig.egressguard_enforcing,
            *([rig.mitmdump] if options.mitmdump else []),
        ]
        proxies = [stack.enter_context(start(folder, ca)) for start in starters]
        print(f"Proxy CPU for one request, as the median of {options.rounds} alternating rounds after a warm-up")
        for name, (count, work) in WORKLOADS.items():
            costs: dict[str, list[float]] = {proxy.name: [] for proxy in proxies}
            for number in range(options.rounds + 1 if options.work in name else 0):
                for proxy in proxies if number % 2 else reversed(proxies):
                    before = proxy.cpu_seconds()
                    work(proxy, model if name == "model turn" else files)
                    costs[proxy.name].append((proxy.cpu_seconds() - before) * 1000 / count)
            medians = {proxy: statistics.median(each[1:]) for proxy, each in costs.items() if each}
            for proxy, cost in medians.items():
                print(f"{name:<22}{proxy:<26}{cost:>9.2f} ms{cost / medians['squid']:>7.2f} of Squid's")


if __name__ == "__main__":
    main()
