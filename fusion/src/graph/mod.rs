//! A window with one call's sizes, as Kerf's own graph of values.
//!
//! Each value has a layout, whether or not it is ever stored, and is read through a [`View`] of that layout. So Burn's
//! views are no values. A value has only the axes along which it varies: `ones(shape) * row` is as small as `row`.

mod adamw;
mod attention;
mod build;
mod convolution;
mod element_wise;
mod foreign;
mod images;
mod indexed;
mod simplify;
mod values;

pub use build::{Exceptions, build};
pub use simplify::simplify;

use crate::{
    operation::Geometry,
    reason::{Reason, Stored},
    strides::{Map, elements},
};
use burn_ir::TensorIr;
use burn_std::quantization::QuantScheme;
use kerf_core::{DType, Dims, expr::Node};
use kerf_gemm::Quantization;
use kerf_nn::{
    Reduction,
    attention::{Attention, Plan},
};
use smallvec::{SmallVec, smallvec};
use std::{collections::BTreeMap, sync::Arc};

#[derive(Default)]
pub struct Graph {
    /// Each after those that it reads. The window's inputs come first.
    pub values: Vec<Value>,
    /// The tensors that outlive the window.
    pub results: Vec<Export>,
    /// It is right only for calls whose scalars at these places have these bits.
    pub assumed: BTreeMap<usize, u32>,
    /// Each attention that stores its scores, with their shape.
    pub stored_attention: Vec<(Stored, Dims)>,
}

#[derive(Clone, Debug)]
pub struct Value {
    pub source: Source,
    pub shape: Dims,
    pub layout: Map,
    /// What it is stored as. Until then it has the bits of an f32.
    pub dtype: DType,
    /// The position of the operation that it is a part of.
    pub origin: usize,
    /// Whether all that read it must see the same bits, so that it may be computed only once.
    pub is_pinned: bool,
    /// Whether the program keeps it in 16 bits. Every reader then gets it rounded, as the program will.
    pub is_kept: bool,
    /// Whether it is a quotient or a root that a device may approximate. Such a value must still be exact where 16 bits
    /// would be, or `1 - x / x` could fall below zero.
    pub needs_snap: bool,
}

#[derive(Clone, Debug)]
pub enum Source {
    /// A buffer of this many bytes.
    Input(usize),
    /// An operation that Burn runs. Its results are the values that follow it.
    Burn(Box<ForBurn>),
    /// Attention, forward or backward. Its results follow it too.
    Attention(Box<Fused>),
    /// One of the results of that value. If it is Burn's, only the call will tell its strides.
    ResultOf(usize),
    /// One of Burn's tensors, copied if it has not this layout.
    Conformed(usize),
    /// A tensor that Burn's kernels dequantize or quantize, if anything needs that.
    Converted(usize, Conversion),
    /// The scales of a quantized input.
    Scales(usize),
    /// The next words of Burn's generator.
    Key,
    Scalar(Scalar),
    /// Its index is its value.
    Position,
    /// The number that this key gives its index.
    Random(usize),
    /// `node` refers to `operands` by their places. They have the value's shape.
    Apply {
        node: Node,
        operands: Operands,
        is_coarse: bool,
    },
    /// The same numbers, in another layout or type.
    Copy(View),
    /// Over the axes that the value lacks.
    Reduce(Reduction, View),
    /// Summed over the batch axes that the value lacks. `position` is the matmul's.
    Matmul {
        operands: [View; 2],
        position: usize,
    },
    /// The same with no sum, where B is the words of a quantized input.
    Quantized {
        operands: [View; 2],
        position: usize,
        scales: usize,
        quantization: Arc<Quantization>,
    },
    Convolution {
        operands: [View; 2],
        position: usize,
        geometry: Arc<Geometry>,
    },
    /// Of indices and values: see [`kerf_nn::RowSums`].
    RowSums([View; 2]),
}

pub type Operands = SmallVec<[View; 2]>;

#[derive(Clone, Copy, Debug)]
pub enum Conversion {
    /// To this type.
    Dequantize(burn_std::DType),
    /// From this type, in rows.
    Quantize(burn_std::DType, QuantScheme),
}

/// A number that a kernel gets as an argument.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    /// One of the call's.
    Given(usize),
    /// One that the sizes decide.
    Known(f32),
}

/// A tensor whose elements lie in the layout of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub value: usize,
    pub shape: Dims,
    pub map: Map,
}

/// A value as one of Burn's tensors.
#[derive(Clone, Debug)]
pub struct Export {
    pub tensor: TensorIr,
    pub value: usize,
    /// `None` for a tensor that came from Burn, and goes back as it is.
    pub strides: Option<Dims>,
}

#[derive(Clone, Debug)]
pub struct ForBurn {
    pub position: usize,
    pub inputs: Vec<Export>,
    pub outputs: Vec<TensorIr>,
    pub is_barrier: bool,
    /// Whether it is a `cat` that is to keep its pieces' channels last.
    pub joins_images: bool,
    /// For a matmul, a convolution or an `attention` call, why it is not Kerf's.
    pub reason: Option<Reason>,
}

