//! The `probe` subcommand: a health check for container images that have no shell or curl.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use anyhow::{Context, ensure};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct ProbeCommand {
    /// The value of health.port in the config
    #[arg(long, default_value_t = 8081)]
    port: u16,

    /// The path of the endpoint to request
    #[arg(long, default_value = "/readyz")]
    path: hyper::http::uri::PathAndQuery,
}

impl ProbeCommand {
    pub fn execute(self) -> anyhow::Result<()> {
        let status_line = self.request_status_line().with_context(|| format!("no response on port {}", self.port))?;
        ensure!(status_line.split(' ').nth(1) == Some("200"), "{} returned {}", self.path, status_line.trim_end());
        Ok(())
    }

    fn request_status_line(&self) -> io::Result<String> {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        socket.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
        socket.write_all(format!("GET {} HTTP/1.0\r\n\r\n", self.path).as_bytes())?;
        let mut status_line = String::new();
        BufReader::new(socket).read_line(&mut status_line)?;
        Ok(status_line)
    }
}
