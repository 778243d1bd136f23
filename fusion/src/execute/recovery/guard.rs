//! Deciding whether a step has failed, and giving back the old values if it has.

use super::updates::{Analysis, Kind};
use crate::{
    counters,
    device::Device,
    execute::{
        failure::{Failure, Tensors},
        tensor::copy,
    },
};
use burn_backend::ops::FloatTensorOps;
use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle};
use burn_ir::{BackendIr, TensorId, TensorIr};
use burn_std::Bytes;
use cubecl::server::Handle;
use kerf_compiler::program::Topic;
use kerf_core::launch::mark_unwritten_by;
use parking_lot::Mutex;
use std::{
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// CubeCL's error gives this as the name of a kernel.
const LOSS_ERROR: &str = "in place of a loss whose backward pass failed, as it does if it cannot allocate its memory. \
    The optimizer skips this step";
const NOTICE: &str = "Kerf skipped an optimizer step, because a gradient failed, as it does if the batch does not fit. \
    The weights and the optimizer's state are as they were before that step.";

/// What became of one backward pass.
#[derive(Default)]
pub struct Verdict {
    has_failed: AtomicBool,
    is_announced: AtomicBool,
}

impl Verdict {
    /// Whether it has failed, once the device's thread has done all that it was sent.
    pub fn wait(&self, device: &Device) -> bool {
        _ = device.client.check([]);
        self.has_failed.load(Relaxed)
    }

    /// Takes `buffers` into account, and says whether it has failed.
    fn check(&self, device: &Device, buffers: &[Handle]) -> bool {
        let has_failed =
            self.has_failed.load(Relaxed) || (!buffers.is_empty() && device.client.check(buffers).is_err());
        self.has_failed.store(has_failed, Relaxed);
        has_failed
    }

    /// A loop that does not read this step's loss would not learn of it otherwise.
    fn announce(&self) {
        if !self.is_announced.swap(true, Relaxed) {
            counters::count(Topic::SkippedSteps);
            log::error!("{NOTICE}");
            _ = writeln!(std::io::stderr(), "{NOTICE}");
        }
    }
}

/// Watches one run of a window.
pub struct Guard {
    analysis: Arc<Analysis>,
    losses: Vec<TensorId>,
    verdict: Arc<Verdict>,
    /// The old tensor of each replacement, until they are known not to be needed.
    olds: Arc<Mutex<Vec<Option<CubeFusionHandle>>>>,
}

/// The decision on a window that has run.
struct Decision {
    guard: Guard,
    /// What fails the step if it has failed.
    results: Vec<Handle>,
    losses: Vec<Handle>,
    /// The new tensor of each replacement.
    news: Vec<Option<(TensorIr, CubeFusionHandle)>>,
}

impl Guard {
    /// `gradients` are among the window's inputs, and `losses` are global.
    pub fn new(
        device: &Arc<Device>,
        analysis: Arc<Analysis>,
        gradients: &[TensorId],
        losses: &[TensorId],
        verdict: &Arc<Verdict>,
        context: &Tensors,
    ) -> Self {
        let olds =
            analysis.replacements.iter().map(|replacement| handle(context, &replacement.old?).cloned());
        let olds = Arc::new(Mutex::new(olds.collect::<Vec<_>>()));
        if analysis.only_updates {
            let gradients: Vec<_> =
                gradients.iter().filter_map(|id| Some(handle(context, id)?.handle.clone())).collect();
            let (verdict, olds) = (verdict.clone(), olds.clone());
            on_device_thread(device, move |device| {
                if !verdict.check(device, &gradients) {
                    olds.lock().clear();
                }
            });
        }
        // A window of forward that only has running averages belongs to the next step, which has no verdict yet.
        let is_forward = analysis.gradients.is_empty()
            && analysis.replacements.iter().all(|replacement| replacement.kind == Kind::Average);
        let (losses, verdict) =
            if is_forward { Default::default() } else { (losses.to_vec(), verdict.clone()) };
        Self { analysis, losses, verdict, olds }
    }

    /// Whether it will ask the device about one of these results.
    pub fn watches_any(&self, mut results: impl Iterator<Item = TensorId>) -> bool {
        let Analysis { gradients, replacements, .. } = &*self.analysis;
        results
            .any(|id| gradients.contains(&id) || replacements.iter().any(|replacement| replacement.new == id))
    }

    /// The window's results are in `context` now.
    pub fn after(self, device: &Arc<Device>, context: &mut Tensors) {
        let analysis = self.analysis.clone();
        let losses: Vec<_> = self.losses.iter().filter_map(|id| context.handles.get_handle_ref(id)).collect();
        let news = analysis.replacements.iter().map(|replacement| &replacement.new);
        let results = analysis.gradients.iter().chain(news.clone()).filter_map(|id| handle(context, id));
        let results: Vec<_> = results.chain(losses.iter().copied()).collect();
        let is_known = self.verdict.has_failed.load(Relaxed)
            || results.iter().any(|result| Failure::known(device, result).is_some());
        let buffers = |tensors: Vec<&CubeFusionHandle>| {
            tensors.into_iter().map(|tensor| tensor.handle.clone()).collect()
        };
        let decision = Decision {
            results: if analysis.only_updates { Vec::new() } else { buffers(results) },
            losses: buffers(losses),
            news: news.map(|id| Some((context.tensors[id].clone(), handle(context, id)?.clone()))).collect(),
            guard: self,
        };
        if is_known {
            // Such a result may have no memory of its own. So the old tensor takes its id, which needs no memory either.
            decision.guard.verdict.wait(device);
            decision.restore(device, |tensor, _, old| {
                context.handles.register_handle(tensor.id, old.unwrap_or_else(|| zeros(device, tensor)));
            });
        } else {
            on_device_thread(device, move |device| {
                decision.restore(device, |tensor, new, old| match old {
                    Some(old) => copy(&old, new, &tensor.shape),
                    None => {
                        let zeros = vec![0; new.handle.size_in_used() as usize];
                        device.client.write(&new.handle, Bytes::from_bytes_vec(zeros));
                    }
                });
            });
        }
    }
}

impl Decision {
    /// If the step has failed, calls `give_back` with each result and the tensor that it was to replace.
    fn restore(
        self,
        device: &Device,
        mut give_back: impl FnMut(&TensorIr, &CubeFusionHandle, Option<CubeFusionHandle>),
    ) {
        let Guard { analysis, verdict, olds, .. } = &self.guard;
        if !verdict.check(device, &self.results) {
            return;
        }
        let olds = std::mem::take(&mut *olds.lock());
        for ((replacement, new), old) in analysis.replacements.iter().zip(&self.news).zip(olds) {
            if let Some((tensor, new)) = new.as_ref().filter(|_| old.is_some() == replacement.old.is_some()) {
                give_back(tensor, new, old);
            }
            if replacement.kind == Kind::Weight {
                verdict.announce();
            }
        }
        // A loss that has failed keeps its own cause.
        for loss in self.losses.iter().filter(|&loss| device.client.check([loss]).is_ok()) {
            mark_unwritten_by(&device.client, &[loss], LOSS_ERROR);
        }
    }
}

fn handle<'a>(context: &'a Tensors, relative: &TensorId) -> Option<&'a CubeFusionHandle> {
    context.handles.get_handle_ref(&context.tensors[relative].id)
}

pub fn zeros(device: &Device, like: &TensorIr) -> CubeFusionHandle {
    CubeBackend::float_tensor_handle(CubeBackend::float_zeros(
        like.shape.clone(),
        &device.id,
        like.dtype.into(),
    ))
}

/// Runs `work` after the launches so far, without waiting for them.
fn on_device_thread(device: &Arc<Device>, work: impl FnOnce(&Device) + Send + 'static) {
    let shared = device.clone();
    match &device.backlog {
        Some(backlog) => backlog.send(0, move || work(&shared)),
        None => work(device),
    }
}
