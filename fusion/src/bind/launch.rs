//! Launching a GEMM, and telling a refusal from a failure.

use crate::{
    failure::Failure,
    reason::Reason,
    settings::{Checks, settings},
};
use burn_cubecl::fusion::CubeFusionHandle;
use cubecl::server::Handle;
use kerf_gemm::{Buffers, Error, Gemm};
use lru::LruCache;
use std::{cell::RefCell, num::NonZeroUsize};

/// The problems that a thread remembers having verified.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// Why a launch made no result.
pub enum Stop {
    /// Burn's kernels may do better.
    Refused(Reason),
    /// They would not, and tuning them takes minutes.
    Failed(Failure),
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Refused(reason)
    }
}

/// Launches `gemm` on the device of `tensor`.
pub fn launch(
    gemm: &Gemm,
    tensor: &CubeFusionHandle,
    [a, b]: [&Handle; 2],
    inputs: &[&Handle],
    outputs: &[&Handle],
    scalars: &[f32],
) -> Result<(), Stop> {
    let client = &tensor.client;
    let buffers = Buffers::new(a, b, outputs).with_inputs(inputs).with_scalars(scalars);
    if let Err(error) = gemm.launch(client, &buffers) {
        if let Error::Panic { .. } = error {
            return Err(Stop::Failed(Failure::new(error.to_string())));
        }
        // A kernel that does not compile marks its outputs too. Otherwise a marked output means no memory.
        let outputs = if matches!(error, Error::Launch { out_of_memory: false, .. }) { &[] } else { outputs };
        let suspects = [a, b].into_iter().chain(inputs.iter().chain(outputs).copied());
        let failure = suspects.into_iter().find_map(|buffer| Failure::of_buffer(tensor, buffer));
        return Err(failure.map_or(Stop::Refused(error.into()), Stop::Failed));
    }
    // A launch that failed has nothing to verify, and reading its result gives the true cause.
    if settings().checks == Checks::Verify
        && !client.is_capturing()
        && is_new(gemm)
        && client.check(outputs.iter().copied()).is_ok()
    {
        kerf_gemm::reference::verify(gemm, client, &buffers).map_err(|error| {
            Stop::Failed(Failure::new(format!("Kerf failed its check against f64: {error}")))
        })?;
    }
    Ok(())
}

fn is_new(gemm: &Gemm) -> bool {
    thread_local! {
        static VERIFIED: RefCell<LruCache<Gemm, ()>> = RefCell::new(LruCache::new(REMEMBERED));
    }
    VERIFIED.with_borrow_mut(|verified| verified.put(gemm.clone(), ()).is_none())
}
