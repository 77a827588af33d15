"""The CA that signs the certificates which clients see, and its rotation."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from egressguard.core.errors import UsageError
from egressguard.core.files import write_whole
from egressguard.state.roots import trusted_roots

STAGES = ("current", "next", "previous")
_LIFETIME = timedelta(days=5 * 365)


@dataclass(frozen=True, slots=True)
class Authority:
    cert: x509.Certificate
    key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
    chain: Sequence[x509.Certificate]  # what a client needs between a leaf and its root
    watch: Sequence[Path]  # the files whose change means that it should be loaded again


def ensure_authority(
    state_dir: Path, keys_dir: Path, ca_cert: Path | None = None, ca_key: Path | None = None
) -> Authority:
    """Load the user's CA or ours, which is made on first use, and write what clients are to trust."""
    if bool(ca_cert) != bool(ca_key):
        raise UsageError("--ca-cert and --ca-key go together")
    if ca_cert and ca_key:
        trusted = read_certificates(ca_cert)
        authority = _load(ca_cert, ca_key, [ca_cert, ca_key])
    else:
        current = stage_file(keys_dir, "current")
        if not os.path.exists(current):
            write_whole(current, _generate(), 0o600, replace_existing=False)
        trusted = list(staged_certificates(keys_dir).values())
        authority = _load(current, current, [stage_file(keys_dir, stage) for stage in STAGES])
    ours = b"".join(certificate.public_bytes(Encoding.PEM) for certificate in trusted)
    for name, content in (("ca.pem", ours), ("bundle.pem", trusted_roots() + ours)):
        if not (state_dir / name).is_file() or (state_dir / name).read_bytes() != content:
            write_whole(state_dir / name, content, 0o644)
    return authority


def stage_file(keys_dir: Path, stage: str) -> Path:
    return keys_dir / f"ca-{stage}.pem"


def staged_certificates(keys_dir: Path) -> dict[str, x509.Certificate]:
    files = {stage: stage_file(keys_dir, stage) for stage in STAGES}
    return {stage: read_certificates(path)[0] for stage, path in files.items() if os.path.exists(path)}


def prepare_next(keys_dir: Path) -> None:
    if stage_file(keys_dir, "next").exists():
        raise UsageError("a new CA is prepared already; the next step is `egressguard ca activate`")
    write_whole(stage_file(keys_dir, "next"), _generate(), 0o600, replace_existing=False)


def activate_next(keys_dir: Path) -> None:
    staged = staged_certificates(keys_dir)
    if "next" not in staged:
        raise UsageError("no new CA is prepared; run `egressguard ca prepare` first")
    if staged.get("previous", staged["current"]) != staged["current"]:
        raise UsageError("the CA before this one is still trusted; run `egressguard ca retire` first")
    write_whole(stage_file(keys_dir, "previous"), staged["current"].public_bytes(Encoding.PEM), 0o600)
    os.replace(stage_file(keys_dir, "next"), stage_file(keys_dir, "current"))


def retire_previous(keys_dir: Path) -> None:
    try:
        stage_file(keys_dir, "previous").unlink()
    except FileNotFoundError:
        raise UsageError("there is no old CA to retire") from None
    except OSError as error:
        raise UsageError(f"the old CA in {keys_dir} can't be removed: {error.strerror}") from None


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(_read(path))
    except ValueError:
        raise UsageError(f"{path} holds no PEM certificate") from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path} can't be read: {error.strerror}") from None


def _load(cert_file: Path, key_file: Path, watch: Sequence[Path]) -> Authority:
    certificates = read_certificates(cert_file)
    try:
        key = serialization.load_pem_private_key(_read(key_file), None)
    except TypeError:
        raise UsageError(f"the CA key {key_file} has a passphrase; give a copy without one") from None
    except (ValueError, UnsupportedAlgorithm):
        raise UsageError(f"{key_file} holds no PEM private key") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) or (
        isinstance(key, rsa.RSAPrivateKey) and key.key_size < 2048
    ):
        raise UsageError(f"the CA key {key_file} must be ECDSA, or RSA of 2048 bits or more")
    cert = next((item for item in certificates if item.public_key() == key.public_key()), None)
    if cert is None:
        raise UsageError(f"the key {key_file} does not belong to the certificate {cert_file}")
    if flaw := _flaw(cert):
        raise UsageError(f"clients would reject the CA {cert_file}: {flaw}")
    return Authority(cert, key, [item for item in certificates if item.issuer != item.subject], watch)


def _flaw(cert: x509.Certificate) -> str | None:
    """What Python 3.13's strict checks demand of a CA."""
    if not cert.not_valid_before_utc <= datetime.now(UTC) <= cert.not_valid_after_utc:
        return f"it is valid only from {cert.not_valid_before_utc:%F} to {cert.not_valid_after_utc:%F}"
    needed = "critical basicConstraints with CA:TRUE"
    with suppress(x509.ExtensionNotFound):
        constraints = cert.extensions.get_extension_for_class(x509.BasicConstraints)
        if constraints.critical and constraints.value.ca:
            needed = "keyUsage with keyCertSign"
            if cert.extensions.get_extension_for_class(x509.KeyUsage).value.key_cert_sign:
                needed = "a subjectKeyIdentifier"
                cert.extensions.get_extension_for_class(x509.SubjectKeyIdentifier)
                return None
    return f"it lacks {needed}"


def _generate() -> bytes:
    """Key and certificate in one file, so that neither is ever replaced without the other."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    # Some clients try only the first root of a name, so each CA has its own.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"egressguard CA {os.urandom(4).hex()}")])
    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement", "encipher_only")
    usage = x509.KeyUsage(
        digital_signature=True, key_cert_sign=True, crl_sign=True, decipher_only=False, **dict.fromkeys(unused, False)
    )
    cert = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=3))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    return cert.public_bytes(Encoding.PEM) + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
