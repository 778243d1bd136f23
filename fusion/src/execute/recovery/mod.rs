//! Keeping the weights and the optimizer's state when a step fails, as it does if its batch does not fit.
//!
//! An update of a failed gradient would fail too, and the old weight is gone by then. So once a gradient has failed, every
//! update of that step gives its old value instead, and the step's loss carries the error.
//!
//! Only the device's thread learns at once that a launch found no memory, and waiting for it would cost every step. So that
//! thread holds the old values and decides. It lets go of them before the updates run, if all gradients are whole.

mod guard;
mod updates;

pub use guard::Guard;
pub use updates::Updates;

use super::failure::Tensors;
use crate::{device::Device, trace::Trace};
use burn_ir::{TensorId, TensorIr};
use guard::{Verdict, zeros};
use std::{collections::HashSet, sync::Arc};
use updates::{Situation, Stage};

/// Where a stream is in its training step. The ids are Burn's global ones.
#[derive(Default)]
pub struct Step {
    stage: Stage,
    /// The last tensor of one element.
    scalar: Option<TensorId>,
    losses: Vec<TensorId>,
    gradients: HashSet<TensorId>,
    /// How many of those were alive when that was last checked.
    alive: usize,
    survivors: Vec<TensorIr>,
    verdict: Arc<Verdict>,
}

impl Step {
    /// Follows a window that is about to run. Returns what must see its results, if anything must.
    pub fn before(
        &mut self,
        device: &Arc<Device>,
        trace: &Trace,
        updates: &mut Updates,
        context: &mut Tensors,
    ) -> Option<Guard> {
        let inputs = trace.inputs.iter().map(|input| input.id).filter(|_| !self.gradients.is_empty());
        let gradients = inputs.filter(|id| self.gradients.contains(&context.tensors[id].id)).collect();
        let situation = Situation { gradients, stage: self.stage };
        let analysis = updates.analysis(trace, &situation);
        if analysis.ends_step {
            self.gradients.clear();
            self.clear_survivors(device, context);
        }
        let global = |id: &TensorId| context.tensors[id].id;
        if analysis.has_seed {
            self.verdict = Arc::default();
            self.losses =
                analysis.losses.iter().filter_map(|loss| loss.as_ref().map(global).or(self.scalar)).collect();
        }
        let is_in_backward = !analysis.gradients.is_empty() && !analysis.stage.has_updated;
        self.stage = analysis.stage;
        self.scalar = analysis.scalar.as_ref().map(global).or(self.scalar);
        self.survivors.extend(analysis.survivors.iter().map(|id| context.tensors[id].clone()));
        // Burn drops most tensors without a window.
        if self.gradients.len() > 2 * self.alive + 1024 {
            self.gradients.retain(|id| context.handles.has_handle(id));
            self.survivors.retain(|tensor| context.handles.has_handle(&tensor.id));
            self.alive = self.gradients.len();
        }
        self.gradients.extend(analysis.gradients.iter().map(global));

        if !is_in_backward && analysis.replacements.is_empty() {
            return None;
        }
        Some(Guard::new(device, analysis, &situation.gradients, &self.losses, &self.verdict, context))
    }

    /// A gradient of a skipped step that is still alive has become an optimizer's state, which must start at zero.
    fn clear_survivors(&mut self, device: &Device, context: &mut Tensors) {
        let mut survivors = std::mem::take(&mut self.survivors);
        survivors.retain(|tensor| context.handles.has_handle(&tensor.id));
        if !survivors.is_empty() && self.verdict.wait(device) {
            survivors
                .iter()
                .for_each(|tensor| context.handles.register_handle(tensor.id, zeros(device, tensor)));
        }
    }
}
