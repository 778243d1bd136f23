//! What the application chose.

use kerf_gemm::F32Policy;
use std::sync::{
    OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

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
    /// Whether Kerf runs more than matmuls.
    pub fusion: bool,
    /// Whether attention runs on fused kernels.
    pub attention: bool,
    /// Whether to use Kerf even where Burn has matrix-unit kernels and Kerf has none.
    pub force: bool,
    /// What is checked.
    pub checks: Checks,
    /// Whether each new program is printed to standard error.
    pub prints_programs: bool,
    /// The passes whose results are printed there too.
    pub printed_passes: Vec<&'static str>,
    /// Whether Kerf is used on a device.
    pub selects: Box<dyn Fn(&cubecl::Device) -> bool + Send + Sync>,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

pub(crate) fn set(settings: Settings) {
    SETTINGS.get_or_init(|| settings);
}

pub(crate) fn if_set() -> Option<&'static Settings> {
    SETTINGS.get()
}

/// It waits, because another thread can reach a fuser between its registration and `set`.
pub(crate) fn settings() -> &'static Settings {
    SETTINGS.wait()
}

static INTERPRETS: AtomicBool = AtomicBool::new(false);

/// For tests of the compiler: from now on every kernel is computed on the host, in f64, and none is compiled.
pub fn interpret_kernels() {
    INTERPRETS.store(true, Relaxed);
}

pub(crate) fn interprets() -> bool {
    INTERPRETS.load(Relaxed)
}

/// A card that is not here, and a function that is shown each program which that card would run.
#[derive(Clone, Copy)]
pub(crate) struct Simulation {
    pub device: kerf_gemm::Device,
    pub show: fn(&str),
}

static SIMULATION: OnceLock<Simulation> = OnceLock::new();

/// For tools: programs are compiled for `device`, and their outlines go to `show`. None of Kerf's kernels runs, so
/// results have no values.
pub fn simulate(device: kerf_gemm::Device, show: fn(&str)) {
    SIMULATION.get_or_init(|| Simulation { device, show });
}

pub(crate) fn simulation() -> Option<Simulation> {
    SIMULATION.get().copied()
}
