import ssl
import subprocess

import pytest

from egressguard.core.errors import UsageError
from egressguard.state import roots
from egressguard.state.ca import ensure_authority, read_certificates
from tests.support.commands import egressguard

GOOD = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign", "subjectKeyIdentifier=hash"]


def make_ca(folder, extensions=GOOD, name="own"):
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = [
        "openssl",
        "req",
        "-x509",
        "-config",
        "/dev/null",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
    ]
    command += ["-nodes", "-subj", "/CN=Own", "-out", cert, "-keyout", key]
    subprocess.run(
        [*command, *(part for item in extensions for part in ("-addext", item))], check=True, capture_output=True
    )
    return cert, key


def test_rotation_trusts_both_roots_during_the_overlap(tmp_path):
    def step(name):
        assert egressguard("ca", name, "--state-dir", tmp_path).code == 0
        published = (tmp_path / "ca.pem").read_bytes()
        assert b"PRIVATE" not in published
        assert (tmp_path / "bundle.pem").read_bytes().endswith(published)
        return ensure_authority(tmp_path, tmp_path / "keys").cert, set(read_certificates(tmp_path / "ca.pem"))

    old, _ = step("show")
    assert egressguard("ca", "activate", "--state-dir", tmp_path).code == 2
    signer, both = step("prepare")
    [new] = both - {old}
    assert (signer, step("activate"), step("retire")) == (old, (new, both), (new, {new}))


def test_the_user_s_ca_is_published_and_not_rotated_away(tmp_path):
    cert, key = make_ca(tmp_path)
    ensure_authority(tmp_path, tmp_path / "keys", cert, key)
    assert "supplied" in egressguard("ca", "show", "--state-dir", tmp_path).out
    assert egressguard("ca", "prepare", "--state-dir", tmp_path).code == 2
    assert read_certificates(tmp_path / "ca.pem") == read_certificates(cert)


@pytest.mark.parametrize(
    ("extensions", "cause"),
    [(["basicConstraints=CA:TRUE", *GOOD[1:]], "critical basicConstraints"), (GOOD[::2], "keyCertSign")],
)
def test_an_unsuitable_ca_is_reported(tmp_path, extensions, cause):
    with pytest.raises(UsageError, match=cause):
        ensure_authority(tmp_path, tmp_path / "keys", *make_ca(tmp_path, extensions))


def test_another_ca_s_key_is_reported(tmp_path):
    with pytest.raises(UsageError, match="does not belong"):
        ensure_authority(tmp_path, tmp_path / "keys", make_ca(tmp_path)[0], make_ca(tmp_path, name="other")[1])


def test_the_distributions_roots_come_before_those_that_python_brings(tmp_path, monkeypatch):
    pythons, distributions = tmp_path / "cert.pem", tmp_path / "ca-bundle.crt"
    for path in (pythons, distributions):
        path.write_text("roots")
    paths = ssl.get_default_verify_paths()._replace(cafile=str(pythons), openssl_cafile=str(pythons))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr(roots, "SYSTEM_BUNDLES", (str(tmp_path / "missing"), str(distributions)))
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    assert roots.system_roots() == distributions
    distributions.unlink()
    assert roots.system_roots() == pythons
