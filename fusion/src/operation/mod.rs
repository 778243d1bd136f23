//! What each of Burn's operations means to Kerf.

mod attention;
mod convolution;
mod indexing;
mod meaning;
mod note;
mod pool;
mod product;
pub mod quantized;
mod types;

pub use attention::{check_attention, has_grouped_heads};
pub use convolution::{Convolve, is_deformable};
pub use indexing::Indexing;
pub use meaning::meaning;
pub use note::Note;
pub use pool::{Pool, PoolKind};
pub use product::Product;
pub use types::{is_computed, is_integer, is_quantized, kerf_dtype};

use burn_ir::*;
use burn_std::{DType, Distribution};
use kerf_compiler::ops::{Fold, update::Method};
use kerf_core::expr::{Binary, Integral, Unary};

#[derive(Clone, Debug)]
pub enum Meaning {
    Matmul(MatmulOpIr),
    Attention(Box<AttentionOpIr>),
    Convolution(Box<Convolve>),
    ElementWise(ElementWise),
    Reduce(Reduce),
    View(View),
    Indexing(Box<Indexing>),
    Random(TensorIr, Distribution),
    Update(Update),
    Note(Note, Vec<TensorIr>),
    /// Its result exists before the window runs.
    Upload,
    Drop,
    /// Anything else. No work moves ahead of a barrier, whose effects its tensors do not show.
    Other {
        is_barrier: bool,
    },
}

#[derive(Clone, Debug)]
pub struct ElementWise {
    pub name: &'static str,
    pub function: Function,
    pub tensors: Vec<TensorIr>,
    /// Placeholders: the values come with each call. They follow the tensors as arguments.
    pub scalars: Vec<ScalarIr>,
    pub out: TensorIr,
}

impl ElementWise {
    /// The type that Burn computes it in.
    pub fn dtype(&self) -> DType {
        self.tensors.first().unwrap_or(&self.out).dtype
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Unary(Unary),
    /// To a whole number.
    Rounding(Unary),
    Arithmetic(Binary),
    Integral(Integral),
    /// `swapped` exchanges the arguments, and `negated` inverts the result.
    Compare {
        test: Binary,
        swapped: bool,
        negated: bool,
    },
    Reciprocal,
    IsInfinite,
    /// Of each bit.
    Complement,
    /// Of a tensor, a mask, and the value where the mask is set.
    Replace,
    Clamp,
    Cast,
    Not,
    Or,
    /// Its one scalar.
    Full,
    Constant(f32),
}

#[derive(Clone, Debug)]
pub struct Reduce {
    pub name: &'static str,
    pub fold: Fold,
    pub input: TensorIr,
    /// They stay in the results with length 1. With `None` it takes all, and the result has one axis.
    pub axes: Option<Vec<usize>>,
    pub out: Option<TensorIr>,
    /// Where the first maximum or minimum lies.
    pub index: Option<TensorIr>,
}

impl Reduce {
    /// Whether it takes only axes that count matrices.
    pub fn is_over_batch(&self) -> bool {
        self.axes.as_ref().is_some_and(|axes| axes.iter().all(|axis| axis + 2 < self.input.shape.len()))
    }
}

/// One parameter's update by one of `burn-kerf`'s optimizers, which records it as a custom operation.
#[derive(Clone, Debug)]
pub struct Update {
    pub method: Method,
    /// The parameter, its gradient, and any state. The parts of that lie along a first axis, as [`Method::apply`] lists them.
    pub inputs: Vec<TensorIr>,
    pub outputs: Vec<TensorIr>,
    pub scalars: Vec<ScalarIr>,
}

/// An operation that moves no data, if the strides allow.
#[derive(Clone, Debug)]
pub struct View {
    pub input: TensorIr,
    pub out: TensorIr,
    pub kind: ViewKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ViewKind {
    Reshape,
    /// Which axis of the input each axis of the output is.
    Permute(Vec<usize>),
    Expand,
    /// Along this axis.
    Repeat(usize),
    /// The number of each axis's range, whose bounds come with each call.
    Slice(Vec<usize>),
    /// Windows along an axis, whose elements become the last axis.
    Unfold {
        axis: usize,
        step: usize,
    },
}

impl Meaning {
    /// Whether it is a matmul, a convolution or an `attention` call.
    pub fn is_product(&self) -> bool {
        matches!(self, Self::Matmul(_) | Self::Convolution(_) | Self::Attention(_))
    }

