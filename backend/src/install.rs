//! Plugging Kerf into Burn.

use crate::{Config, Mode, fuser};
use std::sync::{Mutex, PoisonError};

/// Why Kerf was not installed. Burn goes on as it was.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InstallError {
    /// Burn had already fixed its set of fusers.
    #[error(
        "Kerf was installed too late: call burn_kerf::install() at the start of main, before the first tensor operation"
    )]
    TooLate,
    /// Kerf is already installed with other settings, which stay in force.
    #[error("Kerf is already installed with other settings: install it once, at the start of main")]
    AlreadyInstalled,
    /// This crate was built with neither its `cuda` nor its `wgpu` feature.
    #[error("Kerf was built for no device: turn on the `cuda` or `wgpu` feature of burn-kerf")]
    NoDeviceFeature,
    /// An environment variable has a value that means nothing.
    #[error("{name} is `{value}`, but must be one of: {}", allowed.join(", "))]
    #[non_exhaustive]
    Variable {
        /// The variable.
        name: &'static str,
        /// What it was set to.
        value: String,
        /// What it can be set to.
        allowed: &'static [&'static str],
    },
    /// There is an NVIDIA GPU, but no way to compile for it.
    #[error(
        "Kerf compiles CUDA kernels at run time and cannot find {missing}. Install the CUDA toolkit, set \
         CUDA_PATH to its folder, and put its libraries on the library path. To use other devices only, \
         leave CUDA out of the `devices` setting"
    )]
    #[non_exhaustive]
    NoCudaToolkit {
        /// The part of the toolkit that was not found.
        missing: String,
    },
}

/// The same as `Display`, which is what a reader wants from `main` or `unwrap`.
impl std::fmt::Debug for InstallError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// Makes Kerf run Burn's matmuls for the rest of the process, with the default [`Config`].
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
            // SAFETY: the function takes nothing, does not unwind, and is there as long as the process.
            unsafe { libc::atexit(print_report) };
        }
        log::info!("Kerf is installed: {config:?}");
        *installed = Some(config);
        Ok(())
    }
}

extern "C" fn print_report() {
    use std::io::Write;
    // At exit there is nobody left to tell that standard error is closed.
    _ = writeln!(std::io::stderr(), "{}", crate::report());
}
