//! Handing work to a device's own thread.
//!
//! CubeCL sends each allocation and each launch there as a task, through a channel of 64. So a caller that launches a
//! whole step waits for nearly all of it. Work that is sent as one task runs while the caller goes on.

use cubecl::{
    prelude::Client,
    server::{Handle, Server},
};
use cubecl_common::{
    device::{DeviceId, DeviceService, ServerUtilitiesHandle},
    device_handle::DeviceHandle,
};
use cubecl_environment::stream::StreamId;
use std::sync::Arc;

/// Runs `work` on the thread of `device`, after what that has been sent. This starts the thread and not the device, and
/// the thread takes `work` up only at the next call that waits for it.
pub fn send_to(device: DeviceId, work: impl FnOnce() + Send + 'static) {
    DeviceHandle::<Idle>::new(device).submit(|_| work());
}

/// The thread of a client's device.
#[derive(Clone)]
pub struct DeviceThread {
    /// Work that runs as the server could not call the client.
    idle: DeviceHandle<Idle>,
    pub(super) server: DeviceHandle<dyn Server>,
    alignment: u64,
}

impl DeviceThread {
    /// `None` on a runtime whose server Kerf cannot name, and where there are no threads.
    pub fn of(client: &Client) -> Option<Self> {
        let server = None;
        #[cfg(feature = "cuda")]
        let server = server.or_else(|| server_of::<cubecl::cuda::CudaRuntime>(client));
        #[cfg(feature = "wgpu")]
        let server = server.or_else(|| server_of::<cubecl::wgpu::WgpuRuntime>(client));
        let server = server.filter(|_| !DeviceHandle::<Idle>::is_blocking())?;
        let idle = DeviceHandle::new(client.service_id().device);
        Some(Self { idle, server, alignment: client.properties().memory.alignment })
    }

    /// A buffer like one from `Client::empty`, which has no memory until it is [backed](Self::back).
    pub fn promise(&self, bytes: usize) -> Handle {
        let whole = (bytes as u64).next_multiple_of(self.alignment);
        Handle::new(self.server.service_id(), StreamId::current(), whole).offset_end(whole - bytes as u64)
    }

    /// Finds the memory for a promised buffer. If there is none, reading the buffer is the error.
    pub fn back(&self, buffer: Handle) {
        let (bytes, stream) = (buffer.size(), buffer.stream);
        self.server.submit(move |server| _ = server.initialize_memory(buffer.memory, bytes, stream));
    }

    /// Queues `work`, in order with the client's calls. Its own calls of the client run at once.
    pub fn send(&self, work: impl FnOnce() + Send + 'static) {
        self.idle.submit(|_| work());
    }

    /// Starts what is queued. The thread would otherwise wait for 32 tasks.
    pub fn flush(&self) {
        self.idle.flush_queue();
    }
}

#[cfg(any(feature = "cuda", feature = "wgpu"))]
fn server_of<R: cubecl_server::runtime::Runtime>(client: &Client) -> Option<DeviceHandle<dyn Server>> {
    fn cast<S: Server>(service: &mut dyn std::any::Any) -> &mut dyn Server {
        service.downcast_mut::<S>().expect("the service is looked up by its type")
    }
    let service = client.service_id();
    let is_its = service.service == std::any::TypeId::of::<R::Server>();
    is_its.then(|| DeviceHandle::<R::Server>::new(service.device).seen_as(cast::<R::Server>))
}

/// A service that does nothing.
struct Idle;

impl DeviceService for Idle {
    fn init(_: DeviceId) -> Self {
        Self
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        Arc::new(())
    }
}
