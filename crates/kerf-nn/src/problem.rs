//! What one launch computes.

use crate::{error::Error, random::KEY_WORDS};
use kerf_core::{
    DType, Dims, TensorLayout,
    expr::{Graph, Node},
};

/// The largest problem that has a plan. They keep a kernel's compile to about a second.
pub mod limits {
    /// Nodes of the expression, leaves too.
    pub const NODES: usize = 128;
    /// Inputs and outputs together. A device may allow [fewer](crate::max_tensors).
    pub const TENSORS: usize = 16;
    /// Reductions along rows.
    pub const REDUCTIONS: usize = 6;
    /// Outputs that are reduced down columns.
    pub const COLUMN_TOTALS: usize = 3;
    /// Pointwise problems in one launch.
    pub const SLOTS: usize = 8;
}

/// How many values become one. A NaN among them makes it NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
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

/// Where the element at each position of a problem lies in a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub(crate) dtype: DType,
    pub(crate) offset: usize,
    /// Zero along an axis that is broadcast.
    pub(crate) strides: Dims,
    /// The size of its buffer.
    pub(crate) bytes: usize,
}

impl Tensor {
    /// `layout` in a buffer of `bytes`. It has the problem's rank, and axes of length 1 are broadcast.
    ///
    /// Where the lines of the last axis start at multiples of 16 bytes, the kernel may read on to the next such
    /// multiple. In an output it may write there too.
    pub fn new(layout: &TensorLayout, bytes: usize) -> Self {
        let strides = layout.axes().map(|(extent, stride)| if extent == 1 { 0 } else { stride }).collect();
        Self { dtype: layout.dtype(), offset: layout.offset(), strides, bytes }
    }

    /// The indices of `layout`, with no buffer behind them.
    fn counter(layout: &TensorLayout) -> Self {
        Self::new(layout, usize::MAX)
    }

    pub(crate) fn index(&self, position: &[usize]) -> usize {
        self.offset + position.iter().zip(&self.strides).map(|(index, stride)| index * stride).sum::<usize>()
    }

    /// The index of the last element of `shape`.
    pub(crate) fn last(&self, shape: &[usize]) -> usize {
        let reach =
            shape.iter().zip(&self.strides).map(|(extent, &stride)| (extent - 1).saturating_mul(stride));
        reach.fold(self.offset, usize::saturating_add)
    }

