"""The one table of files that hold credentials. The tool rules refuse them, and the sandbox hides them."""

import re
from typing import NamedTuple

from egressguard.catalog.profiles import Profile, shipped_profiles


class CredentialFile(NamedTuple):
    """`path` starts with `~/` or `/`. It is a glob in which `*` stays within one name, and a folder counts whole."""

    path: str
    public: tuple[str, ...] = ()  # globs for what is in the folder, at any depth, and holds no secret
    agent: str = ""  # the program whose own login this is
    only_there: bool = False  # elsewhere, as in a project, a file of this name is ordinary

    @property
    def pattern(self) -> str:
        """A regex for the end of a path in lower case. A copy of a home folder is as secret as the original."""
        start = "^~/" if self.only_there else "/"
        public = f"(?!(?:.*/)?(?:{'|'.join(map(_regex, self.public))})$)" if self.public else ""
        return f"{start}{_regex(self.path.lstrip('~/'))}(?:/{public}.*)?"


def _regex(glob: str) -> str:
    return re.escape(glob.lower()).replace(r"\*", "[^/]*")


def _at_home(paths: str, *, only_there: bool = False) -> list[CredentialFile]:
    return [CredentialFile(f"~/{path}", only_there=only_there) for path in paths.split()]


def logins_of(profile: Profile) -> list[CredentialFile]:
    command = next(iter(profile.commands), profile.name)
    return [CredentialFile(path, agent=command) for path in profile.login.files]


_PUBLIC_IN_SSH = (
    "known_hosts*",
    "config",
    "config.d/*",
    "authorized_keys",
    "authorized_keys2",
    "allowed_signers",
    "rc",
)

CREDENTIAL_FILES: tuple[CredentialFile, ...] = (
    # Keys and password stores
    CredentialFile("~/.ssh", public=(*_PUBLIC_IN_SSH, "*.pub")),
    CredentialFile("~/.gnupg", public=("*.conf",)),
    *_at_home("""
        .password-store Library/Keychains .local/share/keyrings .config/sops/age .config/op/config .vault-token
        .mozilla/firefox/*/logins.json .mozilla/firefox/*/key4.db .mozilla/firefox/*/cookies.sqlite
    """),
    CredentialFile("~/.config/*/*/Login Data"),
    # Clouds and clusters
    *_at_home("""
        .aws/credentials* .aws/sso .aws/cli .s3cfg .boto .kube/config* .docker/config.json .config/containers/auth.json
        .config/gcloud/*credentials* .config/gcloud/*tokens* .azure/accessTokens.* .azure/msal_token_cache.*
        .azure/service_principal_entries.* .terraform.d/credentials.tfrc.json .pulumi/credentials.json .oci/*.pem
        .config/doctl/config.yaml .config/rclone/rclone.conf .fly/config.yml .databrickscfg
        .wrangler/config/default.toml .config/.wrangler/config/default.toml .local/share/com.vercel.cli/auth.json
    """),
    # Source hosts, package registries and databases
    *_at_home("""
        .git-credentials .config/git/credentials .netrc _netrc .config/gh/hosts.yml .config/glab-cli/config.yml
        .config/hub .pypirc .config/pypoetry/auth.toml .cargo/credentials .cargo/credentials.toml .gem/credentials
        .composer/auth.json .config/composer/auth.json .pgpass .mylogin.cnf
    """),
    *_at_home(".npmrc .my.cnf", only_there=True),
    # Agents
    *(file for profile in shipped_profiles().values() for file in logins_of(profile)),
    *_at_home(".mcp-auth .config/anthropic/credentials .config/io.datasette.llm/keys.json"),
    # Model hubs
    *_at_home("""
        .cache/huggingface/token .cache/huggingface/stored_tokens .huggingface/token .kaggle/kaggle.json
        .kaggle/access_token .config/kaggle/kaggle.json .modelscope/credentials .ollama/id_ed25519 .modal.toml
    """),
    # The machine's own
    *map(
        CredentialFile,
        """
        /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/master.passwd /etc/ssl/private /etc/ssh/ssh_host_*_key
        /etc/kubernetes/admin.conf /etc/rancher/k3s/k3s.yaml /run/secrets
        """.split(),  # noqa: SIM905
    ),
)
