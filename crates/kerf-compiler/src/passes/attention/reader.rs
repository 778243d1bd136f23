//! Reading values as formulas, with this call's scalars for numbers.

use crate::ir::{
    Graph, Op, Product, Scalar, Size, Value, View,
    strides::{Map, Obstacle, elements},
};
use kerf_core::{
    DType,
    expr::{Binary, Node, Unary},
};
use kerf_nn::Reduction;
use std::collections::HashSet;

/// What each element of a view is. The operands have the view's shape.
#[expect(clippy::large_enum_variant, reason = "it is matched as soon as it is made")]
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
    /// Where a reading stopped at a view that it could follow if this axis of the batch were split: the axis, and the inner length.
    pub split: Option<(usize, Size)>,
}

impl<'a> Reader<'a> {
    pub fn new(graph: &'a Graph, dtype: DType) -> Self {
        Self { graph, dtype, evidence: Evidence::default(), met_kept: false, split: None }
    }

    pub fn formula(&mut self, view: &View) -> Formula {
        let view = self.original(view);
        let value = &self.graph[&view];
        self.met_kept |= value.is_kept;
        let formula = if value.is_kept { Ok(Formula::Other) } else { self.read(&view, value) };
        match formula {
            Ok(Formula::Other) | Err(Obstacle::Tangled) => Formula::Other,
            Err(Obstacle::Split { axis, inner }) => {
                self.split = self.split.or((axis + 2 < view.shape.len()).then_some((axis, inner)));
                Formula::Other
            }
            Ok(formula) => {
                self.evidence.origins.push(value.origin);
                formula
            }
        }
    }

    fn read(&mut self, view: &View, value: &Value) -> Result<Formula, Obstacle> {
        let is_dense = || elements(&view.shape) == value.elements() && view.map == Map::dense(&view.shape);
        Ok(match (&value.op, &value.operands[..]) {
            (&Op::Scalar(scalar), _) => Formula::Number(self.value_of(scalar)),
            (&Op::Apply(node), operands) => {
                let operand = |place: usize| follow(view, value, &operands[place]);
                match node {
                    Node::Constant(bits) => Formula::Number(f32::from_bits(bits)),
                    Node::Unary(function, x) => Formula::Unary(function, operand(x)?),
                    Node::Binary(function, x, y) => Formula::Binary(function, operand(x)?, operand(y)?),
                    Node::Select(condition, x, y) => {
                        Formula::Select(operand(condition)?, operand(x)?, operand(y)?)
                    }
                    _ => Formula::Other,
                }
            }
            (&Op::Reduce(reduction), [terms]) => {
                let (last, own) = (view.shape.len() - 1, terms.shape.len() - 1);
                let firsts = terms.clone().narrow(own, 0, 1, 1);
                if firsts.shape != value.shape || view.varies(last) || terms.shape[own] != view.shape[last] {
                    return Ok(Formula::Other);
                }
                let mut rows = follow(view, value, &firsts)?;
                rows.map.strides[last] = terms.map.strides[own];
                Formula::Reduced(reduction, rows)
            }
            (Op::Product { kind: Product::Matmul, .. }, [a, b]) if is_dense() => {
                let [a, b] = [a, b].map(|operand| rebatched(operand, &value.shape, &view.shape));
                let has_matrix = view.shape.ends_with(&value.shape[value.shape.len() - 2..]);
                a.zip(b)
                    .filter(|_| has_matrix)
                    .map_or(Formula::Other, |operands| Formula::Product(operands.into()))
            }
            (Op::Random, [key]) if is_dense() => Formula::Random(key.clone()),
            _ => Formula::Other,
        })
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
            match (repeats && !value.is_kept).then(|| follow(&view, value, &value.operands[0])) {
                Some(Ok(original)) => view = original,
                _ => return view,
            }
        }
    }
}

/// The elements of `operand` that `value` reads for those of `view`.
fn follow(view: &View, value: &Value, operand: &View) -> Result<View, Obstacle> {
    let map = view.map.compose(&view.shape, &value.shape, &value.layout, &operand.map)?;
    Ok(View { value: operand.value, shape: view.shape.clone(), map })
}

/// An operand of a matmul whose result has the shape `from`, for one with the batch axes of `to`.
pub fn rebatched(operand: &View, from: &[Size], to: &[Size]) -> Option<View> {
    let [from, to] = [from, to].map(|shape| &shape[..shape.len().saturating_sub(2)]);
    if from == to {
        return Some(operand.clone());
    }
    let matrix = &operand.shape[operand.shape.len() - 2..];
    (elements(from) == elements(to))
        .then(|| operand.expand(&[from, matrix].concat()).reshape(&[to, matrix].concat()))?
}
