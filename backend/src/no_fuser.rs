//! Takes the place of `fuser` in a build with no device feature, where Burn's CubeCL backend does not compile.

use crate::{Config, InstallError, Report};

pub fn register(_: &Config) -> Result<(), InstallError> {
    Err(InstallError::NoDeviceFeature)
}

pub fn report() -> Report {
    Report {
        matmuls: 0,
        on_kerf: 0,
        fused_ops: 0,
        patterns: Vec::new(),
        fallbacks: Vec::new(),
        convolutions: 0,
        attention_calls: 0,
        other_fallbacks: Vec::new(),
        kernels_compiled: 0,
        kernels_loaded: 0,
        kernel_wait_ms: 0,
        notes: Vec::new(),
        kernels: Vec::new(),
        simplified_away: 0,
        left_to_burn: Vec::new(),
        stored_attention: Vec::new(),
    }
}
