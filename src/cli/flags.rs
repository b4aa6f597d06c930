//! [`DaemonArgs`] are the daemon's flags, which are compatible with the EdgeCommons processor. They select the platform
//! and the sources of the [`ConfigProvider`].

use std::path::{Path, PathBuf};

use super::CliError;
use super::serve::PreparedDaemon;
use crate::client::greengrass::Nucleus;
use crate::config::host::{NUCLEUS_SOCKET_VARIABLE, NUCLEUS_TOKEN_VARIABLE, read_env_var};
use crate::config::provider::{ConfigComponentClient, ConfigProvider, ConfigSource};
use crate::config::{ConfigFile, HostEnvironment, MessagingConfig, Platform};
use crate::config_types::{format_missing_feature, format_unknown_name};
use crate::topology::load_from_provider;

const CONFIG_SOURCE_KEYWORDS: [&str; 6] = ["FILE", "ENV", "CONFIGMAP", "GG_CONFIG", "SHADOW", "CONFIG_COMPONENT"];

#[derive(clap::Args)]
pub struct DaemonArgs {
    /// The platform, which determines the defaults of the other flags
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    platform: PlatformArg,

    /// MQTT [FILE with the broker settings], or IPC in Greengrass
    #[arg(long, num_args = 1..=2, value_names = ["TRANSPORT", "FILE"])]
    transport: Vec<String>,

    /// FILE [PATH], ENV [VARIABLE], CONFIGMAP [DIR] [KEY], GG_CONFIG [COMPONENT] [KEY], SHADOW [NAME] or
    /// CONFIG_COMPONENT [default on a host: FILE config.json]
    #[arg(short, long, num_args = 1..=3, value_names = ["SOURCE", "ARGUMENT"])]
    config: Vec<String>,

    /// The gateway's name in topics and identities [default: $AWS_IOT_THING_NAME, else NOT_GREENGRASS]
    #[arg(short, long)]
    thing: Option<String>,

    /// Serve the health endpoints, unless the config disables them
    #[arg(long)]
    health: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "UPPER")]
enum PlatformArg {
    Host,
    Kubernetes,
    Greengrass,
    #[value(name = "auto")]
    Auto,
}

impl DaemonArgs {
    pub fn run_daemon(self) -> Result<(), CliError> {
        let build_provider =
            async || self.build_provider().await.map_err(|reason| CliError::Usage(format!("error: {reason}")));
        PreparedDaemon::new(build_provider)?.serve(|_, _| ())?;
        Ok(())
    }

    async fn build_provider(self) -> Result<ConfigProvider, String> {
        let platform = match self.platform {
            PlatformArg::Host => Platform::Host,
            PlatformArg::Kubernetes => Platform::Kubernetes,
            PlatformArg::Greengrass => Platform::Greengrass,
            PlatformArg::Auto => Platform::detect(),
        };
        let (default_transport, default_source) = match platform {
            Platform::Greengrass => ("IPC", "GG_CONFIG"),
            Platform::Kubernetes => ("MQTT", "CONFIGMAP"),
            Platform::Host => ("MQTT", "FILE"),
        };
        let mut host = HostEnvironment::new(platform, self.thing);
        host.enables_health |= self.health;
        let messaging = match split_keyword("--transport", &self.transport, default_transport, &["MQTT", "IPC"])? {
            ("MQTT", path) => path.first().map(PathBuf::from),
            (_, [_, ..]) => return Err("--transport IPC takes no file".into()),
            _ if platform != Platform::Greengrass => return Err("--transport IPC needs --platform GREENGRASS".into()),
            _ => {
                host.nucleus = Some(read_nucleus_environment("IPC")?);
                None
            }
        };
        let (source, arguments) = split_keyword("--config", &self.config, default_source, &CONFIG_SOURCE_KEYWORDS)?;
        let config = build_config_source(source, arguments, messaging.as_deref(), &host).await?;
        Ok(ConfigProvider::new(config, messaging.map(ConfigSource::File), host))
    }
}

