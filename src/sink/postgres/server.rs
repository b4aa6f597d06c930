//! [`ServerOptions`], which parses a PostgreSQL URL and opens connections for the sink and its retention task.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::client::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The idle time before the first TCP keepalive probe. An unresponsive connection is closed after about twice this.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);

pub struct ServerOptions {
    config: Config,
    tls_files: TlsFiles,
}

/// The paths of the PEM files in `sslrootcert`, `sslcert` and `sslkey`.
#[derive(Default, PartialEq)]
struct TlsFiles {
    ca_file: Option<String>,
    certificate_file: Option<String>,
    key_file: Option<String>,
}

impl TlsFiles {
    fn build_connector(&self) -> Result<MakeRustlsConnect, String> {
        let builder = tls::trust_authorities(self.ca_file.as_deref())?;
        Ok(MakeRustlsConnect::new(match self.certificate_file.as_ref().zip(self.key_file.as_ref()) {
            Some((certificate_file, key_file)) => tls::add_client_certificate(
                builder,
                tls::read_certificates(certificate_file)?,
                tls::read_private_key(key_file)?,
            )?,
            None => builder.with_no_client_auth(),
        }))
    }
}

impl ServerOptions {
    /// Parses a libpq connection `url`. Errors never include the URL, because it may contain a password.
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let is_url = url.starts_with("postgres://") || url.starts_with("postgresql://");
        ensure!(is_url, "must be a URL, as in postgres://user:password@host:5432/database");
        let (address, query) = url.trim_end().split_once('?').unwrap_or((url.trim_end(), ""));
        let mut tls_files = TlsFiles::default();
        let mut options = Vec::new();
        let decode_path = |path| Some(percent_encoding::percent_decode_str(path).decode_utf8_lossy().into());
        // tokio-postgres supports only some of libpq's TLS options, so the others are extracted or translated.
        for option in query.split('&') {
            match option.split_once('=') {
                Some(("sslrootcert", "system")) => options.push("sslmode=require"),
                Some(("sslrootcert", path)) => tls_files.ca_file = decode_path(path),
                Some(("sslcert", path)) => tls_files.certificate_file = decode_path(path),
                Some(("sslkey", path)) => tls_files.key_file = decode_path(path),
                Some(("sslmode", "verify-ca" | "verify-full")) => options.push("sslmode=require"),
                _ => options.push(option),
            }
        }
        let mut config: Config = format!("{address}?{}", options.join("&")).parse().map_err(|_| {
            anyhow!("has an invalid port, an unknown option, or a password whose @ / ? or % is not percent-encoded")
        })?;
        ensure!(!config.get_hosts().is_empty(), "has no host");
        ensure!(
            tls_files.certificate_file.is_some() == tls_files.key_file.is_some(),
            "sslcert and sslkey must be set together"
        );
        if !options.iter().any(|option| option.starts_with("sslmode=")) {
            let default_mode = if tls_files != TlsFiles::default() {
                SslMode::Require
            } else if config.get_hosts().iter().all(is_local_host) {
                SslMode::Disable
            } else {
                SslMode::Prefer
            };
            config.ssl_mode(default_mode);
        }
        if config.get_application_name().is_none() {
            config.application_name(env!("CARGO_PKG_NAME"));
        }
        config
            .keepalives_idle(KEEPALIVE_IDLE)
            .keepalives_interval(KEEPALIVE_IDLE / 3)
            .tcp_user_timeout(KEEPALIVE_IDLE * 2);
        Ok(ServerOptions { config, tls_files })
    }

    /// Connects to the server. The connection is a task on the current runtime, which must run while the client is used.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let connecting = async {
            if self.config.get_ssl_mode() == SslMode::Disable {
                let (client, connection) = self.config.connect(NoTls).await?;
                tokio::spawn(connection);
                return anyhow::Ok(client);
            }
            let tls = self.tls_files.build_connector().map_err(anyhow::Error::msg)?;
            let (client, connection) = self.config.connect(tls).await.map_err(|error| match anyhow!(error) {
                error if format!("{error:#}").contains("peer certificate") => {
                    error.context("the server is not verified; set ?sslrootcert= in the URL to its CA file")
                }
                error => error,
            })?;
            tokio::spawn(connection);
            Ok(client)
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.context("the connection attempt timed out")?
    }
}

fn is_local_host(host: &Host) -> bool {
    let Host::Tcp(name) = host else { return true };
    name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_ssl_mode_from_host_and_options() {
        for (url, mode) in [
            ("postgres://me@localhost/plant", SslMode::Disable),
            ("postgres://me@[::1]:5433/plant\n", SslMode::Disable),
            ("postgres:///plant?host=/run/postgresql", SslMode::Disable),
            ("postgresql://me@db.invalid/plant", SslMode::Prefer),
            ("postgres://me@db.invalid/plant?sslmode=disable", SslMode::Disable),
            ("postgres://me@localhost/plant?sslmode=verify-full", SslMode::Require),
            ("postgres://me@localhost/plant?sslrootcert=ca.pem", SslMode::Require),
        ] {
            assert_eq!(ServerOptions::parse(url).unwrap().config.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn parse_errors_omit_the_password() {
        for url in ["me:hunter2@db.invalid", "postgres://me@db.invalid/plant?hunter2=1", "postgres://me:hunter2@/"] {
            assert!(!format!("{:#}", ServerOptions::parse(url).err().expect(url)).contains("hunter2"));
        }
    }
}
