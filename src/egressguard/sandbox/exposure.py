"""Which of the host's files a sandbox's command could change. `run` tells its proxy, which reloads the policy."""

import json
import os
from pathlib import Path
from typing import NamedTuple, Self

from egressguard.policy.stack import Stack
from egressguard.sandbox.files.mounts import Access, Mounts, real


class Exposure(NamedTuple):
    is_writable: dict[str, bool]  # by the path of each mount. The deepest around a file counts.
    mounted: list[str]  # the policy's files that have a read-only mount of their own

    @classmethod
    def of(cls, mounts: Mounts, mounted: list[Path]) -> Self:
        is_writable = {str(layer.path): layer.access in (Access.WRITE, Access.COPY) for layer in mounts.layers}
        return cls(is_writable, list(map(str, mounted)))

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(*json.loads(file.read_bytes()))

    def save(self, file: Path) -> None:
        file.write_text(json.dumps(self))

    def guard(self, stack: Stack) -> None:
        stack.guard(self._covers, map(Path, self.mounted))

    def _covers(self, path: Path) -> bool:
        """Whether the command could change what the host finds at that path."""
        links = [real(step.parent) for step in (path, *path.parents) if step.is_symlink()]
        return any(map(self._can_write, (real(path), real(path).parent, *links)))

    def _can_write(self, place: Path) -> bool:
        mount = next(step for step in map(str, (place, *place.parents)) if step in self.is_writable)
        return self.is_writable[mount] and os.access(place, os.W_OK)
