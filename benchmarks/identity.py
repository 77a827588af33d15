"""The proxy's CPU time for a request with an issuer's token, beside one with its own.

python -m benchmarks.identity
"""

import statistics
import tempfile
from pathlib import Path

import psutil

from tests.support.issuer import Issuer
from tests.support.origin import Origin, OriginCa
from tests.support.proxy import Proxy

ROUNDS = 9
CASES = {"HTTPS, one tunnel": (1000, True), "HTTPS, a tunnel each": (100, False)}


def cost(proxy: Proxy, sign_in: str, url: str, requests: int, keeps_alive: bool) -> float:
    """Microseconds for one request."""

    def used() -> int:
        threads = psutil.Process(proxy.process.pid).threads()
        return sum(int(Path(f"/proc/{thread.id}/schedstat").read_text().split()[0]) for thread in threads)

    with proxy.client(sign_in, headers={} if keeps_alive else {"Connection": "close"}) as client:
        client.get(url).raise_for_status()
        before = used()
        for _ in range(requests):
            client.get(url).raise_for_status()
        return (used() - before) / requests / 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Issuer() as issuer:
        ca = OriginCa(Path(folder))
        with (
            Origin(ca) as origin,
            Origin() as plain,
            Proxy(Path(folder), ca, {"identity": {"issuers": [issuer.entry()]}}) as proxy,
        ):
            token = proxy.cli("token", "--session", "acme/shop/4711", "--user", "octocat").stdout.strip()
            sides = f"job:{issuer.token()}", f"job:{token}"
            cases = {name: (origin.url("/"), *case) for name, case in CASES.items()}
            cases["plain HTTP, the token in each"] = (plain.url("/"), 1000, True)
            print(f"median of {ROUNDS} alternating rounds")
            for name, case in cases.items():
                rounds = [[cost(proxy, side, *case) for side in sides] for _ in range(ROUNDS)]
                theirs, ours = (statistics.median(pair[side] for pair in rounds) for side in (0, 1))
                print(f"{name:<32}{theirs:6.0f} µs to {ours:4.0f} µs = {theirs / ours:.2f}", flush=True)


if __name__ == "__main__":
    main()
