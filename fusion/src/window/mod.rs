//! Where a window can end. A window is the run of operations that Kerf takes from Burn at one time.
//!
//! The cut points depend only on the operations so far, so windows repeat from step to step. A window can end just before:
//!
//! - a matmul, unless an earlier one's result still *waits* for its epilogue, or few have followed in a loop or after one of a single row;
//! - an optimizer's first update after a backward pass, and whatever follows its last update or a group of updates;
//! - an upload, if it holds several already.
//!
//! A window goes on all the same while it has a *saved tensor*: a statistic of rows or a dropout mask that something has
//! read and the program still holds, as autodiff does until backward. So forward and backward are one window, and what
//! backward needs of a norm or a softmax can be computed again and not stored. Attention's [`weights`] count as saved too.
//! So, for a while, does a product of selected rows: that is an expert, and the layer's other experts can share its launch.
//! So does a scatter, because the next one may share its sort. The window also passes the matmuls of a [`training`] step.
//! [`budget`] and [`variants`] can end a window sooner.
//!
//! ```text
//! operation          waiting   saved   a window can end before it
//! p = x @ w          p
//! s = p + b          s
//! q = s @ v          q                 yes: s has found its reader
//! l = sum(q, 1)
//! y = q / l                    l       autodiff keeps l
//! z = y @ u          z         l       only if long windows do not repeat
//! ```

pub mod budget;
mod training;
pub mod variants;
mod weights;

use crate::operation::{ElementWise, Meaning, ONE, is_integer, meaning};
use burn_ir::{BaseOperationIr, MatmulOpIr, OperationIr, TensorId, TensorStatus};
use burn_std::Distribution;
use std::collections::HashSet;
use training::Training;
use weights::Weights;

/// A window can end at the next good place once it has this many matmuls, updates or uploads.
const MATMULS: usize = 8;
/// The same for matmuls and uploads if the first matmul has one row, as in generation. Such a kernel takes less time than a window costs the host.
const ONE_ROW_MATMULS: usize = 28;
/// The same in an unrolled loop. Several of its steps then share their GEMMs, and its windows still repeat at any length.
const LOOP_MATMULS: usize = 64;
const UPDATES: usize = 64;
const UPLOADS: usize = 4;
/// The operations for which a result waits for a reader. An activation's derivative comes some twenty after the input
/// gradient that it multiplies.
const PATIENCE: usize = 48;
/// A window may end after this many operations with no optimizer update and no change to the saved tensors. It must end
/// after twice as many.
const QUIET: usize = 512;
const LOOP_QUIET: usize = QUIET + QUIET / 2;
const MAX_OPERATIONS: usize = 1 << 15;

#[derive(Clone, Default)]
pub struct Window {
    pub operations: Vec<OperationIr>,
    /// The window's tensors that the program still holds.
    alive: HashSet<TensorId>,
    matmuls: usize,
    /// Whether the first has one row.
    has_one_row: bool,
    updates: usize,
    uploads: usize,
    /// Results of matmuls that no operation has ended the epilogue of, and when each was made.
    waiting: Vec<(TensorId, usize)>,
    /// The operands of the last matmul, unless it shared one with the matmul before it.
    unpaired: Option<[TensorId; 2]>,
    /// The result of the last operation that is no drop, if it looks like a parameter's update.
    updated: Option<TensorId>,
    last_update: usize,
    training: Training,
    /// The operations before the optimizer's, while only its first update has followed a backward pass.
    before_optimizer: Option<usize>,
    /// The tensors that count as saved once they are read and kept.
    statistics: HashSet<TensorId>,
    saved: HashSet<TensorId>,
    /// It is `None` unless attention is fused.
    weights: Option<Weights>,
    /// When the saved tensors last changed.
    last_change: Option<usize>,
    /// The rows that were last selected from a tensor, and when such rows were last multiplied or scattered.
    selected: Option<TensorId>,
    last_expert: Option<usize>,
    /// The numbers of rows that were scattered. With several, work on that many rows is an expert's too.
    scattered_rows: HashSet<usize>,
}

/// What lies before an operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Inside,
    /// A cut point that the window had better pass, for a saved tensor or for a result that may yet find its epilogue.
    Passable,
    End,
}

impl Window {
    pub fn new(fuses_attention: bool) -> Self {
        Self { weights: fuses_attention.then(Weights::default), ..Self::default() }
    }

