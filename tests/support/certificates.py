"""Creates X.509 certificates with the `openssl` command."""

import subprocess
from pathlib import Path

NEW_KEY_OPTIONS = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


class CertificateAuthority:
    """A self-signed authority. `certificate` and `key` are the paths of its files in `directory`."""

    def __init__(self, directory: Path, name: str) -> None:
        self._directory = directory
        # Python's ssl module rejects an authority without the key usage extension.
        self.certificate, self.key = self._create_certificate(name, "-addext", "keyUsage=critical,keyCertSign")

    def issue_certificate(self, name: str, subject_alt_name: str) -> tuple[str, str]:
        """Returns the paths of a new certificate and its key. An example of `subject_alt_name` is `IP:127.0.0.1`."""
        extensions = ["-addext", f"subjectAltName={subject_alt_name}", "-addext", "basicConstraints=CA:FALSE"]
        return self._create_certificate(name, "-CA", self.certificate, "-CAkey", self.key, *extensions)

    def _create_certificate(self, name: str, *options: str) -> tuple[str, str]:
        certificate = str(self._directory / f"{name}.crt")
        key = str(self._directory / f"{name}.key")
        command = ["openssl", "req", "-x509", *NEW_KEY_OPTIONS.split(), "-subj", f"/CN={name}"]
        subprocess.run([*command, "-out", certificate, "-keyout", key, *options], check=True, capture_output=True)
        return certificate, key