#[derive(Clone, Debug)]
pub struct Fused {
    pub kernels: Arc<(Attention, Plan)>,
    /// The values that they read, in their order.
    pub inputs: Vec<usize>,
    pub results: usize,
    /// The positions of the operations that it stands for.
    pub origins: Vec<usize>,
}

impl Value {
    pub fn elements(&self) -> usize {
        elements(&self.shape)
    }

    /// What a kernel that computes it can compute too.
    pub fn operands(&self) -> &[View] {
        match &self.source {
            Source::Apply { operands, .. } => operands,
            Source::Copy(operand) | Source::Reduce(_, operand) => std::slice::from_ref(operand),
            _ => &[],
        }
    }

    /// The values that it needs in memory.
    pub fn buffers(&self) -> SmallVec<[usize; 2]> {
        match &self.source {
            Source::Burn(operation) => operation.inputs.iter().map(|input| input.value).collect(),
            Source::Attention(fused) => fused.inputs[..].into(),
            Source::ResultOf(value)
            | Source::Conformed(value)
            | Source::Converted(value, _)
            | Source::Scales(value)
            | Source::Random(value) => smallvec![*value],
            Source::Quantized { operands: [a, b], scales, .. } => smallvec![a.value, b.value, *scales],
            Source::Matmul { operands, .. }
            | Source::Convolution { operands, .. }
            | Source::RowSums(operands) => operands.iter().map(|operand| operand.value).collect(),
            _ => SmallVec::new(),
        }
    }

    /// The position of its operation, if it is a matmul's or a convolution's product.
    pub fn product_position(&self) -> Option<usize> {
        match self.source {
            Source::Matmul { position, .. }
            | Source::Quantized { position, .. }
            | Source::Convolution { position, .. } => Some(position),
            _ => None,
        }
    }

    /// Whether it comes from outside the kernels that evaluate expressions.
    pub fn is_foreign(&self) -> bool {
        matches!(
            self.source,
            Source::Input(_)
                | Source::Burn(_)
                | Source::ResultOf(_)
                | Source::Conformed(_)
                | Source::Converted(..)
                | Source::Scales(_)
                | Source::Key
        )
    }

    /// Whether it exists only inside kernels.
    pub fn is_virtual(&self) -> bool {
        match &self.source {
            Source::Apply { operands, .. } => operands.is_empty(),
            source => matches!(source, Source::Scalar(_) | Source::Position | Source::Random(_)),
        }
    }
}

impl Graph {
    /// All of a value.
    pub fn whole(&self, value: usize) -> View {
        View { value, shape: self.values[value].shape.clone(), map: self.values[value].layout.clone() }
    }

    /// Which values a result or one of Burn's operations depends on. Every draw counts, to keep the later ones.
    pub fn needed(&self) -> Vec<bool> {
        let mut is_needed = vec![false; self.values.len()];
        self.results.iter().for_each(|result| is_needed[result.value] = true);
        for (index, value) in self.values.iter().enumerate().rev() {
            is_needed[index] |= matches!(value.source, Source::Burn(_) | Source::Key);
            if is_needed[index] {
                let operands = value.operands().iter().map(|operand| operand.value);
                operands.chain(value.buffers()).for_each(|read| is_needed[read] = true);
            }
        }
        is_needed
    }
}

impl View {
    /// Broadcast to `shape`, with the last axes aligned.
    pub fn expand(&self, shape: &[usize]) -> Self {
        let added = std::iter::repeat_n(0, shape.len() - self.shape.len());
        let strides = added.chain(self.map.strides.iter().copied()).collect();
        Self { value: self.value, shape: shape.into(), map: Map { strides, ..self.map } }
    }

    pub fn permute(&self, axes: &[usize]) -> Self {
        let pick = |dims: &Dims| axes.iter().map(|&axis| dims[axis]).collect();
        Self {
            value: self.value,
            shape: pick(&self.shape),
            map: Map { strides: pick(&self.map.strides), ..self.map },
        }
    }

    /// With its last two axes swapped.
    pub fn transposed(&self) -> Self {
        let mut axes: Dims = (0..self.shape.len()).collect();
        axes[self.shape.len() - 2..].reverse();
        self.permute(&axes)
    }

    /// `length` elements along `axis`, `step` apart from `start` on.
    pub fn narrow(mut self, axis: usize, start: usize, length: usize, step: usize) -> Self {
        self.map.offset += start * self.map.strides[axis];
        self.map.strides[axis] *= if length == 1 { 0 } else { step };
        self.shape[axis] = length;
        self
    }

    /// With a new, broadcast axis of `length` before `axis`.
    pub fn stack(mut self, axis: usize, length: usize) -> Self {
        self.shape.insert(axis, length);
        self.map.strides.insert(axis, 0);
        self
    }

    /// The same elements in `shape`, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let map = Map::dense(shape).compose(shape, &self.shape, &Map::dense(&self.shape), &self.map).ok()?;
        Some(Self { value: self.value, shape: shape.into(), map })
    }
}
