"""The GitHub repositories that an agent may write to, and which of them a request writes to."""

import re
from collections.abc import Iterable

from egressguard.core.decision import Finding, finding
from egressguard.destinations import Url
from egressguard.policy.patterns.urls import readings

WRITE_TOOL = "github.write"  # in a record's `calls`, a repository that a request's body names
NO_REPOSITORY = ""
PATTERN = re.compile(r"\*|[A-Za-z0-9_-]+/(?:\*|[A-Za-z0-9_.-]+)")
# The entry of `credentials` that lends the user's login. Git LFS and Copilot have tokens of their own.
LOGIN_ENTRY = (
    "{placeholder_env: GH_TOKEN, from_login: github.com, "
    'to: [github.com, "*.github.com", "*.githubcopilot.com"], allow_other: true}'
)

_READS = ("GET", "HEAD", "OPTIONS", "CONNECT")
_NAME = r"([\w-]+/[\w.-]+)"
_AT_THE_TOP = re.compile(rf"/{_NAME}/.*", re.ASCII)
_BELOW_REPOS = re.compile(rf"/repos/{_NAME}(?:/.*)?", re.ASCII)
_REPOSITORY_IN_PATH = {
    "github.com": _AT_THE_TOP,
    "lfs.github.com": _AT_THE_TOP,
    "api.github.com": _BELOW_REPOS,
    "uploads.github.com": _BELOW_REPOS,
}
# Whether GraphQL or a batch of Git LFS writes is in its body. The others store nothing.
_LFS_BATCH = re.compile(r"(?:github\.com/[^/]+/[^/]+/info/lfs|lfs\.github\.com/[^/]+/[^/]+)/objects/batch")
_NO_WRITE = re.compile(
    r"api\.github\.com/(?:graphql|markdown|markdown/raw)|gist\.github\.com(?:/[^/]+){1,2}/git-upload-pack"
    r"|github\.com/login/(?:device/code|oauth/access_token)|github\.com/[^/]+/[^/]+/git-upload-pack"
    rf"|(?:lfs\.)?github\.com/[^/]+/[^/]+/(?:info/lfs/)?locks/verify|{_LFS_BATCH.pattern}"
)


class Accounts:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = set(map(plain_name, patterns))
        self.covers_all = "*" in self._patterns

    def covers(self, repository: str) -> bool:
        """It may also be a pattern."""
        name = plain_name(repository)
        return self.covers_all or name in self._patterns or f"{name.partition('/')[0]}/*" in self._patterns

    def judge(self, repository: str, where: str) -> list[Finding]:
        if self.covers(repository):
            return []
        message = f"the request writes to {repository} on GitHub, which is neither a trusted remote nor under accounts"
        if repository == NO_REPOSITORY:
            message = "the request writes to GitHub, and not to a repository that is known to be yours"
        return [finding("foreign_account", message, where)]


def plain_name(repository: str) -> str:
    """GitHub ignores case, and a wiki belongs to its repository."""
    return repository.lower().removesuffix(".git").removesuffix(".wiki")


def repositories_written(method: str, url: Url) -> list[str]:
    """By the URL alone, in each way that its path can be read."""
    if method.upper() in _READS or not f".{url.host}".endswith(".github.com"):
        return []
    written = [reading for reading in readings(url) if not _NO_WRITE.fullmatch(url.host + reading.path)]
    return list(dict.fromkeys(map(_repository_at, written)))


def lfs_repositories(url: Url) -> list[str]:
    """Those that a batch of Git LFS at this URL would be for."""
    if not url.host.endswith("github.com"):
        return []
    batches = [reading for reading in readings(url) if _LFS_BATCH.fullmatch(url.host + reading.path)]
    return list(dict.fromkeys(map(_repository_at, batches)))


def _repository_at(url: Url) -> str:
    pattern = _REPOSITORY_IN_PATH.get(url.host)
    found = pattern.fullmatch(url.path) if pattern else None
    return found[1].removesuffix(".git").removesuffix(".wiki") if found else NO_REPOSITORY
