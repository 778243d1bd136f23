//! Getting kernels onto an NVIDIA GPU before their first launch.
//!
//! If a kernel fails to load inside a launch, CubeCL takes it to have written every tensor map, and so spoils its
//! inputs. So each is first launched with no blocks and none of its buffers.

use super::{
    handoff::{self, Handoff},
    pool,
};
use crate::compile::{
    failure::{Failure, on_device_thread},
    statistics,
};
use cubecl::{prelude::*, server::KernelArguments};
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// Compiles `kernels` together and loads them. The result must outlive their first launch.
pub fn load(
    client: &Client,
    kernels: &[Arc<dyn CubeKernel>],
    jobs: Jobs,
) -> Result<Option<Handoff>, Failure> {
    let handoff = jobs.0.map(|(sm, jobs)| Handoff::new(sm, jobs)).transpose().map_err(Failure::Compile)?;
    // The number of blocks is read from the device, which a capture forbids.
    if client.is_capturing() {
        return Ok(handoff);
    }
    let load_all = || kernels.iter().try_for_each(|kernel| launch_nothing(client, kernel));
    match load_all() {
        Err(Failure::Device(error)) if handoff.is_some() && handoff::was_refused(&error) => {
            drop(handoff);
            load_all().map(|()| None)
        }
        outcome => outcome.map(|()| handoff),
    }
}

/// The compiles that are under way for some kernels, unless CubeCL must do them.
pub struct Jobs(Option<(u32, Vec<Arc<pool::Job>>)>);

impl Jobs {
    pub fn start(client: &Client, kernels: &[Arc<dyn CubeKernel>], is_needed: bool) -> Self {
        let submit =
            |sm| kernels.iter().filter_map(|kernel| pool::submit(kernel.clone(), sm, is_needed)).collect();
        Self(handoff::architecture(client).map(|sm| (sm, submit(sm))))
    }
}

fn launch_nothing(client: &Client, kernel: &Arc<dyn CubeKernel>) -> Result<(), Failure> {
    on_device_thread(client, || {
        // CubeCL drops a launch of no blocks before it loads the kernel, unless their number is in a buffer.
        let blocks = CubeCount::Dynamic(client.create_from_slice(u32::as_bytes(&[0; 3])).binding());
        // A failure is left on the buffers that the launch would have written.
        let witness = client.empty(size_of::<u32>());
        let arguments = KernelArguments::new().with_buffer(witness.clone().binding());
        client.launch(Box::new(Launched(kernel.clone())), blocks, arguments);
        client.check([&witness])
    })
}

/// A kernel that CubeCL is given, and compiles unless it was handed off.
struct Launched(Arc<dyn CubeKernel>);

impl KernelMetadata for Launched {
    fn name(&self) -> &'static str {
        "kerf_load"
    }

    fn id(&self) -> KernelId {
        self.0.id()
    }

    fn address_type(&self) -> ElemType {
        self.0.address_type()
    }
}

impl CubeKernel for Launched {
    fn define(&self) -> KernelDefinition {
        statistics::COMPILED.fetch_add(1, Relaxed);
        handoff::notice_ignored(&self.id());
        self.0.define()
    }

    fn source(&self) -> Option<PrecompiledSource> {
        self.0.source()
    }
}
