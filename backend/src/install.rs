//! Plugging Kerf into Burn.

use crate::{Config, InstallError, Mode, fuser, reporter};
use std::sync::{Mutex, PoisonError};

/// Makes Kerf compile Burn's operations for the rest of the process, with the default [`Config`].
///
/// Call it before the first tensor operation. Calling it again does nothing.
///
/// # Errors
///
/// See [`InstallError`].
pub fn install() -> Result<(), InstallError> {
    Config::default().install()
}

impl Config {
    /// As [`install`], with these settings. Environment variables override them.
    ///
    /// # Errors
    ///
    /// See [`InstallError`].
    pub fn install(self) -> Result<(), InstallError> {
        static INSTALLED: Mutex<Option<Config>> = Mutex::new(None);
        let config = self.overridden_by_environment()?;
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(installed) = &*installed {
            return if *installed == config { Ok(()) } else { Err(InstallError::AlreadyInstalled) };
        }
        if config.mode != Mode::Off {
            fuser::register(&config)?;
        }
        if config.report_at_exit {
            reporter::print_at_exit();
        }
        log::info!("Kerf is installed: {config:?}");
        *installed = Some(config);
        Ok(())
    }
}
