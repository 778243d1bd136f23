//! Following the streams of a device, and emptying those whose threads have ended.
//!
//! Burn has a queue for each thread, and nothing tells it or Kerf that a thread has ended. So a stream that stays idle
//! while many new ones start is taken to have ended. Its queue is run, which frees its tensors, and Burn is made to forget
//! it. A thread that was only waiting loses nothing but the rest of its window.

use crate::{operation::SWEEP, recovery::Step};
use burn_cubecl::{CubeBackend, fusion::FusionCubeRuntime};
use burn_fusion::{Client, NoOp, stream::StreamId};
use burn_ir::{CustomOpIr, OperationIr, TensorIr};
use burn_std::DType;
use std::cell::RefCell;

/// A stream counts as ended once this many have started since its last operation.
const IDLE: u64 = 16;
/// Ended streams are emptied this many at a time.
const BATCH: usize = 8;

/// What Kerf remembers of a stream between its windows.
#[derive(Default)]
pub struct Stream {
    /// The operations in its queue.
    pending: usize,
    /// How many streams had started at its last operation.
    last_active: u64,
    is_being_emptied: bool,
    pub step: Step,
    /// The number of the first buffer that was allocated since its queue was last empty, if a capture has asked.
    pub first_buffer: Option<usize>,
}

#[derive(Default)]
struct Streams {
    device: Option<cubecl::Device>,
    started: u64,
    all: Vec<(StreamId, Stream)>,
}

thread_local! {
    /// Each device records on a thread of its own.
    static STREAMS: RefCell<Streams> = RefCell::default();
}

/// Says that this thread records for `device`, which Kerf compiles for.
pub fn watch(device: &cubecl::Device) {
    STREAMS.with_borrow_mut(|streams| streams.device = Some(device.clone()));
}

/// Calls `work` with the current stream.
pub fn current<T>(work: impl FnOnce(&mut Stream) -> T) -> T {
    let id = StreamId::current();
    STREAMS.with_borrow_mut(|streams| {
        let place = streams.all.iter().position(|(own, _)| *own == id).unwrap_or_else(|| streams.start(id));
        let stream = &mut streams.all[place].1;
        stream.last_active = streams.started;
        work(stream)
    })
}

pub fn recorded() {
    current(|stream| {
        if stream.pending == 0 {
            stream.first_buffer = None;
        }
        stream.pending += 1;
    });
}

pub fn ran(operations: usize) {
    current(|stream| stream.pending = stream.pending.saturating_sub(operations));
}

impl Streams {
    /// Returns the place of the new stream.
    fn start(&mut self, id: StreamId) -> usize {
        self.started += 1;
        let has_ended =
            |stream: &Stream| stream.last_active + IDLE < self.started && !stream.is_being_emptied;
        match &self.device {
            None => self.all.retain(|(_, stream)| !has_ended(stream)),
            Some(device) if self.all.iter().filter(|(_, stream)| has_ended(stream)).count() >= BATCH => {
                let mut ended = Vec::new();
                for (id, stream) in self.all.iter_mut().filter(|(_, stream)| has_ended(stream)) {
                    stream.is_being_emptied = true;
                    ended.push(*id);
                }
                // This thread is inside Burn's server, and so cannot call it.
                let device = device.clone();
                _ = std::thread::Builder::new()
                    .name("kerf-sweep".to_owned())
                    .spawn(move || empty(&device, &ended));
            }
            Some(_) => {}
        }
        self.all.push((id, Stream::default()));
        self.all.len() - 1
    }
}

fn empty(device: &cubecl::Device, ended: &[StreamId]) {
    let client = Client::<FusionCubeRuntime>::load(device);
    for &id in ended {
        // Burn forgets an empty stream only when another thread drops one of its tensors.
        let tensor = id.executes(|| {
            client.sync(|| ());
            let result = TensorIr::uninit(client.create_empty_handle(), [1].into(), DType::F32);
            let operation = OperationIr::Custom(CustomOpIr::new(SWEEP, &[], &[result]));
            let tensor = client.register(id, operation, NoOp::<CubeBackend>::new());
            client.sync(move || STREAMS.with_borrow_mut(|streams| streams.all.retain(|(own, _)| *own != id)));
            tensor
        });
        drop(tensor);
    }
    client.flush_queue();
}