/// Splits the `values` of `flag` into one of `keywords`, matched case-insensitively, and its arguments. If there are no
/// `values`, the keyword is `default`.
fn split_keyword<'a>(
    flag: &str,
    values: &'a [String],
    default: &str,
    keywords: &[&'static str],
) -> Result<(&'static str, &'a [String]), String> {
    let (name, arguments) = match values {
        [name, arguments @ ..] => (name.as_str(), arguments),
        [] => (default, values),
    };
    match keywords.iter().find(|keyword| keyword.eq_ignore_ascii_case(name)) {
        Some(keyword) => Ok((keyword, arguments)),
        None if name.contains(['.', '/']) => {
            Err(format!("a keyword comes before the path: {flag} {} {name}", keywords[0]))
        }
        None => Err(format!("{flag}: {}", format_unknown_name("keyword", name, keywords))),
    }
}

async fn build_config_source(
    keyword: &str,
    arguments: &[String],
    messaging: Option<&Path>,
    host: &HostEnvironment,
) -> Result<ConfigSource, String> {
    let get_argument = |index: usize, default: &str| arguments.get(index).map_or(default, String::as_str).to_owned();
    Ok(match (keyword, arguments.len()) {
        ("FILE", ..=1) => ConfigSource::File(get_argument(0, "config.json").into()),
        ("ENV", ..=1) => {
            let name = get_argument(0, "CONFIG");
            let text = read_env_var(&name).ok_or_else(|| format!("--config ENV: the variable {name} is not set"))?;
            ConfigSource::Fixed(ConfigFile { name: format!("${name}"), text })
        }
        ("CONFIGMAP", _) => match get_argument(1, "config.json") {
            key if key.starts_with('.') || key.contains('/') => {
                return Err(format!("{key:?} cannot be a ConfigMap's key"));
            }
            key => ConfigSource::File(Path::new(&get_argument(0, "/etc/edgecommons")).join(key)),
        },
        #[cfg(feature = "greengrass")]
        ("GG_CONFIG", _) => ConfigSource::Deployment(crate::config::provider::DeploymentSource {
            nucleus: read_nucleus_environment(keyword)?,
            component: arguments.first().cloned(),
            key: get_argument(1, "ComponentConfig"),
        }),
        #[cfg(feature = "greengrass")]
        ("SHADOW", ..=1) => {
            let name = get_argument(0, crate::message::ProcessorIdentity::FULL_NAME);
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !":_-".contains(c), "_");
            ConfigSource::Shadow(crate::config::provider::ShadowSource {
                nucleus: read_nucleus_environment(keyword)?,
                thing_name: host.thing_name.clone(),
                name,
            })
        }
        #[cfg(not(feature = "greengrass"))]
        ("GG_CONFIG" | "SHADOW", _) => return Err(format_missing_feature(keyword, "greengrass")),
        ("CONFIG_COMPONENT", 0) => ConfigSource::Component(connect_config_component(messaging, host).await?.into()),
        _ => return Err(format!("--config {keyword} has too many arguments")),
    })
}

/// Connects to the local broker. No config exists yet, so its settings come from the `messaging` file alone.
async fn connect_config_component(
    messaging: Option<&Path>,
    host: &HostEnvironment,
) -> Result<ConfigComponentClient, String> {
    let empty_config = ConfigFile { name: "--transport MQTT".into(), text: r#"{"component": {}}"#.into() };
    let messaging = messaging.map(|path| ConfigSource::File(path.into()));
    let provider = ConfigProvider::new(ConfigSource::Fixed(empty_config), messaging, host.clone());
    let files = provider.fetch_files().await.map_err(|error| error.to_string())?;
    let (plan, _warnings) = load_from_provider(&provider, files)?;
    let local_broker = plan.settings.local_broker.ok_or(MessagingConfig::MISSING_LOCAL_BROKER)?;
    Ok(ConfigComponentClient::connect(&local_broker, &host.thing_name))
}

/// Reads the socket path and the token of the Greengrass nucleus. Errors name `keyword` as the option that needs them.
fn read_nucleus_environment(keyword: &str) -> Result<Nucleus, String> {
    if !cfg!(feature = "greengrass") {
        return Err(format_missing_feature(keyword, "greengrass"));
    }
    let require_variable = |name| {
        read_env_var(name).ok_or_else(|| format!("{keyword} needs the Greengrass nucleus, but {name} is not set"))
    };
    Ok(Nucleus {
        socket: require_variable(NUCLEUS_SOCKET_VARIABLE)?.into(),
        token: require_variable(NUCLEUS_TOKEN_VARIABLE)?.into(),
    })
}
