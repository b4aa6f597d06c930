//! [`AccessPolicy`] checks the `Host`, `Origin` and `Authorization` headers of console requests.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};
use ring::digest::{Digest, SHA256, digest};
use ring::rand::{SystemRandom, generate};
use subtle::ConstantTimeEq;

use super::error::{ApiError, ApiResult};

pub struct AccessPolicy {
    /// Tokens are compared by digest, so that the comparison time does not reveal the token's length.
    token_digest: Digest,
    allowed_hosts: Vec<String>,
}

/// Returns 128 random bits as hexadecimal digits.
pub fn generate_token() -> String {
    let bytes = generate(&SystemRandom::new()).expect("the system has a source of randomness").expose();
    format!("{:032x}", u128::from_le_bytes(bytes))
}

/// Returns a URL with `token` in its fragment, which browsers do not include in requests.
pub fn format_login_url(mut address: SocketAddr, token: &str) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}/#token={token}")
}

impl AccessPolicy {
    pub fn new(token: &str, mut allowed_hosts: Vec<String>) -> Self {
        allowed_hosts.push("localhost".into());
        AccessPolicy { token_digest: digest(&SHA256, token.as_bytes()), allowed_hosts }
    }

    /// Rejects an unknown `Host`, which prevents DNS rebinding, and an `Origin` that differs from the `Host`, which
    /// prevents cross-origin requests.
    pub fn check_origin(&self, headers: &HeaderMap) -> ApiResult<()> {
        let get_header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host_header = get_header(HOST).unwrap_or_default();
        if !host_header.parse::<Authority>().is_ok_and(|authority| self.is_allowed_host(authority.host())) {
            let message = "the Host header is not allowed; use an IP address, or add the host name to console.hosts";
            return Err(ApiError::new(StatusCode::FORBIDDEN, message));
        }
        let is_same_origin = |origin: &str| origin.split_once("://").is_some_and(|(_, host)| host == host_header);
        if !get_header(ORIGIN).is_none_or(is_same_origin) {
            return Err(ApiError::new(StatusCode::FORBIDDEN, "cross-origin requests are not allowed"));
        }
        Ok(())
    }

    pub fn check_token(&self, headers: &HeaderMap) -> ApiResult<()> {
        let token = match headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token,
            _ => "",
        };
        if digest(&SHA256, token.as_bytes()).as_ref().ct_eq(self.token_digest.as_ref()).into() {
            Ok(())
        } else {
            let message = "the Authorization header must contain the console's token as a bearer token";
            Err(ApiError::new(StatusCode::UNAUTHORIZED, message))
        }
    }

    fn is_allowed_host(&self, host: &str) -> bool {
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host))
    }
}
