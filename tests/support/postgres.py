"""`PostgresCluster`, a temporary PostgreSQL server on loopback, and `PostgresDatabase`, which queries it with libpq."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psycopg

from tests.support.certificates import NEW_KEY_OPTIONS
from tests.support.network import find_free_port

BIN_DIRECTORY = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: int(path.parent.name))
# The server does not run as root.
SERVER_USER = "nobody" if os.geteuid() == 0 else None
PASSWORD = "p@ss"


class PostgresCluster:
    """Accepts plaintext and TLS connections. Its certificate is for `localhost`, and `ca.pem` holds the issuer.

    The user `gateway` authenticates with a client certificate only.
    """

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp())
        if SERVER_USER:
            shutil.chown(self.directory, SERVER_USER)
        self.port = find_free_port()
        (self.directory / "password").write_text(PASSWORD)
        options = "-U plant --pwfile password -A scram-sha-256 -E UTF8 --locale C --no-sync"
        self._run_command(f"{BIN_DIRECTORY}/initdb data {options}")
        request = f"openssl req -x509 {NEW_KEY_OPTIONS}"
        for name in "ca", "other-ca":
            self._run_command(f"{request} -subj /CN={name} -keyout {name}.key -out {name}.pem")
        leaf = "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false -CA ca.pem -CAkey ca.key"
        self._run_command(f"{request} -subj /CN=localhost {leaf} -keyout data/server.key -out data/server.crt")
        settings = f"port={self.port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\nssl=on\ntimezone=UTC\n"
        (self.directory / "data/postgresql.auto.conf").write_text(f"{settings}ssl_ca_file='../ca.pem'\n")
        hba_file = self.directory / "data/pg_hba.conf"
        hba_file.write_text("hostssl all gateway 127.0.0.1/32 cert\n" + hba_file.read_text())
        self.start()

    def issue_client_certificate(self, user: str, authority: str, x509_version: int) -> str:
        """Returns the URL options for a new certificate. PostgreSQL's manual creates one with `x509_version` 1."""
        name = uuid.uuid4().hex
        extension = "-addext basicConstraints=CA:false" if x509_version == 3 else ""
        request = f"openssl req -new {NEW_KEY_OPTIONS} -subj /CN={user} {extension}"
        self._run_command(f"{request} -keyout {name}.key -out {name}.csr")
        signer = f"-CA {authority}.pem -CAkey {authority}.key -copy_extensions copy"
        self._run_command(f"openssl x509 -req -in {name}.csr {signer} -out {name}.pem")
        return f"sslcert={self.directory}/{name}.pem&sslkey={quote(str(self.directory), safe='')}/{name}.key"

    def _run_command(self, command: str) -> None:
        subprocess.run(command.split(), cwd=self.directory, user=SERVER_USER, check=True, capture_output=True)

    def start(self) -> None:
        self._run_command(f"{BIN_DIRECTORY}/pg_ctl start -D data -l log")

    def stop_immediately(self) -> None:
        """Stops the server without a checkpoint, so that the next start performs crash recovery."""
        self._run_command(f"{BIN_DIRECTORY}/pg_ctl stop -D data -m immediate")

    def close(self) -> None:
        self.stop_immediately()
        shutil.rmtree(self.directory)

    def create_database(self) -> PostgresDatabase:
        name = f"d{uuid.uuid4().hex}"
        PostgresDatabase(self.port, "postgres").execute(f"CREATE DATABASE {name}")
        return PostgresDatabase(self.port, name)


class PostgresDatabase:
    def __init__(self, port: int, name: str) -> None:
        self.name = name
        self.url = f"postgres://plant:{quote(PASSWORD)}@127.0.0.1:{port}/{name}"

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        """Returns the rows of `statement`, or an empty list if a table or column in it does not exist yet."""
        with psycopg.connect(self.url, autocommit=True, sslmode="disable") as connection:
            try:
                cursor = connection.execute(statement.encode())
            except psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn:
                return []
            return cursor.fetchall() if cursor.description else []

    def query_column(self, statement: str) -> list[Any]:
        """Returns the first column of the result."""
        return [row[0] for row in self.execute(statement)]

    def get_column_types(self, table: str) -> dict[str, str]:
        column_type = "data_type || CASE is_nullable WHEN 'NO' THEN ' not null' ELSE '' END"
        where = f"table_name = $n${table}$n$"
        return dict(self.execute(f"SELECT column_name, {column_type} FROM information_schema.columns WHERE {where}"))