    /// Its scalars, the function that takes them, and the type that Burn computes that in.
    pub fn scalars(&self) -> Option<(&[ScalarIr], Function, DType)> {
        match self {
            Self::ElementWise(step) if !step.scalars.is_empty() => {
                Some((&step.scalars, step.function, step.dtype()))
            }
            Self::Indexing(indexing)
                if let Indexing::Pad(PadOpIr { mode: PadModeIr::Constant(fill), out, .. }) = &**indexing =>
            {
                Some((std::slice::from_ref(fill), Function::Full, out.dtype))
            }
            _ => None,
        }
    }

    /// The numbers of its ranges, whose bounds come with each call.
    pub fn ranges(&self) -> &[usize] {
        match self {
            Self::View(View { kind: ViewKind::Slice(numbers), .. }) => numbers,
            Self::Indexing(indexing) if let Indexing::SliceAssign(_, numbers) = &**indexing => numbers,
            _ => &[],
        }
    }

    /// What Burn calls it, if Kerf can compute it.
    pub fn name(&self) -> Option<&'static str> {
        Some(match self {
            Self::Matmul(_) => "matmul",
            Self::Attention(_) => "attention",
            Self::Convolution(_) => "convolution",
            Self::ElementWise(ElementWise { name, .. }) | Self::Reduce(Reduce { name, .. }) => name,
            Self::Indexing(indexing) => indexing.name(),
            Self::Random(..) => "random",
            Self::Update(update) => <&str>::from(update.method.rule).trim_start_matches("kerf_"),
            Self::View(_) | Self::Note(..) | Self::Upload | Self::Drop | Self::Other { .. } => return None,
        })
    }
}

/// The name of an operation that does nothing, which Kerf records to reach the stream of a thread that has ended.
pub const SWEEP: &str = "kerf_sweep";

/// The names of the operation that starts a trace, and of a replay.
pub const TRACE: &str = "kerf_trace";
pub const REPLAY: &str = "kerf_replay";

pub fn is_named(operation: &OperationIr, name: &str) -> bool {
    matches!(operation, OperationIr::Custom(custom) if custom.id == name)
}

/// Shapes in the stream are relative: equal lengths have equal numbers, and length 1 has this one.
pub const ONE: usize = 0;

/// The type that each operand of `matmul` is multiplied in. A quantized one takes that of the floats around it.
pub fn multiplied_types(matmul: &MatmulOpIr) -> [DType; 2] {
    let types = [&matmul.lhs, &matmul.rhs, &matmul.out].map(|tensor| tensor.dtype);
    let float = types.into_iter().find(|dtype| !is_quantized(*dtype)).unwrap_or(DType::F32);
    [0, 1].map(|side| if is_quantized(types[side]) { float } else { types[side] })
}

/// The tensor that `operation` sends to other devices, if it is an all-reduce.
pub fn all_reduced(operation: &OperationIr) -> Option<&TensorIr> {
    match operation {
        OperationIr::Distributed(DistributedOperationIr::AllReduce(reduce)) => Some(&reduce.tensor),
        _ => None,
    }
}

/// What `operation` makes, if it looks like a parameter's update. Every optimizer ends a parameter's work by subtracting
/// a step that it has just multiplied by the learning rate.
pub fn updated(
    previous: Option<&OperationIr>,
    operation: &OperationIr,
    meaning: &Meaning,
) -> Option<TensorId> {
    use {NumericOperationIr::*, OperationIr::NumericFloat};
    match (previous, operation, meaning) {
        (Some(NumericFloat(_, MulScalar(step))), NumericFloat(_, Sub(update)), _)
            if update.rhs.id == step.out.id =>
        {
            Some(update.out.id)
        }
        (.., Meaning::Update(update)) => Some(update.outputs[0].id),
        _ => None,
    }
}

/// The name of any operation, such as `Tan of f32`. Burn's IR has none but that of its variant.
pub fn describe(operation: &OperationIr) -> String {
    let text = format!("{operation:?}");
    let head = text.split('{').next().unwrap_or_default();
    let mut words = head.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    let variant = match operation {
        OperationIr::Custom(custom) => &custom.id,
        _ => words.rfind(|word| !word.ends_with("Ir")).unwrap_or_default(),
    };
    match operation.inputs().chain(operation.outputs()).next() {
        Some(tensor) => format!("{variant} of {}", tensor.dtype.name()),
        None => variant.to_owned(),
    }
}
