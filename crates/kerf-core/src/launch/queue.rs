//! Handing kernels to CubeCL.
//!
//! This takes the place of `#[cube(launch)]` so that one code path can either launch a kernel or only
//! build it, for a compiler to inspect on a machine with no such GPU.

use super::unwritten::mark_unwritten;
use crate::compile::{
    self, Failure,
    kernel::{Instance, Kernel},
};
use cubecl::{RuntimeArg, ir::DeviceProperties, prelude::*, server::Handle};
use cubecl_common::device::ServiceId;
use cubecl_environment::stream::StreamId;
use std::{cell::RefCell, collections::HashMap, rc::Rc};

pub enum Queue<'a> {
    Device(&'a Client),
    /// Collects the kernels, and runs and allocates nothing.
    Dry(&'a Client, &'a mut Vec<Box<dyn CubeKernel>>),
}

impl Queue<'_> {
    /// The kernels that `enqueue` would launch.
    pub fn kernels(client: &Client, enqueue: impl FnOnce(&mut Queue)) -> Vec<Box<dyn CubeKernel>> {
        let mut kernels = Vec::new();
        enqueue(&mut Queue::Dry(client, &mut kernels));
        kernels
    }

    /// Compiles together whatever `enqueue` needs, calls it, and waits to hear that its `outputs` will be written.
    /// After an error they cannot be read.
    pub fn checked(
        client: &Client,
        inputs: &[&Handle],
        outputs: &[&Handle],
        enqueue: impl Fn(&mut Queue) + Sync,
    ) -> Result<(), Failure> {
        let launch = || {
            enqueue(&mut Queue::Device(client));
            client.check(outputs.iter().copied())
        };
        let has_failed_inputs = || client.check(inputs.iter().copied()).is_err();
        compile::load(client, Self::kernels(client, &enqueue), launch, has_failed_inputs).inspect_err(|_| {
            if client.check(outputs.iter().copied()).is_ok() {
                mark_unwritten(client, outputs);
            }
        })
    }

    /// A buffer that is never empty.
    pub fn workspace(&self, bytes: usize) -> Handle {
        let bytes = bytes.max(32);
        match self {
            Self::Device(client) => client.empty(bytes),
            Self::Dry(client, _) => Handle::new(client.service_id(), StreamId::current(), bytes as u64),
        }
    }

    /// `huge` asks for 64-bit indices.
    pub fn launch<K: Kernel>(
        &mut self,
        kernel: K,
        blocks: usize,
        huge: bool,
        arguments: RuntimeArg<K::Arguments>,
    ) {
        let (Self::Device(client) | Self::Dry(client, _)) = *self;
        let address = if huge { AddressType::U64 } else { AddressType::U32 };
        let threads = CubeDim::new_1d(kernel.threads() as u32);
        // Unchecked is sound because every access is masked by extents that the caller compared with
        // the buffers' sizes.
        let settings = KernelSettings::new(threads.into(), ExecutionMode::Unchecked, address);
        let mut launcher = KernelLauncher::new(settings.clone());
        launcher.with_scope(|scope| scope.state_mut().device_properties = Some(properties_of(client)));
        let signature = K::Arguments::register(arguments, &mut launcher);
        let is_launched = matches!(self, Self::Device(_));
        let instance = Instance::new(kernel, signature, settings, client, compile::salt(client), is_launched);
        match self {
            Self::Device(client) => launcher.launch(CubeCount::Static(blocks as u32, 1, 1), instance, client),
            Self::Dry(_, kernels) => {
                launcher.discard();
                kernels.push(Box::new(instance));
            }
        }
    }
}

/// A launcher wants its own copy of these, and making one takes longer than all else in a launch.
fn properties_of(client: &Client) -> Rc<DeviceProperties> {
    thread_local! {
        static KNOWN: RefCell<HashMap<ServiceId, Rc<DeviceProperties>>> = RefCell::default();
    }
    KNOWN.with_borrow_mut(|known| {
        known.entry(client.service_id()).or_insert_with(|| Rc::new(client.properties().clone())).clone()
    })
}
