//! Growing one matmul's epilogue along the data flow.

use super::flow::Flow;
use crate::operation::{ElementWise, Meaning, ViewKind, fits_epilogue};
use burn_ir::{MatmulOpIr, TensorId, TensorIr};
use burn_std::Shape;
use kerf_gemm::limits;
use std::collections::{BTreeSet, HashMap};

/// What one launch can hold on a device.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Inputs and outputs of the epilogue together.
    pub tensors: usize,
    /// Whether sums over rows become GEMMs too.
    pub sums_rows: bool,
}

/// The operations for which a result waits for a consumer. An activation's derivative comes some twenty
/// after the input gradient that it multiplies.
pub const PATIENCE: usize = 48;

/// An operation becomes a handful of nodes and at most two scalars, so this many always fit.
const MAX_OPERATIONS: usize = 32;

/// A matmul with all that it absorbed.
#[derive(Clone, Debug)]
pub struct Fused {
    pub matmul: MatmulOpIr,
    /// The accumulator: the matmul's output, or its sum over batch axes.
    pub product: TensorIr,
    /// The values of the epilogue, each after those it uses.
    pub terms: Vec<Term>,
    pub outputs: Vec<Stored>,
}

#[derive(Clone, Debug)]
pub enum Term {
    Accumulator,
    /// A tensor from outside, and a tensor of the shape that it is broadcast to.
    Leaf {
        tensor: TensorIr,
        domain: TensorIr,
    },
    /// An operation, and the terms that are its tensor arguments.
    Apply {
        operation: ElementWise,
        arguments: Vec<usize>,
    },
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub term: usize,
    /// The tensors that it is: more than one if it lives on in several shapes.
    pub tensors: Vec<TensorIr>,
    /// Its axes from the outermost in, if a later reshape is free only in that order.
    pub axis_order: Option<Vec<usize>>,
}

impl Fused {
    /// The matmul alone.
    pub fn plain(matmul: &MatmulOpIr) -> Self {
        let stored = Stored { term: 0, tensors: vec![matmul.out.clone()], axis_order: None };
        Self {
            matmul: matmul.clone(),
            product: matmul.out.clone(),
            terms: vec![Term::Accumulator],
            outputs: vec![stored],
        }
    }

    pub fn leaves(&self) -> impl Iterator<Item = &TensorIr> {
        self.terms
            .iter()
            .filter_map(|term| if let Term::Leaf { tensor, .. } = term { Some(tensor) } else { None })
    }

    pub fn sums_batches(&self) -> bool {
        self.product.id != self.matmul.out.id
    }

    /// The names of the operations that are computed inside the kernel.
    pub fn operation_names(&self) -> impl Iterator<Item = &'static str> {
        let applied = self.terms.iter().filter_map(|term| {
            if let Term::Apply { operation, .. } = term { Some(operation.name) } else { None }
        });
        self.sums_batches().then_some("sum").into_iter().chain(applied)
    }
}

pub struct Grown {
    pub fused: Fused,
    pub absorbed: BTreeSet<usize>,
    /// Operations that must run ahead of the GEMM, because its epilogue reads what they make.
    pub hoisted: BTreeSet<usize>,
    /// The views that an `axis_order` was chosen for.
    pub shaping_views: Vec<usize>,
}

