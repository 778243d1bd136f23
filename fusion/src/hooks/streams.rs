//! Following the streams of a device, and emptying those whose threads have ended.
//!
//! Burn has a queue for each thread, and nothing tells it or Kerf that a thread has ended. So a stream that stays idle
//! while many new ones start is taken to have ended. Its queue is run, which frees its tensors, and Burn is made to forget
//! it. A thread that was only waiting loses nothing but the rest of its window.

use crate::{execute::StreamHistory, operation::SWEEP};
use burn_cubecl::{CubeBackend, fusion::FusionCubeRuntime};
use burn_fusion::{Client, NoOp, stream::StreamId};
use burn_ir::{CustomOpIr, OperationIr, TensorIr};
use burn_std::DType;
use parking_lot::Mutex;
use std::sync::Arc;

/// A stream counts as ended once this many have started since its last operation.
const IDLE: u64 = 16;
/// Ended streams are emptied this many at a time.
const BATCH: usize = 8;

#[derive(Default)]
struct Stream {
    /// The operations in its queue.
    pending: usize,
    /// How many streams had started at its last operation.
    last_active: u64,
    is_being_emptied: bool,
    history: StreamHistory,
}

#[derive(Default)]
struct List {
    started: u64,
    all: Vec<(StreamId, Stream)>,
}

#[derive(Clone)]
pub struct Streams {
    /// It is `None` for a device that is left to Burn, whose queues stay as they are.
    device: Option<cubecl::Device>,
    list: Arc<Mutex<List>>,
}

impl Streams {
    pub fn new(device: Option<cubecl::Device>) -> Self {
        Self { device, list: Arc::default() }
    }

    /// Calls `work` with the history of the current stream.
    pub fn with_history<T>(&self, work: impl FnOnce(&mut StreamHistory) -> T) -> T {
        self.current(|stream| work(&mut stream.history))
    }

    pub fn recorded(&self) {
        self.current(|stream| {
            if stream.pending == 0 {
                stream.history.first_buffer = None;
            }
            stream.pending += 1;
        });
    }

    pub fn ran(&self, operations: usize) {
        self.current(|stream| stream.pending = stream.pending.saturating_sub(operations));
    }

    /// Whether the current stream has nothing but the block that is running.
    pub fn is_empty(&self) -> bool {
        self.current(|stream| stream.pending == 0)
    }

    fn current<T>(&self, work: impl FnOnce(&mut Stream) -> T) -> T {
        let (id, list) = (StreamId::current(), &mut *self.list.lock());
        let place =
            list.all.iter().position(|(known, _)| *known == id).unwrap_or_else(|| self.start(list, id));
        list.all[place].1.last_active = list.started;
        work(&mut list.all[place].1)
    }

    /// Returns the place of the new stream.
    fn start(&self, list: &mut List, id: StreamId) -> usize {
        list.started += 1;
        let has_ended =
            |stream: &Stream| stream.last_active + IDLE < list.started && !stream.is_being_emptied;
        match self.device.clone() {
            None => list.all.retain(|(_, stream)| !has_ended(stream)),
            Some(device) if list.all.iter().filter(|(_, stream)| has_ended(stream)).count() >= BATCH => {
                let mut ended = Vec::new();
                for (id, stream) in list.all.iter_mut().filter(|(_, stream)| has_ended(stream)) {
                    stream.is_being_emptied = true;
                    ended.push(*id);
                }
                // This thread is inside Burn's server, and so cannot call it.
                let (sweeper, list) =
                    (std::thread::Builder::new().name("kerf-sweep".to_owned()), self.list.clone());
                _ = sweeper.spawn(move || empty(&device, &list, &ended));
            }
            Some(_) => {}
        }
        list.all.push((id, Stream::default()));
        list.all.len() - 1
    }
}

fn empty(device: &cubecl::Device, list: &Mutex<List>, ended: &[StreamId]) {
    let client = Client::<FusionCubeRuntime>::load(device);
    for &id in ended {
        // Burn forgets an empty stream only when another thread drops one of its tensors.
        let tensor = id.executes(|| {
            client.sync(|| ());
            let result = TensorIr::uninit(client.create_empty_handle(), [1].into(), DType::F32);
            let operation = OperationIr::Custom(CustomOpIr::new(SWEEP, &[], &[result]));
            let tensor = client.register(id, operation, NoOp::<CubeBackend>::new());
            client.sync(|| ());
            list.lock().all.retain(|(known, _)| *known != id);
            tensor
        });
        drop(tensor);
    }
    client.flush_queue();
}
