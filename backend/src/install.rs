//! Plugging Kerf into Burn.

use crate::{Config, Mode};
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use kerf_fusion::{Checks, RegistryError, Settings};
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
            config.register()?;
        }
        if config.report_at_exit {
            // SAFETY: the function takes nothing, does not unwind, and is there as long as the process.
            unsafe { libc::atexit(print_report) };
        }
        log::info!("Kerf is installed: {config:?}");
        *installed = Some(config);
        Ok(())
    }

    fn register(&self) -> Result<(), InstallError> {
        #[cfg(feature = "cuda")]
        if self
            .devices
            .as_ref()
            .is_none_or(|devices| devices.iter().any(|device| *device != crate::DeviceSelector::Wgpu))
        {
            crate::toolkit::check()?;
        }
        let devices = self.devices.clone();
        let settings = Settings {
            f32_policy: self.f32,
            fusion: self.fusion,
            force: self.force,
            checks: match self.mode {
                Mode::Strict => Checks::Strict,
                Mode::Verify => Checks::Verify,
                Mode::On | Mode::Off => Checks::None,
            },
            selects: Box::new(move |device| {
                devices.as_ref().is_none_or(|devices| devices.iter().any(|selector| selector.selects(device)))
            }),
        };
        kerf_fusion::register(settings).map_err(|error| match error {
            RegistryError::ServiceRunning => InstallError::TooLate,
            RegistryError::DuplicateOptimization { .. } => InstallError::AlreadyInstalled,
        })?;
        if self.kernel_cache {
            let mut cubecl = CubeClRuntimeConfig::from_current_dir().override_from_env();
            cubecl.compilation.cache = true;
            CubeClRuntimeConfig::try_set(cubecl);
        }
        Ok(())
    }
}

extern "C" fn print_report() {
    use std::io::Write;
    // At exit there is nobody left to tell that standard error is closed.
    _ = writeln!(std::io::stderr(), "{}", crate::report());
}
