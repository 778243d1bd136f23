//! Adding Kerf to Burn's fusers.

use super::{builtins, fuser::Fuser, observer, optimization::Optimization, search, state::DeviceState};
use crate::settings::{SETTINGS, Settings};
pub use burn_cubecl::fusion::RegistryError;
use burn_cubecl::fusion::{CubeFuser, OptimizationProvider};

/// Adds Kerf to Burn's fusers, for the rest of the process.
///
/// # Errors
///
/// Burn has already run an operation, or Kerf is already registered.
pub fn register(settings: Settings) -> Result<(), RegistryError> {
    burn_cubecl::fusion::register(Provider)?;
    SETTINGS.get_or_init(|| settings);
    observer::start();
    builtins::guard()
}

/// Whether Kerf is registered, and compiles whole steps on `device`.
pub fn compiles(device: &cubecl::Device) -> bool {
    SETTINGS.get().is_some() && DeviceState::of(device).device.target.fuses
}

struct Provider;

impl OptimizationProvider for Provider {
    type Operation = Optimization;

    fn fuser(&self, device: &cubecl::Device) -> CubeFuser {
        // This comes before the first launch on the device, of Burn's kernels too.
        kerf_core::compile::database::check();
        let state = DeviceState::of(device);
        state.record_here();
        if state.device.is_kerfs() {
            search::use_one_block();
        }
        CubeFuser::new(Fuser::new(state))
    }
}
