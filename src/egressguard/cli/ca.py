"""`egressguard ca`."""

from collections.abc import Callable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from typer import Typer

from egressguard.cli.options import KeysDir, State, StateDir
from egressguard.core.errors import UsageError
from egressguard.state import ca as authority

ca = Typer(help="Show and rotate the certificate authority.", add_completion=False, rich_markup_mode=None)


@ca.command()
def show(state_dir: StateDir = None, keys_dir: KeysDir = None) -> None:
    """List the certificates that clients are told to trust. Makes the CA if there is none."""
    state = State(state_dir, keys_dir)
    if not _uses_the_user_s_ca(state):
        authority.ensure_authority(state.folder, state.keys_dir)
    stages = {certificate: stage for stage, certificate in authority.staged_certificates(state.keys_dir).items()}
    for certificate in _published(state):
        print(f"{stages.get(certificate, 'supplied'):9}{certificate.subject.rfc4514_string()}")
        print(f"{'':9}expires {certificate.not_valid_after_utc:%F}")
        print(f"{'':9}SHA-256 {certificate.fingerprint(hashes.SHA256()).hex()}")
    print(f"Clients trust {state.folder / 'ca.pem'}, or with the system's roots {state.folder / 'bundle.pem'}")


@ca.command()
def prepare(state_dir: StateDir = None, keys_dir: KeysDir = None) -> None:
    """Make the next CA and add it to ca.pem and bundle.pem. The current one goes on signing."""
    _rotate(State(state_dir, keys_dir), authority.prepare_next)
    print("Both CAs are in ca.pem and bundle.pem. Once every client has them, run `egressguard ca activate`.")


@ca.command()
def activate(state_dir: StateDir = None, keys_dir: KeysDir = None) -> None:
    """Sign with the prepared CA. The old one stays trusted."""
    _rotate(State(state_dir, keys_dir), authority.activate_next)
    print("The new CA signs. Once every proxy has taken it up, run `egressguard ca retire`.")


@ca.command()
def retire(state_dir: StateDir = None, keys_dir: KeysDir = None) -> None:
    """Take the old CA out of ca.pem and bundle.pem."""
    _rotate(State(state_dir, keys_dir), authority.retire_previous)
    print("The old CA is out of ca.pem and bundle.pem.")


def _rotate(state: State, step: Callable[[Path], None]) -> None:
    if _uses_the_user_s_ca(state):
        raise UsageError("this proxy uses a CA from --ca-cert; rotate it by replacing those files")
    if not authority.stage_file(state.keys_dir, "current").exists():
        authority.ensure_authority(state.folder, state.keys_dir)
    step(state.keys_dir)
    authority.ensure_authority(state.folder, state.keys_dir)


def _published(state: State) -> list[x509.Certificate]:
    path = state.folder / "ca.pem"
    return authority.read_certificates(path) if path.exists() else []


def _uses_the_user_s_ca(state: State) -> bool:
    return any("CN=egressguard CA " not in item.subject.rfc4514_string() for item in _published(state))