    /// Adds `operation`, and says whether the window could have ended before it.
    pub fn push(&mut self, operation: &OperationIr, meaning: &Meaning) -> Place {
        let now = self.operations.len();
        let quiet = now - self.last_change.unwrap_or(0).max(self.last_update);
        let is_waiting = |id| self.waiting.iter().any(|(waiting, _)| *waiting == id);
        self.training.follow(operation, meaning, &self.alive, is_waiting);
        let product = self.follow_products(operation, meaning);
        let longest = if self.training.is_loop() { LOOP_QUIET } else { QUIET };
        let is_quiet = quiet >= longest && !self.training.may_be_updating(operation, meaning);
        let is_boundary = self.follow_updates(operation, meaning) | self.is_break(meaning) | is_quiet;
        let place = match if is_boundary { Place::End } else { product } {
            _ if now == 0 => Place::Inside,
            _ if quiet >= 2 * QUIET || now >= MAX_OPERATIONS => Place::End,
            Place::End if !self.saved.is_empty() || self.awaits_weights() || self.awaits_experts() => {
                Place::Passable
            }
            Place::End
                if !is_boundary
                    && matches!(meaning, Meaning::Matmul(matmul) if self.training.passes(matmul)) =>
            {
                Place::Passable
            }
            place => place,
        };
        self.before_optimizer.take_if(|_| self.updates > 0 && place != Place::End);
        self.follow_saved(operation, meaning);
        self.follow_experts(operation, meaning);
        if let Some(weights) = &mut self.weights {
            weights.follow(operation, meaning, &self.statistics);
        }
        for input in operation.inputs().filter(|input| input.status == TensorStatus::ReadWrite) {
            self.alive.remove(&input.id);
        }
        self.alive.extend(operation.outputs().map(|output| output.id));
        self.operations.push(operation.clone());
        if self.updates == 0 && !matches!(meaning, Meaning::Drop) {
            self.before_optimizer =
                self.updated.and_then(|_| self.training.before_optimizer(&self.operations));
        }
        place
    }

    /// Whether the program has dropped all that the window makes. No read will then end it, and its thread may be ending.
    pub fn is_abandoned(&self) -> bool {
        self.alive.is_empty()
    }

    /// Whether it has tensors that a backward pass is yet to read, and no update.
    pub fn is_in_mid_step(&self) -> bool {
        self.updates == 0 && (!self.saved.is_empty() || self.awaits_weights())
    }

    /// How many operations come before the optimizer's first update, or else before the last one and the views of other
    /// windows' tensors that lead up to it.
    pub fn len_when_cut(&self) -> usize {
        self.before_optimizer.unwrap_or_else(|| self.len_before_views(self.operations.len() - 1).max(1))
    }

    /// How many of the first `length` operations come before the views of other windows' tensors that end them.
    fn len_before_views(&self, length: usize) -> usize {
        let operations = &self.operations[..length];
        let is_ours = |id| operations.iter().flat_map(OperationIr::outputs).any(|tensor| tensor.id == id);
        let leads_up = |operation: &&OperationIr| matches!(meaning(operation), Meaning::View(view) if !is_ours(view.input.id));
        length - operations.iter().rev().take_while(leads_up).count()
    }

    /// Stop waiting for attention's weights once the optimizer starts, since the program is keeping them.
    fn awaits_weights(&self) -> bool {
        self.updates == 0 && self.weights.as_ref().is_some_and(Weights::are_alive)
    }

    fn awaits_experts(&self) -> bool {
        self.updates == 0 && self.last_expert.is_some_and(|since| self.operations.len() - since < PATIENCE)
    }

    fn follow_experts(&mut self, operation: &OperationIr, meaning: &Meaning) {
        match (operation, meaning) {
            (OperationIr::BaseFloat(BaseOperationIr::Select(rows)), _) => self.selected = Some(rows.out.id),
            (_, Meaning::Matmul(matmul)) if self.selected == Some(matmul.lhs.id) => {
                self.last_expert = Some(self.operations.len());
            }
            (OperationIr::BaseFloat(BaseOperationIr::SelectAssign(scatter)), _) => {
                self.scattered_rows.insert(scatter.indices.shape[0]);
                self.last_expert = Some(self.operations.len())
            }
            _ if self.scattered_rows.len() > 1
                && operation
                    .inputs()
                    .any(|input| input.shape.len() == 2 && self.scattered_rows.contains(&input.shape[0])) =>
            {
                self.last_expert = Some(self.operations.len())
            }
            _ => {}
        }
    }

    /// What lies before `operation`, as far as matmuls decide it.
    fn follow_products(&mut self, operation: &OperationIr, meaning: &Meaning) -> Place {
        let (now, before) = (self.operations.len(), self.waiting.len());
        self.waiting.retain(|(id, _)| operation.inputs().all(|input| input.id != *id));
        let continues = self.waiting.len() < before;
        self.waiting.retain(|(_, since)| now - since < PATIENCE);
        let (result, place) = match meaning {
            Meaning::Matmul(matmul) => (Some(&matmul.out), self.before_matmul(matmul)),
            Meaning::ElementWise(step) if continues => (Some(&step.out), Place::Inside),
            Meaning::View(view) if continues => (Some(&view.out), Place::Inside),
            Meaning::Reduce(sum) if continues && sum.is_over_batch() => (sum.out.as_ref(), Place::Inside),
            _ => (None, Place::Inside),
        };
        self.waiting.extend(result.map(|result| (result.id, now)));
        place
    }

