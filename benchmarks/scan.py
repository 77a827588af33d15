"""The scanner's CPU time beside json.loads, on model requests made of the standard library's source."""

import base64
import json
import os
import random
import string
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

from egressguard.content.secrets.known import Known, KnownValues
from egressguard.content.secrets.scanner import Scanner

MB = 1024 * 1024
_START_UP = """
import time
start = time.process_time()
from egressguard.content.secrets.scanner import Scanner
Scanner(b"key").scan(b"git status --short", "command")
print(time.process_time() - start)
"""


def sources(seed: int) -> Iterator[str]:
    root = Path(sysconfig.get_path("stdlib"))
    skipped = {"test", "site-packages", "idlelib", "encodings", "pydoc_data"}
    paths = sorted(path for path in root.rglob("*.py") if skipped.isdisjoint(path.relative_to(root).parts))
    random.Random(seed).shuffle(paths)
    return (path.read_text(errors="replace")[:40_000] for path in cycle(paths))


def model_request(size: int, seed: int = 0) -> bytes:
    """A coding agent's conversation: each turn reads a file."""
    rng, messages, total = random.Random(seed), [], 0
    for text in sources(seed):
        call = "toolu_01" + base64.b64encode(rng.randbytes(18), b"Aa").decode()[:22]
        turn = [
            {"role": "assistant", "content": [{"type": "tool_use", "id": call, "name": "Read", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": text}]},
        ]
        messages += turn
        if (total := total + len(json.dumps(turn))) >= size:
            break
    return json.dumps({"model": "a-model", "messages": messages}).encode()


def least_cpu(*jobs: Callable[[], object], rounds: int, repeat: int = 1) -> list[float]:
    """The jobs take turns, so that a busy machine slows them alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            start = time.process_time()
            for _ in range(repeat):
                job()
            best[index] = min(best[index], (time.process_time() - start) / repeat)
    return best


def compare(label: str, scanner: Scanner, body: bytes) -> None:
    scan = partial(scanner.scan_body, body, content_type="application/json", max_bytes=128 * MB)
    scanning, parsing = least_cpu(scan, partial(json.loads, body), rounds=max(3, 30 * MB // len(body)))
    print(f"{label:<44}{len(body) / MB / scanning:6.0f} MB/s {scanning / parsing:6.2f} x json.loads")


def passwords(count: int) -> dict[bytes, Known]:
    """Half are made of words, as people choose them. The others are generated, some with punctuation."""
    rng, values = random.Random(0), []
    words = sorted({word for word in next(sources(0)).split() if word.isalpha() and 4 <= len(word) <= 8})
    for _ in range(count // 4):
        values.append("".join(rng.sample(words, 3)).title())
        values.append("-".join(rng.sample(words, 2)) + str(rng.randrange(20, 100)))
        values.append("".join(rng.choices(string.ascii_letters + string.digits + "!#$%&*", k=rng.randint(8, 20))))
        values.append(rng.randbytes(rng.choice([16, 20, 32])).hex())
    return dict.fromkeys(map(str.encode, values), Known("credential_assignment"))


def compare_known(plain: Scanner, count: int) -> None:
    known, start = KnownValues(), time.process_time()
    known.add(passwords(count))
    knowing = plain.knowing(known)
    knowing.scan(b"compiles them")
    print(f"{f'learning {count} values':<44}{(time.process_time() - start) * 1e3:6.0f} ms")
    for seed in range(3):
        body = model_request(MB, seed)
        jobs = [partial(scanner.scan_body, body, content_type="application/json") for scanner in (plain, knowing)]
        without, with_values = least_cpu(*jobs, rounds=30)
        print(f"{f'1 MB, {count} known values, sample {seed}':<44}{with_values / without:6.2f} x as long as with none")


def longest_stall(scanner: Scanner, body: bytes) -> float:
    """The longest wait of a thread that wakes every millisecond while another scans."""
    worker, longest = threading.Thread(target=scanner.scan_body, args=(body,)), 0.0
    worker.start()
    while worker.is_alive():
        start = time.perf_counter()
        time.sleep(0.001)
        longest = max(longest, time.perf_counter() - start)
    return longest


def main() -> None:
    plain = Scanner(b"key")
    for seed in range(3):
        compare(f"1 MB request, sample {seed}", plain, model_request(MB, seed))
    for size in (4, 16, 64):
        compare(f"{size} MB request", plain, large := model_request(size * MB))
    body = model_request(MB)
    values = {"PASSWORD": b"correct horse 9", "TOKEN": os.urandom(20).hex().encode()}
    compare("1 MB, two protected values", Scanner(b"key", protected=values), body)
    compare("1 MB, a pattern of one's own", Scanner(b"key", {"acme": "acme_[a-z0-9]{32}"}), body)
    compare_known(plain, 200)
    image = base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(3 * MB // 4)).decode()
    compare("1 MB, all one base64 image", plain, json.dumps({"data": image}).encode())
    for name, value in {"accept": b"application/json", "authorization": b"Bearer " + image[20:63].encode()}.items():
        jobs = partial(plain.scan, value), partial(plain.scan_header, name, value)
        first, again = least_cpu(*jobs, rounds=5, repeat=2000)
        print(f"{'header ' + name:<44}{first * 1e6:6.1f} us, then {again * 1e6:.1f} us")
    print(f"{'longest stall of another thread, 64 MB':<44}{longest_stall(plain, large) * 1e3:6.1f} ms")
    starts = [float(subprocess.check_output([sys.executable, "-c", _START_UP])) for _ in range(3)]
    print(f"{'import and first scan in a new process':<44}{min(starts) * 1e3:6.0f} ms")


if __name__ == "__main__":
    main()