    /// Whether its buffer has room for `beyond` elements after the last one of `shape`.
    pub(crate) fn has_room(&self, shape: &[usize], beyond: usize) -> bool {
        self.last(shape).saturating_add(beyond) < self.bytes / self.dtype.size()
    }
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
    /// The reductions along rows, each with the node that it reduces.
    pub(crate) reductions: Vec<(Reduction, usize)>,
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) outputs: Vec<(Target, Tensor)>,
    pub(crate) counters: Vec<Tensor>,
    /// Each an input, and the output that has the same buffer.
    pub(crate) in_place: Vec<[usize; 2]>,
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
            reductions: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            counters: Vec::new(),
            in_place: Vec::new(),
        }
    }

    /// Adds a constant, or a function of earlier nodes.
    pub fn push(&mut self, node: Node) -> usize {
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

    /// Adds the next input.
    pub fn read(&mut self, tensor: Tensor) -> usize {
        self.inputs.push(tensor);
        self.leaf(Leaf::Tensor(self.inputs.len() - 1))
    }

    /// Adds the index that `layout` gives each element. It is exact up to 2^24.
    pub fn position(&mut self, layout: &TensorLayout) -> usize {
        self.counters.push(Tensor::counter(layout));
        self.leaf(Leaf::Position(self.counters.len() - 1))
    }

    /// Adds a [random number](crate::random) for each index of `layout`. Its key is the next input.
    pub fn random(&mut self, layout: &TensorLayout) -> usize {
        let strides = Dims::from_elem(0, self.shape.len());
        // With its offset at the last word, a shorter buffer is refused.
        self.inputs.push(Tensor { dtype: DType::F32, offset: KEY_WORDS - 1, strides, bytes: 4 * KEY_WORDS });
        self.counters.push(Tensor::counter(layout));
        self.leaf(Leaf::Random { counter: self.counters.len() - 1, key: self.inputs.len() - 1 })
    }

    /// Adds the reduction of `node` along each row.
    pub fn reduce(&mut self, reduction: Reduction, node: usize) -> usize {
        self.reductions.push((reduction, node));
        self.leaf(Leaf::Reduced(self.reductions.len() - 1))
    }

    /// Adds the next output. No two of its elements may share a place, with each other or with another tensor's.
    pub fn store(&mut self, node: usize, target: Target, tensor: Tensor) {
        self.graph.outputs.push(node);
        self.outputs.push((target, tensor));
    }

    /// Whether output number `output` can take the place of input number `input`.
    pub fn can_overwrite(&self, input: usize, output: usize) -> bool {
        let (old, (_, new)) = (&self.inputs[input], &self.outputs[output]);
        self.is_pointwise()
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

    fn leaf(&mut self, leaf: Leaf) -> usize {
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
        self.outputs.iter().filter(|(target, _)| matches!(target, Target::Columns(_))).count()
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
        let reduced = self.reductions.iter().map(|&(_, node)| node);
        let stored = self.graph.outputs.iter().zip(&self.outputs);
        let spread = stored.filter(|(_, (target, _))| *target != Target::Rows).map(|(&node, _)| node);
        operands.chain(reduced).chain(spread).any(|node| self.reduction_at(node).is_some())
    }

    /// With the checks of a launch, this is what keeps the kernel inside its buffers.
    pub(crate) fn check_tensors(&self, max_tensors: usize) -> Result<(), Error> {
        if self.shape.contains(&0) || self.outputs.is_empty() {
            return Err(Error::Empty);
        }
        for (what, value, limit) in [
            ("elements", self.elements(), usize::MAX >> 8),
            ("nodes", self.graph.nodes.len(), limits::NODES),
            ("tensors", self.tensors().count(), max_tensors),
            ("reductions along rows", self.reductions.len(), limits::REDUCTIONS),
            ("reductions down columns", self.column_totals(), limits::COLUMN_TOTALS),
        ] {
            if value > limit {
                return Err(Error::Limit { what, value, limit });
            }
        }
        let fits =
            |tensor: &Tensor| tensor.strides.len() == self.shape.len() && tensor.has_room(&self.shape, 0);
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

    /// The same problem in the fewest axes, of which at least one counts rows and one columns.
    pub(crate) fn merged(&self) -> Self {
        // Each new axis is an extent, and the old axis whose strides it has.
        let merge = |old: std::ops::Range<usize>| {
            let mut axes: Vec<(usize, Option<usize>)> = Vec::new();
            for axis in old.filter(|&axis| self.shape[axis] > 1) {
                let follows = |outer: usize| {
                    self.tensors()
                        .chain(&self.counters)
                        .all(|tensor| tensor.strides[outer] == tensor.strides[axis] * self.shape[axis])
                };
                match axes.last_mut() {
                    Some((extent, Some(outer))) if follows(*outer) => {
                        (*extent, *outer) = (*extent * self.shape[axis], axis);
                    }
                    _ => axes.push((self.shape[axis], Some(axis))),
                }
            }
            if axes.is_empty() { vec![(1, None)] } else { axes }
        };
        let mut rows = merge(0..self.row_axes);
        let mut columns = merge(self.row_axes..self.shape.len());
        // Accesses of a pair do so little work that a thread's should share the search for their row.
        let has_no_rows =
            self.is_pointwise() && self.outputs.iter().all(|(target, _)| *target == Target::Elements);
        if let (true, [(1, _)], [outer @ .., _, (2, _)]) = (has_no_rows, &rows[..], &columns[..])
            && !outer.is_empty()
        {
            rows = columns.drain(..outer.len()).collect();
        }
        let axes = [&rows[..], &columns].concat();
        let mut merged = self.clone();
        (merged.shape, merged.row_axes) = (axes.iter().map(|&(extent, _)| extent).collect(), rows.len());
        let outputs = merged.outputs.iter_mut().map(|(_, tensor)| tensor);
        for tensor in merged.inputs.iter_mut().chain(outputs).chain(&mut merged.counters) {
            tensor.strides = axes.iter().map(|(_, old)| old.map_or(0, |old| tensor.strides[old])).collect();
        }
        merged
    }
}
