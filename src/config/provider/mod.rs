//! [`ConfigProvider`] fetches the config from its [`ConfigSource`] and signals changes. `topology` builds a plan from
//! the fetched [`ConfigFiles`].

mod component;
mod file_watcher;
#[cfg(feature = "greengrass")]
mod greengrass;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::Notify;

pub use self::component::ConfigComponentClient;
use self::file_watcher::FileWatcher;
#[cfg(feature = "greengrass")]
pub use self::greengrass::{DeploymentSource, ShadowSource};
use super::{ConfigFile, HostEnvironment, ProcessSettings};
use crate::config_types::read_text_file;

/// The interval between polls of file metadata. Unlike inotify, polling detects a replaced symlink and works on every
/// file system.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The time without further writes or events after which a change is considered complete.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(200);

/// The origin of a config or messaging file.
pub enum ConfigSource {
    File(PathBuf),
    /// Text that cannot change, such as the value of an environment variable.
    Fixed(ConfigFile),
    #[cfg(feature = "greengrass")]
    Deployment(DeploymentSource),
    #[cfg(feature = "greengrass")]
    Shadow(ShadowSource),
    Component(Box<ConfigComponentClient>),
}

impl ConfigSource {
    pub async fn fetch_config(&self) -> anyhow::Result<ConfigFile> {
        match self {
            ConfigSource::File(path) => Ok(ConfigFile {
                name: path.display().to_string(),
                text: read_text_file(path).map_err(anyhow::Error::msg)?,
            }),
            ConfigSource::Fixed(file) => Ok(file.clone()),
            #[cfg(feature = "greengrass")]
            ConfigSource::Deployment(deployment) => deployment.fetch_config().await,
            #[cfg(feature = "greengrass")]
            ConfigSource::Shadow(shadow) => shadow.fetch_config().await,
            ConfigSource::Component(component) => component.fetch_config().await,
        }
    }

    /// Notifies `change_signal` whenever a remote source may have a new config. Never returns.
    async fn watch_changes(&self, change_signal: &Notify) {
        match self {
            ConfigSource::File(_) | ConfigSource::Fixed(_) => std::future::pending().await,
            #[cfg(feature = "greengrass")]
            ConfigSource::Deployment(deployment) => deployment.watch_changes(change_signal).await,
            #[cfg(feature = "greengrass")]
            ConfigSource::Shadow(shadow) => shadow.watch_changes(change_signal).await,
            ConfigSource::Component(component) => component.watch_changes(change_signal).await,
        }
    }
}

/// The unparsed config file and the optional messaging file.
#[derive(Clone, PartialEq)]
pub struct ConfigFiles {
    pub config: ConfigFile,
    pub messaging: Option<ConfigFile>,
}

/// Fetches the config and the messaging file, and detects changes to them and to the files that they reference.
pub struct ConfigProvider {
    /// Modifies the settings of each valid config before they are used.
    pub override_settings: Box<dyn Fn(&mut ProcessSettings) + Send + Sync>,
    config: ConfigSource,
    messaging: Option<ConfigSource>,
    host: HostEnvironment,
    /// Watches the scripts and lookup tables that the last valid config references.
    referenced_files: parking_lot::Mutex<FileWatcher>,
    change_signal: Notify,
}

impl ConfigProvider {
    pub fn new(config: ConfigSource, messaging: Option<ConfigSource>, host: HostEnvironment) -> Self {
        ConfigProvider {
            override_settings: Box::new(|_| ()),
            config,
            messaging,
            host,
            referenced_files: Default::default(),
            change_signal: Notify::new(),
        }
    }

    pub fn host(&self) -> &HostEnvironment {
        &self.host
    }

    /// Returns the paths of the config file and the messaging file. A path is `None` if its source is not a file.
    pub fn file_paths(&self) -> [Option<&Path>; 2] {
        [Some(&self.config), self.messaging.as_ref()].map(|source| match source? {
            ConfigSource::File(path) => Some(path.as_path()),
            _ => None,
        })
    }

    pub fn is_remote(&self) -> bool {
        !matches!(self.config, ConfigSource::File(_) | ConfigSource::Fixed(_))
    }

    pub async fn fetch_files(&self) -> anyhow::Result<ConfigFiles> {
        let config = self.config.fetch_config().await?;
        let messaging = match &self.messaging {
            Some(source) => Some(source.fetch_config().await?),
            None => None,
        };
        Ok(ConfigFiles { config, messaging })
    }

    /// Requests the config again if the source caches it, so that the next fetch is current.
    pub async fn refresh_config(&self) -> anyhow::Result<()> {
        if let ConfigSource::Component(component) = &self.config { component.refresh_config().await } else { Ok(()) }
    }

    /// Applies `override_settings` to the settings of a valid config, and starts watching the files that it references.
    pub fn finalize_settings(&self, settings: &mut ProcessSettings) {
        (self.override_settings)(settings);
        self.referenced_files.lock().set_paths(&settings.referenced_files);
    }

    /// Reports to the source that `files` have been applied. Only a shadow records this.
    #[cfg_attr(not(feature = "greengrass"), expect(unused_variables))]
    pub async fn report_applied(&self, files: &ConfigFiles) {
        #[cfg(feature = "greengrass")]
        if let ConfigSource::Shadow(shadow) = &self.config
            && let Err(error) = shadow.report_config(&files.config).await
        {
            tracing::warn!("{error:#}");
        }
    }

    /// Returns whether the content of a referenced script or lookup table has change_signal since the last call.
    pub fn poll_referenced_files(&self) -> bool {
        self.referenced_files.lock().poll_content()
    }

    /// Waits until the config or a referenced file may have change_signal. A burst of signals counts as one change.
    pub async fn wait_for_change(&self) {
        self.change_signal.notified().await;
        while tokio::time::timeout(DEBOUNCE_INTERVAL, self.change_signal.notified()).await.is_ok() {}
    }

    /// Watches the source and the files, and wakes [`Self::wait_for_change`]. Never returns.
    pub async fn watch_changes(&self) {
        let paths = self.file_paths().into_iter().flatten().map(PathBuf::from);
        let mut config_files = FileWatcher::default();
        config_files.set_paths(&paths.collect::<Vec<_>>());
        // The files may have change_signal between the first fetch and the start of the watch.
        self.change_signal.notify_one();
        let poll_files = async {
            loop {
                tokio::time::sleep(POLL_INTERVAL).await;
                let mut has_changed = false;
                // `|` does not short-circuit, so both watchers are updated.
                while config_files.poll_metadata() | self.referenced_files.lock().poll_metadata() {
                    has_changed = true;
                    tokio::time::sleep(DEBOUNCE_INTERVAL).await;
                }
                if has_changed {
                    self.change_signal.notify_one();
                }
            }
        };
        tokio::join!(poll_files, self.config.watch_changes(&self.change_signal));
    }
}
