//! Handing kernels to CubeCL.
//!
//! This takes the place of `#[cube(launch)]` so that one code path can either launch a kernel or only
//! build it, for a compiler to inspect on a machine with no such GPU.

use super::unwritten::mark_unwritten;
use crate::compile::{
    self, Failure,
    kernel::{FirstBlock, Instance, Kernel},
};
use cubecl::{RuntimeArg, ir::DeviceProperties, prelude::*, server::Handle};
use cubecl_common::device::ServiceId;
use cubecl_environment::stream::StreamId;
use std::{
    cell::RefCell,
    collections::{HashMap, VecDeque},
    rc::Rc,
};

pub enum Queue<'a> {
    Device(&'a Client),
    /// Collects the kernels, and runs and allocates nothing.
    Dry(&'a Client, &'a mut Vec<Box<dyn CubeKernel>>),
    /// Allocates as that queue does, and keeps its launches for a [`Merger`](super::Merger).
    Holding(&'a Queue<'a>, &'a mut VecDeque<Box<dyn Held>>),
}

/// A launch that has not been made.
pub trait Held {
    /// Its blocks, the threads of each, and whether it needs 64-bit indices.
    fn size(&self) -> (usize, usize, bool);
    fn register(self: Box<Self>, launcher: &mut KernelLauncher, client: &Client) -> Instance;
}

struct Launch<K: Kernel> {
    kernel: K,
    blocks: usize,
    huge: bool,
    arguments: RuntimeArg<K::Arguments>,
}

impl<K: Kernel> Held for Launch<K> {
    fn size(&self) -> (usize, usize, bool) {
        (self.blocks, self.kernel.threads(), self.huge)
    }

    fn register(self: Box<Self>, launcher: &mut KernelLauncher, client: &Client) -> Instance {
        let signature = K::Arguments::register(self.arguments, launcher);
        Instance::new(self.kernel, signature, launcher.settings.clone(), client, compile::salt(client))
    }
}

impl<'a> Queue<'a> {
    pub(super) fn client(&self) -> &'a Client {
        match self {
            Self::Device(client) | Self::Dry(client, _) => client,
            Self::Holding(queue, _) => queue.client(),
        }
    }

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
            Self::Holding(queue, _) => queue.workspace(bytes),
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
        let launch = Box::new(Launch { kernel, blocks, huge, arguments });
        match self {
            Self::Holding(_, held) => held.push_back(launch),
            _ => self.launch_held(vec![launch]),
        }
    }

    /// Makes one launch of `members`, which have the same kernel.
    pub(super) fn launch_held(&mut self, members: Vec<Box<dyn Held>>) {
        let (client, count) = (self.client(), members.len());
        let address =
            if members.iter().any(|member| member.size().2) { AddressType::U64 } else { AddressType::U32 };
        let threads = CubeDim::new_1d(members[0].size().1 as u32);
        // Unchecked is sound because every access is masked by extents that the caller compared with
        // the buffers' sizes.
        let mut launcher =
            KernelLauncher::new(KernelSettings::new(threads.into(), ExecutionMode::Unchecked, address));
        launcher.with_scope(|scope| scope.state_mut().device_properties = Some(properties_of(client)));

        let (mut blocks, mut instance) = (0, None::<Instance>);
        for member in members {
            if count > 1 {
                launcher.register_scalar(blocks as FirstBlock);
            }
            blocks += member.size().0;
            let kernel = member.register(&mut launcher, client);
            assert!(
                instance.as_ref().is_none_or(|first| first.id() == kernel.id()),
                "a member has another kernel"
            );
            instance = Some(kernel);
        }
        if count > 1 {
            launcher.register_scalar(blocks as FirstBlock);
        }
        let instance = instance.expect("a launch has a member").for_members(count);
        match self {
            Self::Device(client) => {
                launcher.launch(CubeCount::Static(blocks as u32, 1, 1), instance.launched(), client)
            }
            Self::Dry(_, kernels) => {
                launcher.discard();
                kernels.push(Box::new(instance));
            }
            Self::Holding(..) => unreachable!("merged launches are not merged again"),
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
