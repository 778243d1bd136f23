//! A stand-in for CubeCL's server, which keeps launches and runs none.
//!
//! A `KernelLauncher` shows its arguments only to a server. And only a client tells CubeCL's observers, profiler and dry runs
//! of a launch, so each direct one passes through this client too.

use super::{driver::CudaServer, node::Node};
use cubecl::{
    MemoryAllocationMode,
    bytes::Bytes,
    dry_run::LaunchMode,
    future::DynFut,
    logging::ServerLogger,
    prelude::*,
    profile::ProfileDuration,
    server::{BufferBinding, *},
};
use cubecl_common::{
    device::{DeviceId, DeviceService, ServerUtilitiesHandle},
    device_handle::DeviceHandle,
};
use cubecl_environment::stream::StreamId;
use cubecl_server::{
    memory_management::{ManagedMemoryHandle, StreamMemoryReport},
    storage::{ComputeStorage, ManagedResource},
};
use std::{any::Any, fmt, mem::take, sync::Arc};

/// A kernel with its blocks and its arguments.
pub type Collected = (Box<dyn CubeKernel>, CubeCount, KernelArguments);

pub struct Collector {
    pub client: Client,
    server: DeviceHandle<StandIn>,
}

impl Collector {
    pub fn new(real: &DeviceHandle<CudaServer>) -> Option<Self> {
        let (device, utilities) = (real.service_id().device, real.utilities().downcast().ok()?);
        let (collected, nodes, failure) = Default::default();
        let new = StandIn { real: real.clone(), utilities, collected, nodes, failure };
        let client = Client::try_init(device, new).unwrap_or_else(|_| Client::load::<StandIn>(device));
        Some(Self { client, server: DeviceHandle::new(device) })
    }

    /// What was launched on its client since the last call.
    pub fn collected(&self) -> Vec<Collected> {
        self.server.submit_blocking(|server| take(&mut server.collected)).unwrap_or_default()
    }

    pub fn announce(&self, node: Node) {
        self.client.launch(Box::new(node), CubeCount::new_single(), KernelArguments::new());
    }

    /// The nodes that are yet to be launched. One that CubeCL wanted to time is not among them.
    pub fn announced(&self) -> Result<Vec<Node>, String> {
        let taken = self.server.submit_blocking(|server| (take(&mut server.nodes), server.failure.take()));
        let (nodes, failure) = taken.map_err(|error| format!("{error:?}"))?;
        failure.map_or(Ok(nodes), Err)
    }
}

struct StandIn {
    real: DeviceHandle<CudaServer>,
    utilities: Arc<ServerUtilities>,
    collected: Vec<Collected>,
    nodes: Vec<Node>,
    failure: Option<String>,
}

impl StandIn {
    /// Launches the nodes so far, and then calls the real server.
    fn in_order<T: Send + 'static>(&mut self, call: impl FnOnce(&mut CudaServer) -> T + Send) -> T {
        let launched = self.nodes.drain(..).try_for_each(|node| node.launch());
        self.failure = self.failure.take().or(launched.err());
        self.real.submit_blocking(call).expect("the device's thread is running this")
    }
}

macro_rules! never_called {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, $(_: $parameter),*) -> $result {
            unreachable!("the collector's client only launches")
        }
    )*};
}

impl Server for StandIn {
    unsafe fn launch(
        &mut self,
        kernel: Box<dyn CubeKernel>,
        blocks: CubeCount,
        arguments: KernelArguments,
        _: StreamId,
        mode: LaunchMode,
    ) {
        if !(&*kernel as &dyn Any).is::<Node>() {
            self.collected.push((kernel, blocks, arguments));
        } else if !mode.is_skipped() {
            self.nodes.extend((kernel as Box<dyn Any>).downcast().map(|node| *node));
        }
    }

    fn start_profile(&mut self, stream: StreamId) -> Result<ProfilingToken, ServerError> {
        self.in_order(|real| real.start_profile(stream))
    }

    fn end_profile(
        &mut self,
        stream: StreamId,
        token: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        self.in_order(|real| real.end_profile(stream, token))
    }

    fn logger(&self) -> Arc<ServerLogger> {
        self.utilities.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities> {
        self.utilities.clone()
    }

    never_called! {
        initialize_memory(ManagedMemoryHandle, u64, StreamId) -> Result<(), ServerError>;
        read(Vec<CopyDescriptor>, StreamId) -> DynFut<Result<Vec<Bytes>, ServerError>>;
        write(Vec<(CopyDescriptor, Bytes)>, StreamId) -> ();
        sync(Vec<BufferBinding>, StreamId) -> DynFut<Result<(), ServerError>>;
        check(Vec<BufferBinding>, StreamId) -> Result<(), ServerError>;
        flush(StreamId) -> Result<(), ServerError>;
        memory_report(StreamId) -> Option<StreamMemoryReport>;
        memory_cleanup(StreamId) -> Result<(), ServerError>;
        allocation_mode(MemoryAllocationMode, StreamId) -> ();
    }
}

impl ServerStorage for StandIn {
    type Storage = <CudaServer as ServerStorage>::Storage;

    never_called! {
        get_resource(BufferBinding, StreamId)
            -> Result<ManagedResource<<Self::Storage as ComputeStorage>::Resource>, ServerError>;
    }
}

impl ServerCommunication for StandIn {}

impl DeviceService for StandIn {
    fn init(_: DeviceId) -> Self {
        unreachable!("it is inserted before it is looked up")
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.utilities.clone()
    }
}

impl fmt::Debug for StandIn {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("StandIn")
    }
}

impl KernelMetadata for Node {
    fn name(&self) -> &'static str {
        self.site.function.name
    }

    fn id(&self) -> KernelId {
        self.site.function.id.clone()
    }

    fn address_type(&self) -> ElemType {
        self.site.function.id.address_type.unsigned_type()
    }
}

impl CubeKernel for Node {
    fn define(&self) -> KernelDefinition {
        unreachable!("the stand-in compiles nothing")
    }
}
