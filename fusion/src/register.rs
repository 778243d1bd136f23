//! Adding Kerf to Burn's fusers.

use crate::{
    coverage::Coverage,
    fuser::Fuser,
    run::Optimization,
    settings::{self, Settings},
    watcher,
};
pub use burn_cubecl::fusion::RegistryError;
use burn_cubecl::fusion::{CubeFuser, OptimizationProvider};

/// Adds Kerf to Burn's fusers, for the rest of the process.
///
/// # Errors
///
/// Burn has already run an operation, or Kerf is already registered.
// ANCHOR: register
pub fn register(settings: Settings) -> Result<(), RegistryError> {
    burn_cubecl::fusion::register(Provider)?;
    settings::set(settings);
    watcher::start();
    Ok(())
}
// ANCHOR_END: register

struct Provider;

impl OptimizationProvider for Provider {
    type Operation = Optimization;

    fn fuser(&self, device: &cubecl::Device) -> CubeFuser {
        // This comes before the first launch on the device, of Burn's kernels too.
        kerf_gemm::compile::database::check();
        CubeFuser::new(Fuser::new(Coverage::new(device, settings::settings())))
    }
}
