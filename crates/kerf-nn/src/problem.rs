//! What one launch computes.

use crate::{error::Error, random::KEY_WORDS, tensor::Tensor};
use kerf_core::{
    DType, Dims, TensorLayout,
    expr::{Binary, Graph, Node},
};
use std::collections::HashSet;

/// The largest problem that has a plan. They keep a kernel's compile to about a second.
pub mod limits {
    /// Nodes of the expression, leaves too.
    pub const NODES: usize = 192;
    /// Inputs and outputs together. A device may allow [fewer](crate::max_tensors).
    pub const TENSORS: usize = 16;
    /// Reductions along rows.
    pub const REDUCTIONS: usize = 6;
    /// Reductions down columns. Several outputs may hold one.
    pub const COLUMN_TOTALS: usize = 6;
    /// The same beside reductions along rows, whose threads hold more columns each.
    pub const TOTALS_BESIDE_ROWS: usize = 3;
    /// Problems in one launch.
    pub const SLOTS: usize = 8;
    /// The same for problems with different code. Each such set is a kernel.
    pub const MIXED_SLOTS: usize = 4;
}

/// How many values become one. A NaN among them makes it NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
    /// The sum of the squared distances from their mean, found in one pass. It is only for floats down columns.
    Deviations,
}

impl Reduction {
    /// The function of two values that it repeats. Deviations about one mean add up.
    pub fn function(self) -> Binary {
        match self {
            Self::Sum | Self::Deviations => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Max => Binary::Max,
            Self::Min => Binary::Min,
        }
    }
}

/// What an output holds of its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Every element.
    Elements,
    /// One value for each row, along which the node must not vary.
    Rows,
    /// One value for each column: the reduction over all rows.
    Columns(Reduction),
}

/// Where an input of the graph gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Leaf {
    Tensor(usize),
    /// The index that one of the counters gives an element.
    Position(usize),
    /// The random number for that index, under the key that an input holds.
    Random {
        counter: usize,
        key: usize,
    },
    /// The result of one of the reductions along this row.
    Reduced(usize),
    /// The integer whose words are the scalars from this one on.
    Words(usize),
    /// One of the loads.
    Load(usize),
}

/// An input's element at a place that integer nodes give.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Load {
    pub input: usize,
    /// A node for each indexed axis.
    pub indices: Vec<usize>,
    /// The bits of the f32 that it gives outside those axes.
    pub fill: u32,
}

/// An expression over a shape, whose first axes count *rows* and whose others count *columns*. With no reduction it
/// is pointwise, and best has one row.
///
/// The methods that add a node return its number, for later nodes to refer to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub(crate) shape: Dims,
    pub(crate) row_axes: usize,
    pub(crate) graph: Graph,
    pub(crate) leaves: Vec<Leaf>,
    /// The arithmetic of each leaf, and of each node.
    pub(crate) leaf_types: Vec<DType>,
    pub(crate) types: Vec<DType>,
    pub(crate) loads: Vec<Load>,
    /// The reductions along rows, each with the node that it reduces.
    pub(crate) reductions: Vec<(Reduction, usize)>,
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) outputs: Vec<(Target, Tensor)>,
    pub(crate) counters: Vec<Tensor>,
    /// Each an input, and the output that has the same buffer.
    pub(crate) in_place: Vec<[usize; 2]>,
    /// For each output, the nodes that index its further axes.
    pub(crate) places: Vec<Vec<usize>>,
    /// Each total of deviations whose terms are the means of other terms: its node, and the nodes with their count and
    /// with their own deviations.
    pub(crate) pooled: Vec<[usize; 3]>,
}

