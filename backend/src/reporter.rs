//! Handing out the report: on request, or at exit.

use crate::{Report, fuser};

/// What Kerf has done so far.
///
/// Burn runs operations lazily, and each thread has its own queue. Read a tensor or call `device.sync()` on
/// that thread first, or its last matmuls may be missing, or recorded but not yet run.
pub fn report() -> Report {
    fuser::report()
}

#[cfg(not(target_family = "wasm"))]
pub fn print_at_exit() {
    extern "C" fn print() {
        use std::io::Write;
        // At exit there is nobody left to tell that standard error is closed.
        _ = writeln!(std::io::stderr(), "{}", report());
    }
    // SAFETY: the function takes nothing, does not unwind, and is there as long as the process.
    unsafe { libc::atexit(print) };
}

#[cfg(target_family = "wasm")]
pub fn print_at_exit() {
    log::warn!("Kerf cannot print its report at exit on wasm: call burn_kerf::report()");
}
