"""A push over git's smart HTTP protocol: its refs, the objects in its pack, and how to refuse it."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from egressguard.content.decoding.codings import inflate
from egressguard.content.decoding.layers import MAX_LAYERS, Budget
from egressguard.content.errors import TooLarge, Unreadable

PUSH_TYPE = "application/x-git-receive-pack-request"
ADVERTISEMENT_TYPE = b"application/x-git-receive-pack-advertisement"
MAX_REFS = 10_000

_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")
_COMMAND = re.compile(rb"([0-9a-fA-F]{40}|[0-9a-fA-F]{64}) (?:[0-9a-fA-F]{40}|[0-9a-fA-F]{64}) (.+)", re.S)
_ENTRY_BEFORE = re.compile(rb"(?:100644|100755|120000|40000) ([^\0]+)\0\Z")
_TYPES = {1: "commit", 2: "tree", 3: "blob", 4: "tag"}
_OFFSET_DELTA, _REF_DELTA = 6, 7
_BROKEN_PACK = "the pack in the git push is broken or cut short"


@dataclass(frozen=True, slots=True)
class Push:
    refs: tuple[str, ...]
    capabilities: frozenset[str]
    pack_start: int


@dataclass(slots=True)
class PackObject:
    start: int
    end: int
    type: str  # "delta" until it is joined to its base
    data: bytes
    id: bytes = b""


def _packets(body: bytes, position: int) -> tuple[list[bytes], int]:
    """The pkt-lines up to a flush, and the position after it."""
    lines: list[bytes] = []
    while _LENGTH.match(body, position):
        length = int(body[position : position + 4], 16)
        if length == 0:
            return lines, position + 4
        if length < 4 or position + length > len(body):
            break
        if len(lines) == MAX_REFS:
            raise TooLarge(f"the git push has more than {MAX_REFS} refs")
        lines.append(body[position + 4 : position + length])
        position += length
    raise Unreadable("the git push does not start with a well-formed list of refs")


def read_push(body: bytes) -> Push:
    lines, position = _packets(body, 0)
    capabilities = frozenset(word for line in lines for word in line.partition(b"\0")[2].decode("latin-1").split())
    commands = [line.partition(b"\0")[0].removesuffix(b"\n") for line in lines]
    if b"push-cert" in commands:
        # A server joins a certificate's packets before it splits them into commands.
        certificate = b"".join(line.partition(b"\0")[0] for line in lines[commands.index(b"push-cert") + 1 :])
        commands += certificate.split(b"\n")
    elif not all(_COMMAND.fullmatch(command) or command.startswith(b"shallow ") for command in commands):
        raise Unreadable("the git push has a command that is not an update of a ref")
    refs = [found[2].decode(errors="replace") for command in commands if (found := _COMMAND.fullmatch(command))]
    if "push-options" in capabilities and _LENGTH.match(body, position):
        _, position = _packets(body, position)
    return Push(tuple(dict.fromkeys(refs)), capabilities, position)


def with_no_thin(advertisement: bytes) -> bytes:
    """A server's list of refs, with the capability that makes git put each delta's base in its pack."""
    position = 0
    while _LENGTH.match(advertisement, position):
        end = position + max(4, int(advertisement[position : position + 4], 16))
        line = advertisement[position + 4 : end]
        if b"\0" in line:  # the capabilities follow the first ref
            line = line.removesuffix(b"\n") + b" no-thin\n"
            return advertisement[:position] + _packet(line) + advertisement[end:]
        position = end
    return advertisement


def refusal_report(push: Push, reason: str) -> bytes:
    """An answer that makes git print the reason beside each ref."""
    reason = " ".join(reason.split())[:900]
    lines = [_packet(f"ng {ref[:4096]} {reason}\n".encode()) for ref in push.refs]
    report = b"".join([_packet(b"unpack ok\n"), *lines, b"0000"])
    if push.capabilities.isdisjoint({"side-band", "side-band-64k"}):
        return report
    return b"".join(_packet(b"\1" + report[index : index + 990]) for index in range(0, len(report), 990)) + b"0000"


def _packet(payload: bytes) -> bytes:
    return b"%04x%s" % (len(payload) + 4, payload)


def pack_objects(body: bytes, push: Push, budget: Budget) -> list[PackObject]:
    """Every object, whole. A delta alone can't be checked: it may insert only a value, and copy the name before it."""
    if push.pack_start == len(body):
        return []  # a push that only deletes
    algorithm = "sha256" if "object-format=sha256" in push.capabilities else "sha1"
    objects: list[PackObject] = []
    waiting: dict[int | bytes, list[PackObject]] = {}  # deltas, by the position or the id of their base
    try:
        for item, base in _entries(body, push.pack_start, hashlib.new(algorithm).digest_size, budget):
            objects.append(item)
            if base is not None:
                waiting.setdefault(base, []).append(item)
        whole = [item for item in objects if item.type != "delta"]
        while whole:
            item = whole.pop()
            item.id = hashlib.new(algorithm, b"%s %d\0%s" % (item.type.encode(), len(item.data), item.data)).digest()
            for delta in (*waiting.pop(item.start, ()), *waiting.pop(item.id, ())):
                delta.type, delta.data = item.type, _applied(item.data, delta.data, budget)
                whole.append(delta)
    except IndexError:
        raise Unreadable(_BROKEN_PACK) from None
    if waiting:
        raise Unreadable("the git push has changes to files that are not in it; use `git push --no-thin`")
    return objects


