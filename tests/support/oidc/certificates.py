"""A throwaway authority."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM
_AUTHORITY = x509.Name.from_rfc4514_string("CN=tests")
_SIGNS_CERTIFICATES = x509.KeyUsage(*[False] * 5, True, *[False] * 3)


def create(directory, **subjects):
    """Writes ca.crt, and for each subject NAME.pem, which holds its key too."""
    own, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)

    def certify(subject, key, *extensions):
        times = now - timedelta(days=1), now + timedelta(days=365)
        builder = x509.CertificateBuilder(
            _AUTHORITY, subject, key.public_key(), x509.random_serial_number(), *times
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(own.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(own, hashes.SHA256()).public_bytes(_PEM)

    for name, subject in subjects.items():
        key = ec.generate_private_key(ec.SECP256R1())
        host = x509.SubjectAlternativeName([x509.DNSName("localhost")])
        (directory / f"{name}.pem").write_bytes(
            certify(x509.Name.from_rfc4514_string(subject), key, host)
            + key.private_bytes(
                _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )
    is_authority = x509.BasicConstraints(ca=True, path_length=None)
    (directory / "ca.crt").write_bytes(certify(_AUTHORITY, own, is_authority, _SIGNS_CERTIFICATES))
