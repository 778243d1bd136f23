//! Launching kernels on CUDA without CubeCL's work for each, in order with its stream.
//!
//! | File | Job |
//! |---|---|
//! | `graph` | launches a batch that repeats as one graph |
//! | `template` | a plan's launches, with places for a call's buffers and scalars |
//! | `collector` | a stand-in for CubeCL's server, which shows a launch's arguments |
//! | `stream` | finds the driver's handle of a CubeCL stream |
//! | `node`, `tensor_map`, `driver` | one launch, as the driver takes it |

mod collector;
mod driver;
mod graph;
mod node;
mod stream;
mod template;
mod tensor_map;

pub use graph::Graph;
pub use template::Template;

use super::planned::{Buffers, Planned};
use crate::compile::cuda::handoff;
use collector::Collector;
use cubecl::{
    prelude::{Client, KernelId},
    server::{Handle, ServerStorage},
};
use cubecl_common::device_handle::DeviceHandle;
use cubecl_environment::stream::StreamId;
use driver::{CudaServer, Driver, allocation, fall_back};
use node::Function;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::{collections::HashMap, sync::Arc};
use stream::Streams;

/// Direct launches on one device. All but [`Self::of`] must be called on [its thread](super::DeviceThread).
pub struct Direct {
    client: Client,
    server: DeviceHandle<CudaServer>,
    collector: Collector,
    driver: Driver,
    streams: Mutex<Streams>,
    functions: Mutex<HashMap<KernelId, Option<Arc<Function>>>>,
}

impl Direct {
    /// `None` unless `client` is CUDA's, with a driver that can say what arguments a kernel takes.
    pub fn of(client: &Client) -> Option<Self> {
        handoff::architecture(client)?;
        let Some(driver) = Driver::find() else {
            return fall_back("the driver is older than CUDA 12.4");
        };
        let server = DeviceHandle::<CudaServer>::new(client.service_id().device);
        let (collector, (streams, functions)) = (Collector::new(&server)?, Default::default());
        Some(Self { client: client.clone(), server, collector, driver, streams, functions })
    }

    /// `None` if CubeCL must launch `plan`. Its kernels must have run.
    pub fn template(&self, plan: &dyn Planned) -> Option<Template> {
        // This makes the device's context current, which loading a function needs.
        self.streams.lock().current(&self.client, &self.server)?;
        Template::new(plan, &self.client, &self.collector, |kernel, parameters| {
            let load = || {
                let function = Function::load(&self.driver, &self.client, kernel.clone(), parameters);
                function.map(Arc::new).map_or_else(|cause| fall_back(&cause), Some)
            };
            self.functions.lock().entry(kernel.id()).or_insert_with(load).clone()
        })
    }

    /// Launches `batch` in order. `graph` must be the same object only for batches with the same templates.
    ///
    /// Returns `None`, and launches nothing, if CubeCL must do it: only that passes on the failure of a buffer. After an error
    /// the outputs have no values.
    pub fn launch(&self, batch: &[(&Template, Buffers)], graph: &mut Graph) -> Option<Result<(), String>> {
        let client = &self.client;
        batch.iter().all(|(template, buffers)| template.sizes.fit(client, buffers)).then_some(())?;
        let stream = self.streams.lock().current(client, &self.server)?;
        // Each step waits for the one before it, so all can share a workspace.
        let workspace = batch.iter().map(|(template, _)| template.workspace).max().filter(|&bytes| bytes > 0);
        let workspace = workspace.map(|bytes| client.empty(bytes));
        let handles = batch.iter().flat_map(|(_, buffers)| buffers.inputs.iter().chain(buffers.outputs));
        let handles = Vec::from_iter(handles.copied().chain(&workspace));

        // An allocation may move other buffers, so none comes between here and the launches.
        let bases = self.bases(&handles)?;
        let address = |handle: &Handle| bases[&allocation(handle)] + handle.offset_start.unwrap_or(0);
        let workspace = workspace.as_ref().map_or(0, address);
        for (template, Buffers { inputs, outputs, scalars }) in batch {
            let buffers = inputs.iter().chain(*outputs).map(|handle| address(handle));
            let addresses: SmallVec<[u64; 16]> = buffers.chain([workspace]).collect();
            template.nodes(&addresses, scalars, stream).for_each(|node| self.collector.announce(node));
        }
        let outcome = self.collector.announced().and_then(|nodes| graph.launch(&self.driver, nodes));

        // CubeCL keeps another stream's buffer from reuse until the work before this call has ended.
        let foreign = handles.into_iter().filter(|handle| handle.stream != StreamId::current());
        self.bases(&Vec::from_iter(foreign));
        Some(outcome)
    }

    /// The address of each handle's allocation, unless one has failed. The current stream waits for those of other streams.
    fn bases(&self, handles: &[&Handle]) -> Option<HashMap<usize, u64>> {
        let (service, stream) = (self.client.service_id(), StreamId::current());
        let find = |server: &mut CudaServer| {
            let mut bases = HashMap::with_capacity(handles.len());
            for &handle in handles {
                if let std::collections::hash_map::Entry::Vacant(base) = bases.entry(allocation(handle)) {
                    let mut whole = Some(handle.clone()).filter(|handle| handle.service == service)?;
                    (whole.offset_start, whole.offset_end) = (None, None);
                    base.insert(server.get_resource(whole.binding(), stream).ok()?.resource().ptr);
                }
            }
            Some(bases)
        };
        self.server.submit_blocking(find).ok()?
    }
}
