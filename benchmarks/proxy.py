"""CPU per request of egressguard, with every check on and tool calls judged, beside Squid.

python -m benchmarks.proxy [--rounds N] [--work NAME]
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import rig, turn
from tests.support.origin import OriginCa


class Round(NamedTuple):
    cpu_seconds: float  # of the proxy, for one request
    first_byte_seconds: float = 0  # from the start of a turn's request to the start of its reply's body


Work = Callable[[rig.Running, int], Round]


def kept_alive(count: int, path: str, proxy: rig.Running, port: int) -> Round:
    before = proxy.cpu_seconds()
    with closing(proxy.connect(port)) as connection:
        for _ in range(count):
            rig.fetch(connection, path)
    return Round((proxy.cpu_seconds() - before) / count)


def new_connections(count: int, path: str, headers: dict[str, str], proxy: rig.Running, port: int) -> Round:
    before = proxy.cpu_seconds()
    for _ in range(count):
        with closing(proxy.connect(port)) as connection:
            rig.fetch(connection, path, headers=headers)
    return Round((proxy.cpu_seconds() - before) / count)


def turns(count: int, size: int, proxy: rig.Running, port: int, *, is_under_way: bool) -> Round:
    """A session of its own. Unless it `is_under_way`, its first turn counts too, in which all of the history is new."""
    session = turn.Session(size)
    with closing(proxy.connect(port, session.name)) as connection:
        if is_under_way:
            session.take_turn(connection)
        before = proxy.cpu_seconds()
        waits = [session.take_turn(connection) for _ in range(count)]
    return Round((proxy.cpu_seconds() - before) / count, statistics.median(waits))


TURNS: dict[str, Work] = {
    "model turn": partial(turns, 25, 200_000, is_under_way=False),  # it grows to 310 KB
    "next after 1 MB of history": partial(turns, 15, 1_000_000, is_under_way=True),
}
FILES: dict[str, Work] = {
    "1 KB GET, kept alive": partial(kept_alive, 1500, "/small"),
    "new client connection": partial(new_connections, 150, "/small", {}),
    "new with Connection: close": partial(new_connections, 150, "/small", {"Connection": "close"}),
    "new connection, both sides": partial(new_connections, 150, "/closing", {"Connection": "close"}),
    "200 MB download": partial(kept_alive, 1, "/large"),
}


def measure(work: Work, proxies: list[rig.Running], port: int, rounds: int) -> dict[str, Round]:
    results = defaultdict(list)
    for proxy in proxies:
        work(proxy, port)
    for number in range(rounds):
        for proxy in proxies[:: (-1) ** number]:
            results[proxy.name].append(work(proxy, port))
    return {name: Round(*map(statistics.median, zip(*each, strict=True))) for name, each in results.items()}


def report(work: str, medians: dict[str, Round]) -> None:
    direct = medians.pop("direct", None)
    for proxy, (cpu, first_byte) in medians.items():
        line = f"{work:<28}{proxy:<12}{cpu * 1000:>9.2f} ms{cpu / medians['squid'].cpu_seconds:>7.2f} of Squid's"
        if direct:
            line += f"{(first_byte - direct.first_byte_seconds) * 1000:>8.2f} ms added before the first byte"
        print(line, flush=True)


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
        files = stack.enter_context(rig.nginx(folder, ca, {"small": 1024, "closing": 1024, "large": 200_000_000}))
        starters = [rig.squid, partial(rig.egressguard, policy=rig.JUDGING_POLICY)]
        if options.mitmdump:
            starters.append(rig.mitmdump)
        proxies = [stack.enter_context(start(folder, ca)) for start in starters]
        print(f"Proxy CPU for one request, as the median of {options.rounds} alternating rounds after a warm-up")
        for workloads, routes, port in ((TURNS, [*proxies, rig.direct(ca)], model), (FILES, proxies, files)):
            for name, work in workloads.items():
                if options.work in name:
                    report(name, measure(work, routes, port, options.rounds))


if __name__ == "__main__":
    main()
