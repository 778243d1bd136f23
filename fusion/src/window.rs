//! When a window ends. A window is the run of operations that Kerf takes from Burn at one time.
//!
//! A matmul's result *waits* until an operation reads it. If an epilogue could compute that operation, Kerf's or
//! Burn's own, its result waits in turn. The window is open while anything waits:
//!
//! ```text
//! operation          waiting   state
//! p = x @ w          p         open
//! b = reshape(bias)  p         open    unrelated, so p goes on waiting
//! s = p + b          s         open
//! t = transpose(v)   s         open
//! q = s @ t          q         cut     nothing else waits: the window ends before t, which starts the next
//!
//! t = transpose(v)
//! q = s @ t          q         open
//! m = max(q)                   done    no epilogue computes this: the window ends after it
//! ```

use crate::{
    matcher::PATIENCE,
    operation::{Meaning, meaning},
};
use burn_ir::{MatmulOpIr, OperationIr, TensorId, TensorIr, TensorStatus};

/// A window ends at the next good place once it has this many matmuls.
const MATMULS: usize = 8;

#[derive(Clone, Default)]
pub struct Window {
    pub operations: Vec<OperationIr>,
    pub matmuls: usize,
    /// Results of matmuls that no operation has ended the epilogue of, and when each was made.
    waiting: Vec<(TensorId, usize)>,
    /// The operands of the last matmul, unless it shared one with the matmul before it.
    unpaired: Option<[TensorId; 2]>,
    /// The operand that the last two matmuls shared.
    shared: Option<TensorId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Open,
    /// Every epilogue has ended.
    Done,
    /// It ends in a matmul that is left, with its views, to start the next window.
    Cut,
}

impl Window {
    /// Adds `operation`, and says whether the window could end there.
    pub fn push(&mut self, operation: &OperationIr, meaning: Meaning) -> State {
        let now = self.operations.len();
        self.operations.push(operation.clone());

        let before = self.waiting.len();
        self.waiting.retain(|(id, _)| operation.inputs().all(|input| input.id != *id));
        let continues = self.waiting.len() < before;
        self.waiting.retain(|(_, since)| now - since < PATIENCE);
        let mut cuts = false;
        let result = match meaning {
            Meaning::Matmul(matmul) => {
                cuts = self.starts_afresh(&matmul);
                self.matmuls += 1;
                Some(matmul.out)
            }
            Meaning::ElementWise(step) if continues => Some(step.out),
            Meaning::View(view) if continues => Some(view.out),
            Meaning::Sum(sum) if continues && sum.is_over_batch() => Some(sum.out),
            // Without Kerf, Burn would take this into its matmul. Outside the window it could instead meet a fused
            // reduction, and one of that kernel's faults.
            Meaning::Other { .. } if continues => keeping_shape(operation),
            _ => None,
        };
        self.waiting.extend(result.map(|result| (result.id, now)));

        if self.waiting.is_empty() {
            State::Done
        } else if cuts {
            State::Cut
        } else {
            State::Open
        }
    }

    /// How many operations come before the last matmul and the views that lead up to it.
    pub fn len_when_cut(&self) -> usize {
        let operations = &self.operations;
        let is_ours = |id| operations.iter().flat_map(OperationIr::outputs).any(|tensor| tensor.id == id);
        let leads_up = |operation: &&OperationIr| match meaning(operation) {
            Meaning::View(view) => !is_ours(view.input.id),
            other => matches!(other, Meaning::Drop),
        };
        operations.len() - 1 - operations.iter().rev().skip(1).take_while(leads_up).count()
    }

    /// Whether `operation` is the last to read the output gradient that a pair of matmuls shared.
    pub fn retires_pair(&self, operation: &OperationIr) -> bool {
        operation
            .inputs()
            .any(|input| Some(input.id) == self.shared && input.status == TensorStatus::ReadWrite)
    }

    /// Whether the window is better ended just before `matmul`.
    fn starts_afresh(&mut self, matmul: &MatmulOpIr) -> bool {
        // The two gradients of a matmul share an operand, and the first one's epilogue follows the second.
        let operands = [matmul.lhs.id, matmul.rhs.id];
        self.shared = self.unpaired.into_iter().flatten().find(|id| operands.contains(id));
        let completes_pair = self.shared.is_some();
        self.unpaired = (!completes_pair).then_some(operands);
        self.matmuls > 0 && (self.waiting.is_empty() || (self.matmuls >= MATMULS && !completes_pair))
    }
}

/// The result of `operation`, if it has the shape of an input, as that of an element-wise operation does.
fn keeping_shape(operation: &OperationIr) -> Option<TensorIr> {
    operation
        .outputs()
        .next()
        .filter(|output| operation.inputs().any(|input| input.shape == output.shape))
        .cloned()
}

#[cfg(test)]
mod tests {
    use super::{State::*, *};
    use crate::stream::{Stream, last};

    fn states(stream: &Stream) -> (Vec<State>, Window) {
        let mut window = Window::default();
        let states = stream.operations.iter().map(|operation| window.push(operation, meaning(operation)));
        (states.collect(), window)
    }

    #[test]
    fn a_second_layer_starts_the_next_window_with_its_views() {
        let mut stream = Stream::default();
        let [x, w, bias, v] = stream.inputs();
        let p = stream.matmul(&x, &w);
        let s = stream.add(&last(p), &bias);
        let t = stream.transpose(&v);
        stream.matmul(&last(s), &last(t));
        let (states, window) = states(&stream);
        assert_eq!((states, window.len_when_cut()), (vec![Open, Open, Open, Cut], 2));
    }

    #[test]
    fn it_ends_where_no_epilogue_can_follow() {
        let mut stream = Stream::default();
        let [x, w] = stream.inputs();
        let p = stream.matmul(&x, &w);
        stream.floor(&x);
        let rounded = stream.floor(&p);
        stream.max(&rounded);
        assert_eq!(states(&stream).0, [Open, Open, Open, Done]);
    }

    #[test]
    fn a_result_that_nothing_reads_stops_waiting() {
        let mut stream = Stream::default();
        let [x, w] = stream.inputs();
        stream.matmul(&x, &w);
        (0..PATIENCE).for_each(|_| _ = stream.floor(&x));
        assert_eq!(states(&stream).0.iter().position(|&state| state == Done), Some(PATIENCE));
    }

    #[test]
    fn a_full_window_is_not_cut_between_two_matmuls_that_share_an_operand() {
        let mut stream = Stream::default();
        for pair in 0..MATMULS / 2 + 1 {
            let [gradient, w, x] = stream.inputs();
            stream.matmul(&gradient, &w);
            if pair > 0 {
                stream.matmul(&x, &gradient);
            }
        }
        let [a, b] = stream.inputs();
        stream.matmul(&a, &b);
        assert_eq!(states(&stream).0[MATMULS - 1..], [Open, Open, Cut]);
    }
}