    fn before_matmul(&mut self, matmul: &MatmulOpIr) -> Place {
        // The two gradients of a matmul share an operand, and the first one's epilogue follows the second.
        let operands = [matmul.lhs.id, matmul.rhs.id];
        let completes_pair = self.unpaired.into_iter().flatten().any(|id| operands.contains(&id));
        self.unpaired = (!completes_pair).then_some(operands);
        self.matmuls += 1;
        self.has_one_row |= self.matmuls == 1 && matmul.lhs.shape[matmul.lhs.shape.len() - 2] == ONE;
        // A call that starts after another's drops gets the same windows as the first, and so the same bits.
        let before = self.len_before_views(self.operations.len());
        let is_new_call = matches!(self.operations[..before].last(), Some(OperationIr::Drop(_))) && {
            let mut made = self.operations[..before].iter().flat_map(OperationIr::outputs);
            made.all(|tensor| !operands.contains(&tensor.id))
        };
        match (self.matmuls, completes_pair) {
            (1, _) => Place::Inside,
            (..=ONE_ROW_MATMULS, false) if self.has_one_row && !is_new_call => Place::Passable,
            (..=LOOP_MATMULS, _)
                if self.training.may_repeat(matmul) && !is_new_call && self.operations.len() < LOOP_QUIET =>
            {
                Place::Passable
            }
            _ if self.waiting.is_empty() => Place::End,
            (_, true) => Place::Inside,
            (matmuls, _) if matmuls > MATMULS || is_new_call => Place::End,
            _ => Place::Passable,
        }
    }

    /// Whether `operation` follows an update, and enough lies behind it.
    fn follow_updates(&mut self, operation: &OperationIr, meaning: &Meaning) -> bool {
        if matches!(meaning, Meaning::Drop) {
            return false;
        }
        let follows = self.updated.is_some_and(|updated| operation.inputs().all(|input| input.id != updated));
        if follows {
            self.updates += 1;
            self.last_update = if self.saved.is_empty() { self.operations.len() } else { self.last_update };
        }
        self.updated = self.training.updated(self.operations.last(), operation, meaning, &self.alive);
        let follows_backward =
            self.matmuls > 0 || self.last_change.is_some() || self.before_optimizer.is_some();
        follows && (self.updates >= UPDATES || follows_backward)
    }

    /// Whether an operation of this kind starts other work than the window has had.
    fn is_break(&mut self, meaning: &Meaning) -> bool {
        // Autodiff drops its unused branches in an order that differs from step to step.
        let is_after_backward = self.last_change.is_some()
            && self.saved.is_empty()
            && self.operations.len() > QUIET
            && !self.training.has_taken_state();
        match meaning {
            Meaning::Upload => {
                self.uploads += 1;
                self.uploads > if self.has_one_row { ONE_ROW_MATMULS } else { UPLOADS } || self.updates > 0
            }
            Meaning::Drop => {
                is_after_backward && matches!(self.operations.last(), Some(OperationIr::Drop(_)))
            }
            Meaning::Matmul(_)
            | Meaning::Attention(_)
            | Meaning::Convolution(_)
            | Meaning::Indexing(_)
            | Meaning::Random(..)
            | Meaning::Other { .. } => self.updates > 0,
            Meaning::ElementWise(step) => self.updates > 0 && is_integer(step.dtype()),
            Meaning::Reduce(reduce) => self.updates > 0 && reduce.axes.is_some(),
            _ => false,
        }
    }

    fn follow_saved(&mut self, operation: &OperationIr, meaning: &Meaning) {
        let made = match meaning {
            Meaning::Reduce(reduce) if reduce.axes.is_some() && !is_integer(reduce.input.dtype) => {
                reduce.out.as_ref()
            }
            Meaning::View(view) => self.statistics.contains(&view.input.id).then_some(&view.out),
            Meaning::Random(mask, Distribution::Bernoulli(_)) => Some(mask),
            Meaning::ElementWise(ElementWise { tensors, out, .. }) => (!tensors.is_empty()
                && tensors.iter().all(|tensor| self.statistics.contains(&tensor.id)))
            .then_some(out),
            _ => None,
        };
        self.statistics.extend(made.map(|made| made.id));
        for input in operation.inputs().filter(|input| self.statistics.contains(&input.id)) {
            let is_kept = input.status == TensorStatus::ReadOnly;
            let has_changed =
                if is_kept { self.saved.insert(input.id) } else { self.saved.remove(&input.id) };
            if has_changed {
                self.last_change = Some(self.operations.len());
            }
        }
    }
}

#[cfg(test)]
mod tests;
