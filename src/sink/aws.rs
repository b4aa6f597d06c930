//! Loads the AWS SDK config for the Kinesis sink and the CloudWatch metrics target.

use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::{Builder, Connector};

/// The SDK has no default timeout, and a cellular connection can stall without being closed.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(120);

/// Loads the SDK config. Credentials, and `region` or `endpoint_url` if it is `None`, come from the SDK's default
/// provider chains. Requires a Tokio runtime.
pub async fn load_config(region: Option<&str>, endpoint_url: Option<&str>) -> SdkConfig {
    // This equals the SDK's default client, except that TLS uses ring, whose build needs only a C compiler.
    let http_client = Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.tls_provider(Provider::Rustls(CryptoMode::Ring)).build()
    });
    let timeouts = TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT).build();
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http_client).timeout_config(timeouts);
    if let Some(region) = region {
        loader = loader.region(Region::new(region.to_owned()));
    }
    if let Some(url) = endpoint_url {
        loader = loader.endpoint_url(url);
    }
    loader.load().await
}
