"""The manual's pages, and the examples in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for glob in ("*.md", "docs/**/*.md", "policies/*.md", "certs/*.md")
    for path in ROOT.glob(glob)
)


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file(self):
        """A YAML example that starts with a file's name in a comment is that file."""
        named = re.match(r"# ([\w-]+\.yaml)", self.text)
        return named[1] if named and self.language == "yaml" else None


def blocks(page, *languages):
    found = [
        Block(*item) for item in re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)
    ]
    return [block for block in found if not languages or block.language in languages]


def pages_with(*languages):
    return [page for page in PAGES if blocks(page, *languages)]
