//! A client that calls Kerf before each allocation. CubeCL has no other way to hear that a tensor is about to be read.

use super::thread::DeviceThread;
use cubecl::{
    prelude::Client,
    server::{Handle, MemoryLayout, MemoryLayoutDescriptor, MemoryLayoutPolicy, Server, ServerUtilities},
};
use cubecl_common::{device::ServiceId, device_handle::DeviceHandle};
use cubecl_environment::stream::StreamId;
use std::{mem::offset_of, sync::Arc};

/// The private fields of a [`Client`], in CubeCL's pinned version.
struct Fields {
    #[expect(dead_code, reason = "the client reads it")]
    device: DeviceHandle<dyn Server>,
    utilities: Arc<ServerUtilities>,
    #[expect(dead_code, reason = "the client reads it")]
    stream_id: Option<StreamId>,
}

struct Policy<F> {
    hook: F,
    real: Arc<ServerUtilities>,
}

impl<F: Fn() + Send + Sync + 'static> MemoryLayoutPolicy for Policy<F> {
    fn apply(
        &self,
        service: ServiceId,
        stream: StreamId,
        descriptors: &[MemoryLayoutDescriptor],
    ) -> (Handle, Vec<MemoryLayout>) {
        (self.hook)();
        self.real.layout_policy.apply(service, stream, descriptors)
    }
}

impl DeviceThread {
    /// A client like `client`, which is this device's, that calls `hook` on the caller's thread before it allocates. It
    /// moves tensors to other devices through the host. `None` if a client does not lie in memory as expected.
    pub fn hooked_client(&self, client: &Client, hook: impl Fn() + Send + Sync + 'static) -> Option<Client> {
        let real: Arc<ServerUtilities> = self.server.utilities().downcast().ok()?;
        // SAFETY: the place is inside the client, whose size `transmute` checks below. Any bits are an address.
        let address = |at: *const u8| unsafe { at.cast::<usize>().read_unaligned() };
        let field = std::ptr::from_ref(client).cast::<u8>().wrapping_add(offset_of!(Fields, utilities));
        if address(field) != address(std::ptr::from_ref(&real).cast()) {
            return None;
        }
        let (mut utilities, _) = ServerUtilities::init(
            real.service,
            real.name,
            real.properties.as_ref().clone(),
            real.target_properties.as_ref().clone(),
            real.logger.clone(),
            Policy { hook, real: real.clone() },
        );
        utilities.captures = real.captures.clone();
        let fields = Fields { device: self.server.clone(), utilities: Arc::new(utilities), stream_id: None };
        // SAFETY: the two have the same fields in the same order, and one compiler lays them out. The check above found
        // the middle field in its place, and the other two differ in size.
        Some(unsafe { std::mem::transmute::<Fields, Client>(fields) })
    }
}
