"""A rig's own certificate, since browsers offer WebXR over a network only with HTTPS."""

import contextlib
import hashlib
import ipaddress
import os
import tempfile
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from recorder.console.launch import ConsoleError, is_private

_LIFE, _RENEWAL = timedelta(days=365), timedelta(days=60)


def certificate_path(rig_file: Path) -> Path:
    """Away from the rig file, which is often shared, and from the runtime folder, which a reboot empties."""
    own = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "robot-recorder"
    rig = hashlib.sha256(os.fsencode(rig_file.resolve())).hexdigest()[:12]
    return Path(os.environ.get("STATE_DIRECTORY") or own) / f"headset-{rig}.pem"


def keep_certificate(file: Path, addresses: Iterable[str]) -> None:
    """Make the key and its certificate, unless the file holds ones that are private and will last."""
    now = datetime.now(timezone.utc)
    with contextlib.suppress(OSError, ValueError):
        if is_private(file) and _read(file).not_valid_after_utc > now + _RENEWAL:
            return
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=file.parent)  # which only its owner can read
        with open(descriptor, "wb") as out:
            out.write(_made(addresses, now))
            out.flush()
            os.fsync(descriptor)
        os.replace(draft, file)
    except OSError as error:
        raise ConsoleError(
            f"The headset's certificate cannot be kept in {file.parent}: {error.strerror}.",
            fix="Make that folder writable, or set XDG_STATE_HOME to one that is.",
        ) from error


def fingerprint(file: Path) -> str:
    return _read(file).fingerprint(hashes.SHA256()).hex()


def _read(file: Path) -> x509.Certificate:
    return x509.load_pem_x509_certificate(file.read_bytes())


def _made(addresses: Iterable[str], now: datetime) -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "robot-recorder")])
    hosts = [
        x509.DNSName("localhost"),
        *(x509.IPAddress(ipaddress.ip_address(a.strip("[]"))) for a in addresses),
    ]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # a headset's clock may be behind
        .not_valid_after(now + _LIFE)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        # It signs for no other site, even in a browser that is told to trust it.
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem) + secret