impl Problem {
    /// Neighbouring threads take neighbouring elements of the last axis.
    ///
    /// # Panics
    ///
    /// `shape` has fewer than `row_axes`.
    pub fn new(shape: &[usize], row_axes: usize) -> Self {
        assert!(row_axes <= shape.len(), "{shape:?} has no {row_axes} axes for its rows");
        Self {
            shape: shape.into(),
            row_axes,
            graph: Graph::default(),
            leaves: Vec::new(),
            leaf_types: Vec::new(),
            types: Vec::new(),
            loads: Vec::new(),
            reductions: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            counters: Vec::new(),
            in_place: Vec::new(),
            places: Vec::new(),
            pooled: Vec::new(),
        }
    }

    /// Adds a constant, or a function of earlier nodes.
    pub fn push(&mut self, node: Node) -> usize {
        self.types.push(match node {
            Node::Input(input) => self.leaf_types[input],
            _ => node.arithmetic(|operand| self.types[operand]),
        });
        self.graph.nodes.push(node);
        self.graph.nodes.len() - 1
    }

    /// Adds a function whose result needs only 16 bits. NVIDIA GPUs then use their approximate functions.
    pub fn push_approximate(&mut self, node: Node) -> usize {
        self.graph.approximate.push(self.graph.nodes.len());
        self.push(node)
    }

    /// Adds the next scalar, whose value is given at launch.
    pub fn scalar(&mut self) -> usize {
        self.graph.scalars += 1;
        self.push(Node::Scalar(self.graph.scalars - 1))
    }

    /// Adds an integer, whose 32-bit words are the next scalars, from the lowest on.
    pub fn integer_scalar(&mut self, arithmetic: DType) -> usize {
        let first = self.graph.scalars;
        self.graph.scalars += arithmetic.size() / size_of::<u32>();
        self.leaf(Leaf::Words(first), arithmetic)
    }

    /// Adds the next input, as f32.
    pub fn read(&mut self, tensor: Tensor) -> usize {
        self.read_as(tensor, DType::F32)
    }

    /// Adds the next input, as f32 or as the accumulator of its type.
    pub fn read_as(&mut self, tensor: Tensor, arithmetic: DType) -> usize {
        let input = self.source(tensor);
        self.leaf(Leaf::Tensor(input), arithmetic)
    }

    /// Adds the next input, and no node. Returns its number, for loads to refer to.
    pub fn source(&mut self, tensor: Tensor) -> usize {
        self.inputs.push(tensor);
        self.inputs.len() - 1
    }

    /// Adds the element of input number `input` that `indices` name, or `fill` if one of them is out of range.
    ///
    /// # Panics
    ///
    /// The indices are not one integer for each indexed axis.
    pub fn load(&mut self, input: usize, indices: &[usize], fill: f32, arithmetic: DType) -> usize {
        self.check_indices(indices, &self.inputs[input]);
        self.loads.push(Load { input, indices: indices.to_vec(), fill: fill.to_bits() });
        self.leaf(Leaf::Load(self.loads.len() - 1), arithmetic)
    }

    /// Adds the index that `layout` gives each element, in the type of `layout`.
    pub fn position(&mut self, layout: &TensorLayout) -> usize {
        self.counters.push(Tensor::new(layout, usize::MAX));
        self.leaf(Leaf::Position(self.counters.len() - 1), layout.dtype())
    }

    /// Adds a [random number](crate::random) for each index of `layout`. Its key is the next input.
    pub fn random(&mut self, layout: &TensorLayout) -> usize {
        // With its offset at the last word, a shorter buffer is refused.
        let word = TensorLayout::new(DType::F32, &vec![1; self.shape.len()]).with_offset(KEY_WORDS - 1);
        let key = self.source(Tensor::new(&word, 4 * KEY_WORDS));
        self.counters.push(Tensor::new(layout, usize::MAX));
        self.leaf(Leaf::Random { counter: self.counters.len() - 1, key }, DType::F32)
    }

    /// Adds the reduction of `node` along each row.
    pub fn reduce(&mut self, reduction: Reduction, node: usize) -> usize {
        self.reductions.push((reduction, node));
        self.leaf(Leaf::Reduced(self.reductions.len() - 1), self.types[node])
    }

