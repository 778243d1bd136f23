//! The ways in which a launch fails.

use cubecl::{
    prelude::Client,
    server::{IoError, LaunchError, ServerError},
};

/// Why a launch made no result.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("a buffer is missing, too small, misaligned or on another device")]
    Buffers,
    /// It never will in this process.
    #[error("one of Kerf's kernels does not compile: {0}")]
    Compile(String),
    /// CubeCL may then lose other launches with no error.
    #[error("CubeCL panicked in a launch: {0}")]
    Panic(String),
    /// CubeCL has marked the outputs as unwritten, as it does when memory runs out or an input has failed.
    #[error("the device could not run one of Kerf's kernels: {0}")]
    Device(ServerError),
}

/// On the device's own thread, a panic inside a launch comes back as an error. From elsewhere it is only logged.
pub(super) fn on_device_thread(
    client: &Client,
    launch: impl FnOnce() -> Result<(), ServerError> + Send,
) -> Result<(), Failure> {
    client.exclusive(launch).map_err(|panic| Failure::Panic(panic.to_string()))?.map_err(Failure::Device)
}

fn has_cause(error: &ServerError, is_it: fn(&ServerError) -> bool) -> bool {
    match error {
        ServerError::Unwritten { root, .. } => has_cause(root, is_it),
        ServerError::Several { errors, .. } => errors.iter().any(|error| has_cause(error, is_it)),
        cause => is_it(cause),
    }
}

/// Whether a buffer, or the kernel itself, found no room on the device.
pub fn is_out_of_memory(error: &ServerError) -> bool {
    has_cause(error, |cause| match cause {
        ServerError::Io(error) => matches!(
            error,
            IoError::OutOfMemory { .. } | IoError::BufferTooBig { .. } | IoError::PageSizesExhausted { .. }
        ),
        ServerError::Launch(LaunchError::OutOfMemory { .. }) => true,
        // CubeCL reports any failure to load as one to compile.
        ServerError::Launch(error) => error.to_string().contains("CUDA_ERROR_OUT_OF_MEMORY"),
        _ => false,
    })
}

pub(super) fn is_compile_error(error: &ServerError) -> bool {
    use LaunchError::{CompilationError, TooManyResources};
    !is_out_of_memory(error)
        && has_cause(error, |cause| {
            matches!(cause, ServerError::Launch(CompilationError(_) | TooManyResources(_)))
        })
}
