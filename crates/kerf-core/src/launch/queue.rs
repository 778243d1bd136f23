//! Handing kernels to CubeCL.
//!
//! This takes the place of `#[cube(launch)]` so that one code path can either launch a kernel or only
//! build it, for a compiler to inspect on a machine with no such GPU.

use super::unwritten::mark_unwritten;
use crate::compile::{
    self, Failure,
    kernel::{Instance, Kernel, Receiver},
    table::FirstBlock,
};
use cubecl::{RuntimeArg, ir::DeviceProperties, prelude::*, server::Handle};
use cubecl_common::device::ServiceId;
use cubecl_environment::stream::StreamId;
use std::{cell::RefCell, collections::HashMap, hash::Hash, rc::Rc};

pub struct Queue<'a> {
    pub(super) client: &'a Client,
    sink: Sink<'a>,
    /// With this, launches wait for those of the other members of a [group](super::Group).
    pub(super) held: Option<Vec<Launch>>,
}

/// Where launches go. Only the device runs or allocates anything.
enum Sink<'a> {
    Device,
    Kernels(Vec<Box<dyn CubeKernel>>),
    /// Another client, and the buffers that were made up for it.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    Collector(&'a Client, RefCell<Vec<Handle>>),
}

/// A launch that has not been made.
pub(super) struct Launch {
    blocks: usize,
    threads: usize,
    is_huge: bool,
    register: Box<Register>,
}

/// Adds a launch's arguments to those of a launcher, and returns the kernel for a group of that many such launches.
type Register = dyn FnOnce(&mut KernelLauncher, usize, &Client) -> Instance;

impl<'a> Queue<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, sink: Sink::Device, held: None }
    }

    /// One that gives the kernels for `client` to a `collector`.
    #[cfg(feature = "cuda")]
    pub(super) fn collecting(client: &'a Client, collector: &'a Client) -> Self {
        Self { client, sink: Sink::Collector(collector, RefCell::default()), held: None }
    }

    /// The buffers that were made up for its collector, in order.
    #[cfg(feature = "cuda")]
    pub(super) fn into_buffers(self) -> Vec<Handle> {
        if let Sink::Collector(_, buffers) = self.sink { buffers.into_inner() } else { Vec::new() }
    }

    /// The kernels that `enqueue` would launch.
    pub fn kernels(client: &Client, enqueue: impl FnOnce(&mut Queue)) -> Vec<Box<dyn CubeKernel>> {
        let mut queue = Queue { client, sink: Sink::Kernels(Vec::new()), held: None };
        enqueue(&mut queue);
        if let Sink::Kernels(kernels) = queue.sink { kernels } else { Vec::new() }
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
            enqueue(&mut Queue::new(client));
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
        let made_up = |client: &Client| Handle::new(client.service_id(), StreamId::current(), bytes as u64);
        match &self.sink {
            Sink::Device => self.client.empty(bytes),
            Sink::Kernels(_) => made_up(self.client),
            Sink::Collector(collector, buffers) => {
                let buffer = made_up(collector);
                buffers.borrow_mut().push(buffer.clone());
                buffer
            }
        }
    }

    /// `is_huge` asks for 64-bit indices.
    pub fn launch<A: LaunchArg, C: Copy + Hash + Send + Sync + 'static>(
        &mut self,
        kernel: Kernel<A, C>,
        blocks: usize,
        is_huge: bool,
        arguments: RuntimeArg<A>,
    ) {
        let threads = kernel.threads;
        let register = Box::new(|launcher: &mut KernelLauncher, members, client: &Client| {
            let signature = A::register(arguments, launcher);
            Instance::new(kernel, signature, launcher.settings.clone(), members, client)
        });
        let launch = Launch { blocks, threads, is_huge, register };
        match &mut self.held {
            Some(held) => held.push(launch),
            None => self.launch_together(vec![launch]),
        }
    }

    /// Makes one launch of `members`, which have the same kernel. Its blocks are theirs, end to end.
    pub(super) fn launch_together(&mut self, members: Vec<Launch>) {
        let (client, count, threads) =
            (self.client, members.len(), CubeDim::new_1d(members[0].threads as u32));
        let address =
            if members.iter().any(|member| member.is_huge) { AddressType::U64 } else { AddressType::U32 };
        // Unchecked is sound because every access is masked by extents that the caller compared with
        // the buffers' sizes.
        let mut launcher =
            KernelLauncher::new(KernelSettings::new(threads.into(), ExecutionMode::Unchecked, address));
        launcher.with_scope(|scope| scope.state_mut().device_properties = Some(properties_of(client)));

        let blocks: usize = members.iter().map(|member| member.blocks).sum();
        for member in (0..=count).filter(|_| count > 1) {
            launcher.register_scalar(
                members[..member].iter().map(|before| before.blocks as FirstBlock).sum::<FirstBlock>(),
            );
        }
        let instances = members.into_iter().map(|member| (member.register)(&mut launcher, count, client));
        let instance = instances.reduce(|first, next| {
            assert!(first.id() == next.id(), "a member has another kernel");
            first
        });
        let mut instance = instance.expect("a launch has a member");
        let (receiver, client) = match &mut self.sink {
            Sink::Device => (Receiver::Device, client),
            Sink::Collector(collector, _) => (Receiver::Collector, *collector),
            Sink::Kernels(kernels) => {
                launcher.discard();
                return kernels.push(Box::new(instance));
            }
        };
        instance.receiver = receiver;
        launcher.launch(CubeCount::Static(blocks as u32, 1, 1), instance, client);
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
