//! [`ConnectionUrl`] parses the URLs of Redis and ZeroMQ connections.

use hyper::Uri;
use percent_encoding::percent_decode_str;

use crate::config_types::{Diagnostics, Secret};

/// The parts of `scheme://username:password@host:port`, with the credentials percent-decoded.
pub struct ConnectionUrl {
    pub scheme: String,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub host: String,
    pub port: Option<u16>,
}

impl ConnectionUrl {
    /// Parses `text` as a URL with one of `schemes`. The error message omits `text`, which may contain a password.
    pub fn parse_or_report(text: &str, schemes: &[&str], diagnostics: &Diagnostics) -> Option<Self> {
        match ConnectionUrl::parse(text.trim()) {
            Some(url) if schemes.contains(&url.scheme.as_str()) => Some(url),
            _ => diagnostics.reject(format!("write it as {}://host:port", schemes[0])),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let uri: Uri = text.parse().ok()?;
        let authority = uri.authority()?.as_str();
        let host = uri.host()?;
        let (user_info, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (username, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        Some(ConnectionUrl {
            scheme: uri.scheme_str()?.into(),
            username: decode_credential(username),
            password: decode_credential(password).map(Secret::from),
            host: host.trim_matches(['[', ']']).into(),
            // `port_u16` returns `None` for both a missing and an invalid port, so `address` distinguishes them.
            port: if address == host { None } else { Some(uri.port_u16()?) },
        })
    }
}

fn decode_credential(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned())
}
