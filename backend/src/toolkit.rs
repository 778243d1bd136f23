//! Whether CUDA kernels can be compiled here. CubeCL would only panic at the first one.

use crate::InstallError;

/// A machine with no NVIDIA GPU needs no toolkit.
pub fn check() -> Result<(), InstallError> {
    if cubecl::Device::cuda(0).is_err() {
        return Ok(());
    }
    let missing = |what: String| Err(InstallError::NoCudaToolkit { missing: what });
    // SAFETY: this only tries to open the library, whose initialisers have no preconditions.
    if !unsafe { cudarc::nvrtc::sys::is_culib_present() } {
        return missing("the NVRTC library".to_owned());
    }
    match cubecl::cuda::install::cuda_path().map(|toolkit| toolkit.join("include").join("cuda_runtime.h")) {
        None => missing("the CUDA toolkit".to_owned()),
        Some(header) if !header.exists() => missing(header.display().to_string()),
        Some(_) => Ok(()),
    }
}
