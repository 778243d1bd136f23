//! What the application chose.

use kerf_gemm::F32Policy;
use std::sync::OnceLock;

/// What happens besides running matmuls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checks {
    /// Nothing.
    None,
    /// A matmul that does not run on Kerf is an error.
    Strict,
    /// Samples of each new problem are compared with f64.
    Verify,
}

/// The settings of a process.
pub struct Settings {
    /// How f32 is multiplied.
    pub f32_policy: F32Policy,
    /// Whether matmuls absorb the operations around them.
    pub fusion: bool,
    /// Whether to use Kerf even where Burn has matrix-unit kernels and Kerf has none.
    pub force: bool,
    /// What is checked.
    pub checks: Checks,
    /// Whether Kerf is used on a device.
    pub selects: Box<dyn Fn(&cubecl::Device) -> bool + Send + Sync>,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

pub(crate) fn set(settings: Settings) {
    SETTINGS.get_or_init(|| settings);
}

/// It waits, because another thread can reach a fuser between its registration and `set`.
pub(crate) fn settings() -> &'static Settings {
    SETTINGS.wait()
}
