//! Handing kernels to CubeCL.
//!
//! This takes the place of `#[cube(launch)]` so that one code path can either launch a kernel or only
//! build it, for a compiler to inspect on a machine with no such GPU.

use super::unwritten::mark_unwritten;
use crate::compile::{
    self, Failure,
    kernel::{Instance, Kernel},
    table::FirstBlock,
};
use cubecl::{RuntimeArg, ir::DeviceProperties, prelude::*, server::Handle};
use cubecl_common::device::ServiceId;
use cubecl_environment::stream::StreamId;
use std::{cell::RefCell, collections::HashMap, hash::Hash, rc::Rc};

pub struct Queue<'a> {
    pub(super) client: &'a Client,
    /// With this, it collects the kernels, and runs and allocates nothing.
    dry: Option<Vec<Box<dyn CubeKernel>>>,
    /// With this, launches wait for those of the other members of a [group](super::Group).
    pub(super) held: Option<Vec<Launch>>,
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
        Self { client, dry: None, held: None }
    }

    /// The kernels that `enqueue` would launch.
    pub fn kernels(client: &Client, enqueue: impl FnOnce(&mut Queue)) -> Vec<Box<dyn CubeKernel>> {
        let mut queue = Queue { client, dry: Some(Vec::new()), held: None };
        enqueue(&mut queue);
        queue.dry.unwrap_or_default()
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
        match self.dry {
            Some(_) => Handle::new(self.client.service_id(), StreamId::current(), bytes.max(32) as u64),
            None => self.client.empty(bytes.max(32)),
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
        if let Some(kernels) = &mut self.dry {
            launcher.discard();
            kernels.push(Box::new(instance));
        } else {
            instance.is_launched = true;
            launcher.launch(CubeCount::Static(blocks as u32, 1, 1), instance, client);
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