def _entries(body: bytes, start: int, id_bytes: int, budget: Budget) -> Iterator[tuple[PackObject, int | bytes | None]]:
    # dulwich's reader inflates as much as an object claims to hold, so the few header bytes are read here.
    if not body.startswith(b"PACK", start):
        raise Unreadable(_BROKEN_PACK)
    count, position = int.from_bytes(body[start + 8 : start + 12]), start + 12
    if count > MAX_LAYERS:
        raise TooLarge(f"the git push has more than {MAX_LAYERS} objects")
    for _ in range(count):
        first = position
        number = body[position] >> 4 & 7  # of its type
        _, position = _varint(body, position)
        base: int | bytes | None = None
        if number == _REF_DELTA:
            base, position = body[position : position + id_bytes], position + id_bytes
        elif number == _OFFSET_DELTA:
            _, end = _varint(body, position)
            distance = -1
            for byte in body[position:end]:
                distance = (distance + 1) << 7 | byte & 0x7F
            base, position = first - distance, end
        data, position, complete = inflate("zlib", body, position, budget.unpacked)
        if not complete or (base is None and number not in _TYPES):
            raise Unreadable(_BROKEN_PACK)
        budget.unpack(len(data))
        yield PackObject(first, position, _TYPES.get(number, "delta"), data), base


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (data[position + index] & 0x7F) << 7 * index
        if data[position + index] < 0x80:
            return value, position + index + 1
    raise Unreadable(_BROKEN_PACK)


def _applied(base: bytes, delta: bytes, budget: Budget) -> bytes:
    from dulwich.errors import ApplyDeltaError
    from dulwich.pack import apply_delta

    _, after_base_size = _varint(delta, 0)
    size, _ = _varint(delta, after_base_size)
    if size > budget.unpacked:
        raise TooLarge("the git push unpacks to more than the limit on a body's size")
    budget.unpack(size)
    try:
        return b"".join(apply_delta(base, delta))
    except ApplyDeltaError:
        raise Unreadable(_BROKEN_PACK) from None


def describe(item: PackObject, objects: list[PackObject]) -> str:
    """The file's path as far as the pack's trees tell it."""
    if item.type != "blob":
        return f"{item.type} {item.id.hex()[:12]}"
    names: list[bytes] = []
    child = item.id
    while child and len(names) < 64 and (parent := _parent(child, objects)):
        child, name = parent
        names.insert(0, name)
    return f"file {b'/'.join(names).decode(errors='replace')}" if names else f"blob {item.id.hex()[:12]}"


def _parent(child: bytes, objects: list[PackObject]) -> tuple[bytes, bytes] | None:
    for tree in objects:
        if tree.type != "tree":
            continue
        position = tree.data.find(child)
        if position > 0 and (entry := _ENTRY_BEFORE.search(tree.data, max(0, position - 300), position)):
            return tree.id, entry[1]
    return None