/// Grows the matmul at `position`. `scheduled` marks it, and all that runs before it.
pub fn grow(flow: &Flow, scheduled: &[bool], position: usize, limits: Option<Limits>) -> Grown {
    let Meaning::Matmul(matmul) = &flow.meanings[position] else { unreachable!("only matmuls are grown") };
    let mut growth = Growth {
        flow,
        scheduled,
        fused: Fused::plain(matmul),
        absorbed: BTreeSet::new(),
        hoisted: BTreeSet::new(),
        values: Vec::new(),
        leaves: HashMap::new(),
    };
    let Some(limits) = limits.filter(|_| matmul.out.dtype.is_float()) else {
        return Grown {
            fused: growth.fused,
            absorbed: growth.absorbed,
            hoisted: growth.hoisted,
            shaping_views: Vec::new(),
        };
    };
    growth.absorb_sums();

    // A longer epilogue can store less than a shorter one, so the longest that fits is kept.
    let mut best = growth.clone().finish();
    for candidate in (position + 1..flow.operations.len())
        .filter(|&candidate| !scheduled[candidate] && fits_epilogue(matmul.out.dtype))
    {
        // Reaching further would pull backward's or the optimizer's work in, differently in each window.
        let last = growth.absorbed.range(position..candidate).last().unwrap_or(&position);
        if candidate - last > PATIENCE || growth.feeds_matmul(candidate) {
            break;
        }
        let mut attempt = growth.clone();
        if attempt.extend(candidate).is_some() && attempt.fused.operation_names().count() <= MAX_OPERATIONS {
            growth = attempt;
            let grown = growth.clone().finish();
            let (inputs, outputs) = (grown.fused.leaves().count(), grown.fused.outputs.len());
            if inputs <= limits::INPUTS && outputs <= limits::OUTPUTS && inputs + outputs <= limits.tensors {
                best = grown;
            }
        }
    }
    best
}

#[derive(Clone)]
struct Growth<'a> {
    flow: &'a Flow<'a>,
    scheduled: &'a [bool],
    fused: Fused,
    absorbed: BTreeSet<usize>,
    hoisted: BTreeSet<usize>,
    /// Each tensor that the kernel computes, with its term.
    values: Vec<(TensorIr, usize)>,
    leaves: HashMap<(TensorId, Shape), usize>,
}

