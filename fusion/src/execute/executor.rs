//! What all of a device's windows share, and what any thread can reach: its programs and its lazy tensors.

use super::{
    copies::Copies,
    deferred::Batch,
    executable::Executable,
    failure::Tensors,
    family::Member,
    lazy::{Lazies, Lazy, Resumption, Variant},
    programs::Programs,
    run::Run,
    slot::Slot,
    tensor::copy,
};
use crate::{
    counters::TOTALS,
    device::Device,
    settings::{STAND_IN, StandIn},
    trace::{Call, Trace},
};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_ir::{BaseOperationIr, OperationIr, ShapeOpIr, TensorId, TensorIr};
use cubecl::future::block_on;
use kerf_core::launch::mark_unwritten_by;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

/// CubeCL's error gives this as the name of a kernel.
const UNWRITTEN: &str = "in place of those that compute a saved tensor again, which have failed";

pub struct Executor {
    pub device: Arc<Device>,
    pub lazies: Lazies,
    programs: Mutex<Programs>,
    pub(super) copies: Mutex<Copies>,
}

impl Executor {
    pub fn new(device: Arc<Device>) -> Arc<Self> {
        Arc::new_cyclic(|executor: &Weak<Self>| {
            let executor = executor.clone();
            // Nothing says which tensor is about to be read.
            let write_all = move |is_unread| {
                if let Some(executor) = executor.upgrade() {
                    executor
                        .lazies
                        .held()
                        .iter()
                        .filter(|lazy| lazy.is_unread() == is_unread)
                        .for_each(|lazy| executor.write(lazy));
                }
            };
            Self {
                lazies: Lazies::new(&device, write_all),
                device,
                programs: Mutex::default(),
                copies: Mutex::default(),
            }
        })
    }

    pub(super) fn executable(&self, member: &mut Member, call: Call, scalars: &[f32]) -> Arc<Executable> {
        self.programs.lock().executable(&self.device, member, call, scalars)
    }

    /// A run that is about to start.
    pub(super) fn start<'a>(
        &'a self,
        trace: &'a Trace,
        executable: &'a Arc<Executable>,
        slots: Vec<Slot>,
        scalars: Vec<f32>,
    ) -> Run<'a> {
        let (device, program) = (&self.device, executable.program());
        TOTALS.lock().merge(&program.counters);
        if let Some(StandIn::Card(_, show)) = STAND_IN.get() {
            show(&program.outline(&executable.sizes, &device.target));
        }
        Run {
            device,
            trace,
            offset: 0,
            executable,
            slots: slots.into(),
            scalars,
            batch: Batch::default(),
            copies: &self.copies,
            captured: None,
        }
    }

    /// Gives a lazy tensor its memory and its values, unless it has them.
    pub(super) fn write(&self, lazy: &Arc<Lazy>) {
        let (device, memory) = (&self.device, &lazy.tensor.handle);
        let write = || {
            let values = self.compute(lazy);
            device.backlog.as_ref().expect("only then is a tensor lazy").thread.back(memory.clone());
            match values {
                Some(values) => copy(&values, &lazy.tensor, &lazy.shape()),
                None => mark_unwritten_by(&device.client, &[memory], UNWRITTEN),
            }
            // A reader on another stream waits only for the allocation.
            _ = block_on(device.client.sync());
        };
        lazy.is_written.get_or_init(|| memory.stream.executes(write));
    }

    /// Runs the recipe of `lazy` for a window that only passes that tensor on.
    fn compute(&self, lazy: &Arc<Lazy>) -> Option<CubeFusionHandle> {
        let (shape, dtype) = (lazy.shape(), lazy.tensor.dtype);
        let [input, out] = [0, 1]
            .map(|id| TensorIr::uninit(TensorId::new(id), Vec::from_iter(1..=shape.len()).into(), dtype));
        let trace = Arc::new(Trace::new(vec![OperationIr::BaseFloat(BaseOperationIr::Reshape(ShapeOpIr {
            input,
            out,
        }))]));
        let resumption = Resumption::new(vec![(0, lazy.clone())], [TensorId::new(u64::MAX)].into_iter());
        let mut variant = Variant::new(&trace, &resumption, None)?;
        let call = Call { extents: [&[1], &shape[..]].concat(), ..Call::default() };
        let (slots, call, scalars) =
            variant.call(&self.device, &resumption, (&[Slot::Empty], &[]), (&call, &[]));
        let executable = Some(self.executable(&mut variant.member, call, &scalars))
            .filter(|executable| variant.suits(executable))?;
        let (tensors, handles, numbers, shapes_relative2global, ranges) = Default::default();
        let mut context = Tensors { tensors, handles, scalars: numbers, shapes_relative2global, ranges };
        let mut run = self.start(&trace, &executable, slots, scalars);
        run.run(&mut context, &|_| unreachable!("Burn runs nothing of a recipe")).remove(0).ok()
    }
}
