//! Takes the place of `fuser` in a build with no device feature, where Burn's CubeCL backend does not compile.

use crate::{Config, InstallError, Report};

pub fn register(_: &Config) -> Result<(), InstallError> {
    Err(InstallError::NoDeviceFeature)
}

pub fn report() -> Report {
    Report::default()
}
