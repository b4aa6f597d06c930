"""`SecureBroker`, a Mosquitto broker that requires TLS and a password."""

import subprocess
from typing import Any

from tests.support.certificates import CertificateAuthority
from tests.support.configs import JsonObject, make_broker_config
from tests.support.environment import TestEnvironment
from tests.support.network import find_free_port

BROKER_PASSWORD = "hunter2-of-the-broker"


class SecureBroker:
    """Becomes the local broker of `env`. The processor uses its TLS listener, and test clients a plaintext listener."""

    def __init__(self, env: TestEnvironment, subject_alt_name: str = "IP:127.0.0.1", mutual_tls: bool = False) -> None:
        self._protocol = env.protocol
        self._tls_port = find_free_port()
        self.authority = CertificateAuthority(env.directory, "ca")
        certificate, key = self.authority.issue_certificate("broker", subject_alt_name)
        password_file = env.directory / "passwords"
        subprocess.run(["mosquitto_passwd", "-b", "-c", password_file, "tp", BROKER_PASSWORD], check=True)
        broker = env.add_broker(
            "allow_anonymous true",
            f"listener {self._tls_port} 127.0.0.1",
            f"cafile {self.authority.certificate}",
            f"certfile {certificate}",
            f"keyfile {key}",
            f"require_certificate {str(mutual_tls).lower()}",
            f"password_file {password_file}",
            "allow_anonymous false",
        )
        broker.config_path.write_text("per_listener_settings true\n" + broker.config_path.read_text())
        env.use_broker(broker.start())

    def make_connection_config(self, client_id: str = "tp", tls: bool = False, **credentials: Any) -> JsonObject:
        """Returns the settings for the TLS listener. `credentials` override the valid ones."""
        valid = {"username": "tp", "password": BROKER_PASSWORD, "caPath": self.authority.certificate}
        config = make_broker_config(self._tls_port, client_id, protocol=self._protocol, credentials=valid | credentials)
        return config | ({"tls": True} if tls else {})

    def issue_client_certificate(self) -> dict[str, str]:
        """Returns the `credentials` keys for a new client certificate."""
        certificate, key = self.authority.issue_certificate("tp", "DNS:tp")
        return {"certPath": certificate, "keyPath": key}
