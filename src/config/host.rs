//! [`HostEnvironment`] describes the platform that the process runs on.

use std::path::Path;
use std::sync::Arc;

use crate::client::greengrass::Nucleus;
use crate::storage::Disk;
use crate::storage::disk::RealDisk;

/// The settings that come from the command line and the platform instead of the config.
#[derive(Clone)]
pub struct HostEnvironment {
    pub platform: Platform,
    pub thing_name: String,
    /// The template for the state directory, used if the config does not set `stateDir`.
    pub state_dir: String,
    pub disk: Arc<dyn Disk>,
    /// The Greengrass nucleus, if the transport is IPC.
    pub nucleus: Option<Nucleus>,
    /// Whether the health endpoints are enabled if the config does not set `health.enabled`.
    pub enables_health: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Platform {
    Host,
    Kubernetes,
    Greengrass,
}

pub const NUCLEUS_SOCKET_VARIABLE: &str = "AWS_GG_NUCLEUS_DOMAIN_SOCKET_FILEPATH_FOR_COMPONENT";
pub const NUCLEUS_TOKEN_VARIABLE: &str = "SVCUID";

/// Returns the value of the environment variable `name`, or `None` if it is unset or empty.
pub fn read_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Platform {
    /// Identifies the platform by the environment variables and files that it provides.
    pub fn detect() -> Self {
        if read_env_var(NUCLEUS_SOCKET_VARIABLE).or(read_env_var(NUCLEUS_TOKEN_VARIABLE)).is_some() {
            Platform::Greengrass
        } else if read_env_var("KUBERNETES_SERVICE_HOST").is_some()
            || Path::new("/var/run/secrets/kubernetes.io/serviceaccount/token").exists()
        {
            Platform::Kubernetes
        } else {
            Platform::Host
        }
    }
}

impl HostEnvironment {
    /// Returns the defaults of `platform` with the MQTT transport. Without a `thing_name`, the environment supplies it.
    pub fn new(platform: Platform, thing_name: Option<String>) -> Self {
        let is_kubernetes = platform == Platform::Kubernetes;
        let mut thing_name = thing_name.filter(|name| !name.is_empty());
        if is_kubernetes {
            thing_name = thing_name.or(read_env_var("EDGECOMMONS_THING_NAME")).or(read_env_var("POD_NAME"));
        }
        HostEnvironment {
            platform,
            thing_name: thing_name.or(read_env_var("AWS_IOT_THING_NAME")).unwrap_or("NOT_GREENGRASS".into()),
            state_dir: if is_kubernetes { "/data/state" } else { "state/{ThingName}" }.into(),
            disk: Arc::new(RealDisk),
            nucleus: None,
            enables_health: is_kubernetes,
        }
    }
}

impl Default for HostEnvironment {
    fn default() -> Self {
        HostEnvironment::new(Platform::Host, None)
    }
}