    /// Adds the next output. No two of its elements may share a place, with each other or with another tensor's.
    pub fn store(&mut self, node: usize, target: Target, tensor: Tensor) {
        self.graph.outputs.push(node);
        self.outputs.push((target, tensor));
        self.places.push(Vec::new());
    }

    /// Adds the next output, whose elements go to the place that `indices` name. Those must be the same for all elements.
    /// If one is out of range, nothing is stored.
    ///
    /// # Panics
    ///
    /// The indices are not one integer for each indexed axis.
    pub fn store_at(&mut self, node: usize, indices: &[usize], tensor: Tensor) {
        self.check_indices(indices, &tensor);
        self.store(node, Target::Elements, tensor);
        self.places[self.outputs.len() - 1] = indices.to_vec();
    }

    fn check_indices(&self, indices: &[usize], tensor: &Tensor) {
        let are_integers = indices.iter().all(|&index| !self.types[index].is_float());
        assert!(are_integers && indices.len() == tensor.indexed.len(), "the indices do not fit");
    }

    /// Whether output number `output` can take the place of input number `input`.
    pub fn can_overwrite(&self, input: usize, output: usize) -> bool {
        let (old, (target, new)) = (&self.inputs[input], &self.outputs[output]);
        // Each pass gives an element to the same thread, and only the last one writes. Both must have the same vectors.
        (self.is_pointwise() || (self.column_totals() == 0 && *target == Target::Elements && old == new))
            && (old.dtype, old.offset, &old.strides) == (new.dtype, new.offset, &new.strides)
            && old.bytes >= new.bytes
            && self.leaves.contains(&Leaf::Tensor(input))
            && self.in_place.iter().all(|taken| taken[0] != input && taken[1] != output)
    }

    /// Makes it do so. A launch must then give both the same buffer.
    ///
    /// # Panics
    ///
    /// It [cannot](Self::can_overwrite).
    pub fn overwrite(&mut self, input: usize, output: usize) {
        assert!(self.can_overwrite(input, output), "output {output} cannot replace input {input}");
        self.in_place.push([input, output]);
    }

    /// How many inputs it leaves as they are.
    pub fn read_only(&self) -> usize {
        self.inputs.len() - self.in_place.len()
    }

