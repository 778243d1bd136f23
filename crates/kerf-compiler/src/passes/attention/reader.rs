//! Reading values as formulas, with this call's scalars for numbers.

use crate::ir::{Graph, Op, Product, Scalar, Size, View};
use kerf_core::{
    DType,
    expr::{Binary, Node, Unary},
};
use kerf_nn::Reduction;
use std::collections::HashSet;

/// What each element of a view is. The operands have the view's shape.
pub enum Formula {
    Number(f32),
    Unary(Unary, View),
    Binary(Binary, View, View),
    /// A condition, the value where it holds, and the value elsewhere.
    Select(View, View, View),
    /// Along the last axis.
    Reduced(Reduction, View),
    /// A matmul of these operands, which keep their own shapes.
    Product([View; 2]),
    /// With its key.
    Random(View),
    Other,
}

/// What a reading rests on.
#[derive(Clone, Default)]
pub struct Evidence {
    /// The places of the scalars that were read.
    pub scalars: Vec<usize>,
    /// The positions of the operations that were read.
    pub origins: Vec<usize>,
}

#[derive(Clone)]
pub struct Reader<'a> {
    graph: &'a Graph,
    /// Rounding to this type is passed over, since the kernels only keep more bits.
    dtype: DType,
    pub evidence: Evidence,
    /// Whether a reading stopped at a value that the program keeps, whose rounding the kernels would pass over.
    pub met_kept: bool,
}

impl<'a> Reader<'a> {
    pub fn new(graph: &'a Graph, dtype: DType) -> Self {
        Self { graph, dtype, evidence: Evidence::default(), met_kept: false }
    }

    pub fn formula(&mut self, view: &View) -> Formula {
        let view = self.original(view);
        let value = &self.graph.values[view.value];
        self.met_kept |= value.is_kept;
        if !self.is_in_place(&view) || value.is_kept {
            return Formula::Other;
        }
        self.evidence.origins.push(value.origin);
        let mut rows = view.shape.clone();
        if let Some(length) = rows.last_mut() {
            *length = Size::ONE;
        }
        match (&value.op, &value.operands[..]) {
            (&Op::Scalar(scalar), _) => Formula::Number(self.value_of(scalar)),
            (&Op::Apply(node), operands) => {
                let operand = |place: usize| operands[place].expand(&view.shape);
                match node {
                    Node::Constant(bits) => Formula::Number(f32::from_bits(bits)),
                    Node::Unary(function, x) => Formula::Unary(function, operand(x)),
                    Node::Binary(function, x, y) => Formula::Binary(function, operand(x), operand(y)),
                    Node::Select(condition, x, y) => {
                        Formula::Select(operand(condition), operand(x), operand(y))
                    }
                    _ => Formula::Other,
                }
            }
            (&Op::Reduce(reduction), [terms]) if terms.shape == view.shape && value.shape == rows => {
                Formula::Reduced(reduction, terms.clone())
            }
            (Op::Product { kind: Product::Matmul, .. }, [a, b]) if value.shape == view.shape => {
                Formula::Product([a.clone(), b.clone()])
            }
            (Op::Random, [key]) if value.shape == view.shape => Formula::Random(key.clone()),
            _ => Formula::Other,
        }
    }

    /// The type of the tensor that `view` is.
    pub fn dtype_of(&self, view: &View) -> DType {
        self.graph.values[view.value].dtype
    }

    pub fn number(&mut self, view: &View) -> Option<f32> {
        self.attempt(
            |reader| if let Formula::Number(number) = reader.formula(view) { Some(number) } else { None },
        )
    }

    /// Whether both have the same elements. Checkpointing computes a value again, with scalars of its own.
    pub fn same(&mut self, first: &View, second: &View) -> bool {
        self.attempt(|reader| reader.are_equal(first, second).then_some(())).is_some()
    }

    /// Forgets what `read` has read, if it finds nothing.
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let (scalars, origins) = (self.evidence.scalars.len(), self.evidence.origins.len());
        let found = read(self);
        if found.is_none() {
            self.evidence.scalars.truncate(scalars);
            self.evidence.origins.truncate(origins);
        }
        found
    }

    fn are_equal(&mut self, first: &View, second: &View) -> bool {
        let (mut pending, mut compared) = (vec![[first.clone(), second.clone()]], HashSet::new());
        while let Some(pair) = pending.pop() {
            let [first, second] = pair.map(|view| self.original(&view));
            let [ours, theirs] = [&first, &second].map(|view| &self.graph.values[view.value]);
            if (&first.shape, &first.map, &ours.shape) != (&second.shape, &second.map, &theirs.shape) {
                return false;
            }
            if first.value == second.value || !compared.insert([first.value, second.value]) {
                continue;
            }
            let is_alike = match (&ours.op, &theirs.op) {
                (&Op::Scalar(ours), &Op::Scalar(theirs)) => self.value_of(ours) == self.value_of(theirs),
                (Op::Apply(ours), Op::Apply(theirs)) => ours == theirs,
                (Op::Copy, Op::Copy) => true,
                _ => false,
            };
            if !is_alike {
                return false;
            }
            let operands = ours.operands.iter().zip(&theirs.operands);
            pending.extend(operands.map(|(ours, theirs)| [ours.clone(), theirs.clone()]));
        }
        true
    }

    fn value_of(&mut self, scalar: Scalar) -> f32 {
        match scalar {
            Scalar::Known(number) => number,
            // No formula of attention has an integer or a size, and this equals nothing.
            Scalar::GivenInteger { .. } | Scalar::Integer(_) | Scalar::Size(_) | Scalar::Count(_) => f32::NAN,
            Scalar::Given { place, .. } => {
                self.evidence.scalars.push(place);
                self.graph.scalars[place]
            }
        }
    }

    /// What `view` is a copy or a rounding of.
    fn original(&self, view: &View) -> View {
        let mut view = view.clone();
        loop {
            let value = &self.graph.values[view.value];
            let repeats = match value.op {
                Op::Apply(Node::Round(dtype, _)) => dtype == self.dtype,
                Op::Copy => true,
                _ => false,
            };
            if !repeats || value.is_kept || !self.is_in_place(&view) {
                return view;
            }
            view = value.operands[0].expand(&view.shape);
        }
    }

    /// Whether `view` is all of its value, or a broadcast of that, with no axis moved.
    fn is_in_place(&self, view: &View) -> bool {
        let shape = &self.graph.values[view.value].shape;
        let mut axes = shape.iter().rev().zip(view.shape.iter().rev());
        shape.len() <= view.shape.len()
            && axes.all(|(extent, full)| extent == full || *extent == 1)
            && *view == self.graph.whole(view.value).expand(&view.shape)
    }
}
