//! Builds the rustls [`ClientConfig`] of a TLS client from PEM certificates and keys.

use std::sync::Arc;

use tokio_rustls::rustls::client::WantsClientCert;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore, SignatureScheme,
    WantsVerifier,
};

/// A configuration that has a server verifier, and still needs its client authentication setting.
pub type ClientAuthBuilder = ConfigBuilder<ClientConfig, WantsClientCert>;

/// Verifies servers with the CA certificates in `ca_path`, or with the system's if it is `None`.
pub fn trust_authorities(ca_path: Option<&str>) -> Result<ClientAuthBuilder, String> {
    let certificates = match ca_path {
        Some(path) => read_certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        let source = ca_path.unwrap_or("the system's trust store");
        return Err(format!("found no valid CA certificate in {source}; specify the PEM file of the server's CA"));
    }
    Ok(create_builder()?.with_root_certificates(roots))
}

/// Accepts any server certificate. The connection is encrypted, but the server is not authenticated.
pub fn disable_verification() -> Result<ClientAuthBuilder, String> {
    let builder = create_builder()?;
    let schemes = builder.crypto_provider().signature_verification_algorithms.supported_schemes();
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(NoCertificateVerification(schemes))))
}

fn create_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, String> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is small and needs only a C compiler")]
    let provider = ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    builder.map_err(|error| error.to_string())
}

/// Completes the configuration with the client certificate `chain` and its private `key`.
pub fn add_client_certificate(
    builder: ClientAuthBuilder,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<ClientConfig, String> {
    let key = builder.crypto_provider().key_provider.load_private_key(key).map_err(|error| error.to_string())?;
    let certified_key = CertifiedKey::new(chain, key);
    // Other errors are ignored, and the server validates the certificate: rustls cannot parse the X.509 version 1
    // certificates that `openssl x509 -req` generates.
    match certified_key.keys_match() {
        Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err("the key is not the certificate's".into()),
        Err(Error::NoCertificatesPresented) => Err("the certificate is not PEM".into()),
        _ => Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified_key)))),
    }
}

pub fn read_certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    certificates.map_err(|error| format!("cannot read PEM certificates from {path}: {error}"))
}

pub fn read_private_key(path: &str) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_file(path).map_err(|error| format!("cannot read a PEM key from {path}: {error}"))
}

pub fn parse_certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|error| format!("is not PEM: {error}"))
}

/// Parses a PEM private key. The error omits the parser's message, which could contain part of the key.
pub fn parse_private_key(text: &str) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| "is not a PEM key; check that its line breaks are preserved".into())
}

/// Accepts every certificate. It also skips handshake signatures, because an unverified key authenticates nothing.
#[derive(Debug)]
struct NoCertificateVerification(Vec<SignatureScheme>);

type SignatureResult = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for NoCertificateVerification {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> SignatureResult {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> SignatureResult {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