impl Growth<'_> {
    fn absorb_sums(&mut self) {
        while let Some(reader) = self.flow.only_reader(self.fused.product.id)
            && let Meaning::Sum(sum) = &self.flow.meanings[reader]
            && sum.is_over_batch()
        {
            self.absorbed.extend([reader].into_iter().chain(self.flow.drop_of(self.fused.product.id)));
            self.fused.product = sum.out.clone();
        }
        self.values.push((self.fused.product.clone(), 0));
    }

    fn term_of(&self, tensor: TensorId) -> Option<usize> {
        self.values.iter().find(|(value, _)| value.id == tensor).map(|&(_, term)| term)
    }

    /// Whether the operation at `position` is a matmul of something that the kernel computes.
    fn feeds_matmul(&self, position: usize) -> bool {
        let Meaning::Matmul(matmul) = &self.flow.meanings[position] else { return false };
        [&matmul.lhs, &matmul.rhs].iter().any(|operand| self.term_of(operand.id).is_some())
    }

    /// Absorbs the operation at `position`, if it continues the epilogue and all else that it needs can be had.
    fn extend(&mut self, position: usize) -> Option<()> {
        match &self.flow.meanings[position] {
            Meaning::ElementWise(operation)
                if operation.tensors.iter().any(|tensor| self.term_of(tensor.id).is_some()) =>
            {
                self.apply(position, operation).map(drop)
            }
            Meaning::View(view) if view.keeps_rows() => {
                self.values.push((view.out.clone(), self.term_of(view.input.id)?));
                self.absorbed.insert(position);
                Some(())
            }
            _ => None,
        }
    }

    fn apply(&mut self, position: usize, operation: &ElementWise) -> Option<usize> {
        let arguments = operation
            .tensors
            .iter()
            .map(|tensor| self.argument(tensor, &operation.out))
            .collect::<Option<_>>()?;
        let term = self.push(Term::Apply { operation: operation.clone(), arguments });
        self.values.push((operation.out.clone(), term));
        self.absorbed.insert(position);
        Some(term)
    }

    /// The term for `tensor`, as an argument of an operation whose output is `domain`.
    fn argument(&mut self, tensor: &TensorIr, domain: &TensorIr) -> Option<usize> {
        if let Some(term) = self.term_of(tensor.id) {
            // The kernel has one value for each element of the product, so it cannot broadcast them further.
            return (tensor.shape == domain.shape).then_some(term);
        }
        if let Some(maker) = self.unscheduled_maker(tensor.id)
            && let Meaning::ElementWise(operation) = &self.flow.meanings[maker]
            && tensor.shape == domain.shape
        {
            return self.apply(maker, operation);
        }
        self.hoist(tensor.id)?;
        let key = (tensor.id, domain.shape.clone());
        if !self.leaves.contains_key(&key) {
            let term = self.push(Term::Leaf { tensor: tensor.clone(), domain: domain.clone() });
            self.leaves.insert(key.clone(), term);
        }
        Some(self.leaves[&key])
    }

    /// Makes `tensor` exist before the GEMM runs.
    fn hoist(&mut self, tensor: TensorId) -> Option<()> {
        if self.term_of(tensor).is_some() {
            return None;
        }
        let Some(maker) = self.unscheduled_maker(tensor) else { return Some(()) };
        if self.absorbed.contains(&maker)
            || matches!(self.flow.meanings[maker], Meaning::Matmul(_) | Meaning::Other { movable: false })
        {
            return None;
        }
        self.flow.operations[maker].inputs().try_for_each(|input| self.hoist(input.id))?;
        self.hoisted.insert(maker);
        Some(())
    }

    fn unscheduled_maker(&self, tensor: TensorId) -> Option<usize> {
        self.flow.maker(tensor).filter(|maker| !self.scheduled[*maker] && !self.hoisted.contains(maker))
    }

    fn push(&mut self, term: Term) -> usize {
        self.fused.terms.push(term);
        self.fused.terms.len() - 1
    }

    /// Stores every value that anything outside the kernel can still read.
    fn finish(self) -> Grown {
        let Self { flow, mut fused, mut absorbed, hoisted, values, .. } = self;
        let is_private = |tensor: &TensorIr| {
            flow.all_readers(tensor.id)
                .is_some_and(|readers| readers.iter().all(|reader| absorbed.contains(reader)))
        };
        let (mut private, mut public): (Vec<_>, Vec<_>) =
            values.into_iter().partition(|(tensor, _)| is_private(tensor));
        if public.is_empty() {
            public.extend(private.pop());
        }
        absorbed.extend(private.iter().filter_map(|(tensor, _)| flow.drop_of(tensor.id)));

        fused.outputs.clear();
        for (tensor, term) in public {
            match fused.outputs.iter_mut().find(|stored| stored.term == term) {
                Some(stored) => stored.tensors.push(tensor),
                None => fused.outputs.push(Stored { term, tensors: vec![tensor], axis_order: None }),
            }
        }
        let mut shaping_views = Vec::new();
        if let [stored] = &mut fused.outputs[..]
            && let [tensor] = &stored.tensors[..]
            && tensor.shape == fused.product.shape
            && let Some((order, views)) = order_for_reshape(flow, tensor)
        {
            (stored.axis_order, shaping_views) = (Some(order), views);
        }
        Grown { fused, absorbed, hoisted, shaping_views }
    }
}

/// If `tensor` is only ever permuted and then reshaped, as attention's heads are, storing it permuted
/// saves the reshape a copy. Nothing but those views sees the unusual strides.
fn order_for_reshape(flow: &Flow, tensor: &TensorIr) -> Option<(Vec<usize>, Vec<usize>)> {
    let (mut id, mut order, mut views) = (tensor.id, (0..tensor.shape.len()).collect::<Vec<_>>(), Vec::new());
    loop {
        let reader = flow.only_reader(id)?;
        let Meaning::View(view) = &flow.meanings[reader] else { return None };
        views.push(reader);
        match &view.kind {
            ViewKind::Permute(axes) => order = axes.iter().map(|&axis| order[axis]).collect(),
            // Rows or columns stay contiguous, or the GEMM's stores would cost more than the copy.
            ViewKind::Reshape if order.last()? + 2 >= order.len() => {
                return (!order.is_sorted()).then_some((order, views));
            }
            _ => return None,
        }
        id = view.out.id;
    }
}
