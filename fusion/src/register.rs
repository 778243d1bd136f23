//! Adding Kerf to Burn's fusers.

use crate::{
    coverage::Coverage,
    fuser::Fuser,
    run::Optimization,
    search,
    settings::{self, Settings},
    watcher,
};
pub use burn_cubecl::fusion::RegistryError;
use burn_cubecl::fusion::{CubeFuser, OptimizationProvider};
use std::cell::RefCell;

/// Adds Kerf to Burn's fusers, for the rest of the process.
///
/// # Errors
///
/// Burn has already run an operation, or Kerf is already registered.
pub fn register(settings: Settings) -> Result<(), RegistryError> {
    burn_cubecl::fusion::register(Provider)?;
    settings::set(settings);
    watcher::start();
    Ok(())
}

/// Whether Kerf is registered, and compiles whole steps on `device`.
pub fn compiles(device: &cubecl::Device) -> bool {
    thread_local! {
        static KNOWN: RefCell<Vec<(cubecl::Device, bool)>> = const { RefCell::new(Vec::new()) };
    }
    let Some(settings) = settings::if_set() else { return false };
    KNOWN.with_borrow_mut(|known| {
        known.iter().find(|(own, _)| own == device).map(|&(_, compiles)| compiles).unwrap_or_else(|| {
            known.push((device.clone(), Coverage::new(device, settings).fuses()));
            known[known.len() - 1].1
        })
    })
}

struct Provider;

impl OptimizationProvider for Provider {
    type Operation = Optimization;

    fn fuser(&self, device: &cubecl::Device) -> CubeFuser {
        // This comes before the first launch on the device, of Burn's kernels too.
        kerf_gemm::compile::database::check();
        let coverage = Coverage::new(device, settings::settings());
        if coverage.is_kerfs() {
            search::use_one_block();
        }
        CubeFuser::new(Fuser::new(coverage))
    }
}