    /// Its elements, before any reduction.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1usize, |count, &extent| count.saturating_mul(extent))
    }

    /// Whether it reduces nothing.
    pub fn is_pointwise(&self) -> bool {
        self.reductions.is_empty() && self.column_totals() == 0
    }

    /// The inputs, and then the outputs.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs.iter().chain(self.outputs.iter().map(|(_, tensor)| tensor))
    }

    fn leaf(&mut self, leaf: Leaf, arithmetic: DType) -> usize {
        self.leaf_types.push(arithmetic);
        self.leaves.push(leaf);
        self.graph.inputs += 1;
        self.push(Node::Input(self.graph.inputs - 1))
    }

    pub(crate) fn row_shape(&self) -> &[usize] {
        &self.shape[..self.row_axes]
    }

    pub(crate) fn column_shape(&self) -> &[usize] {
        &self.shape[self.row_axes..]
    }

    pub(crate) fn column_totals(&self) -> usize {
        let stored = self.graph.outputs.iter().zip(&self.outputs).map(|(node, (target, _))| (node, target));
        HashSet::<_>::from_iter(stored.filter(|(_, target)| matches!(target, Target::Columns(_)))).len()
    }

    pub(crate) fn has_deviations(&self) -> bool {
        self.outputs.iter().any(|(target, _)| *target == Target::Columns(Reduction::Deviations))
    }

    pub(crate) fn column_total_types(&self) -> impl Iterator<Item = DType> {
        let stored = self.graph.outputs.iter().zip(&self.outputs);
        stored
            .filter(|(_, (target, _))| matches!(target, Target::Columns(_)))
            .map(|(&node, _)| self.types[node])
    }

    /// For each node, whether it comes of a leaf that `holds` is true of. A load comes of its indices too.
    pub(crate) fn descendants(&self, holds: impl Fn(Leaf) -> bool) -> Vec<bool> {
        let mut descends: Vec<bool> = Vec::new();
        for node in &self.graph.nodes {
            descends.push(match *node {
                Node::Input(input) => match self.leaves[input] {
                    leaf if holds(leaf) => true,
                    Leaf::Load(load) => self.loads[load].indices.iter().any(|&index| descends[index]),
                    _ => false,
                },
                _ => node.operands().any(|operand| descends[operand]),
            });
        }
        descends
    }

    /// The reduction along rows whose result `node` is.
    pub(crate) fn reduction_at(&self, node: usize) -> Option<Reduction> {
        let Node::Input(input) = self.graph.nodes[node] else { return None };
        let Leaf::Reduced(reduction) = self.leaves[input] else { return None };
        Some(self.reductions[reduction].0)
    }

    /// Whether a reduction along rows is used for more than an output of its own, so that rows cannot be split.
    pub(crate) fn reads_reductions(&self) -> bool {
        let operands = self.graph.nodes.iter().flat_map(|node| node.operands());
        let indices = self.loads.iter().flat_map(|load| load.indices.iter().copied());
        let reduced = self.reductions.iter().map(|&(_, node)| node).chain(indices);
        let stored = self.graph.outputs.iter().zip(&self.outputs);
        let spread = stored.filter(|(_, (target, _))| *target != Target::Rows).map(|(&node, _)| node);
        operands.chain(reduced).chain(spread).any(|node| self.reduction_at(node).is_some())
    }

    /// With the checks of a launch, this is what keeps the kernel inside its buffers.
    pub(crate) fn check_tensors(&self, max_tensors: usize) -> Result<(), Error> {
        if self.shape.contains(&0) || self.outputs.is_empty() {
            return Err(Error::Empty);
        }
        let max_totals =
            if self.reductions.is_empty() { limits::COLUMN_TOTALS } else { limits::TOTALS_BESIDE_ROWS };
        for (what, value, limit) in [
            ("elements", self.elements(), usize::MAX >> 8),
            ("nodes", self.graph.nodes.len(), limits::NODES),
            ("tensors", self.tensors().count(), max_tensors),
            ("reductions along rows", self.reductions.len(), limits::REDUCTIONS),
            ("reductions down columns", self.column_totals(), max_totals),
        ] {
            if value > limit {
                return Err(Error::Limit { what, value, limit });
            }
        }
        let mut totals = self.column_total_types();
        if totals.next().is_some_and(|first| totals.any(|other| other != first)) {
            return Err(Error::Invalid("its totals down columns differ in type".to_owned()));
        }
        let has_integers = self.column_total_types().any(|dtype| !dtype.is_float());
        if self.reductions.iter().any(|&(reduction, _)| reduction == Reduction::Deviations)
            || (self.has_deviations() && (has_integers || !self.reductions.is_empty()))
        {
            return Err(Error::Invalid(
                "deviations are found only of floats, and only down columns".to_owned(),
            ));
        }
        let fits = |tensor: &Tensor| tensor.fits(&self.shape);
        let varies_as_its_target = |(target, tensor): &(Target, Tensor)| {
            tensor.strides.iter().zip(&self.shape).enumerate().all(|(axis, (&stride, &extent))| {
                let varies = match target {
                    Target::Elements => true,
                    Target::Rows => axis < self.row_axes,
                    Target::Columns(_) => axis >= self.row_axes,
                };
                extent == 1 || varies == (stride > 0)
            })
        };
        if self.tensors().chain(&self.counters).all(fits) && self.outputs.iter().all(varies_as_its_target) {
            Ok(())
        } else {
            Err(Error::Strides)
        }
    }
}
