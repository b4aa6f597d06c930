//! The embedded MQTT broker of the demo.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rumqttd::{Broker, Config, ConnectionSettings, RouterConfig, ServerSettings};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

/// Starts an MQTT 3.1.1 broker on the loopback interface, and returns its port. If `port` is 0, any free port is used.
/// The broker runs until the process exits.
pub fn start_broker(port: u16) -> anyhow::Result<u16> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .and_then(|listener| listener.local_addr())
        .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    let connections = ConnectionSettings {
        connection_timeout_ms: 5000,
        max_payload_size: 16 << 20,
        max_inflight_count: 100,
        auth: None,
        external_auth: None,
        dynamic_filters: true,
    };
    let server =
        ServerSettings { name: "broker".into(), listen: address, tls: None, next_connection_delay_ms: 0, connections };
    let router = RouterConfig {
        max_connections: 100,
        max_outgoing_packet_count: 200,
        max_segment_size: 8 << 20,
        max_segment_count: 4,
        ..RouterConfig::default()
    };
    let mut broker = Broker::new(Config { router, v4: Some([("v4".into(), server)].into()), ..Config::default() });
    std::thread::spawn(move || broker.start().is_ok());

    let started_at = Instant::now();
    // The broker logs an error if a client disconnects before CONNECT, so this socket is leaked until the broker closes it.
    while TcpStream::connect(address).map(std::mem::forget).is_err() {
        ensure!(started_at.elapsed() < STARTUP_TIMEOUT, "the broker did not start on {address}");
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(address.port())
}
