//! Why a GEMM was refused, or failed.

use kerf_core::{
    DType,
    compile::{Failure, is_out_of_memory},
};
use std::fmt;

/// One of the tensors of a GEMM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[non_exhaustive]
pub enum Operand {
    /// The left operand.
    A,
    /// The right operand.
    B,
    /// A tensor that the epilogue reads, counting from zero.
    #[strum(to_string = "input {0}")]
    Input(usize),
    /// A tensor that the epilogue writes, counting from zero.
    #[strum(to_string = "output {0}")]
    Output(usize),
    /// The scales of B.
    #[strum(to_string = "the tensor of scales")]
    Scales,
    /// The scales of A's blocks.
    #[strum(to_string = "the tensor of A's scales")]
    ScalesOfA,
}

/// Why a GEMM did not run. Its inputs stay as they were. So do its outputs, except that they cannot be read
/// after [`Error::Launch`] or [`Error::Panic`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("{operand} has {rank} axes and {strides} strides")]
    #[non_exhaustive]
    Strides { operand: Operand, rank: usize, strides: usize },
    #[error("{operand} has shape {shape:?}, but {expected}")]
    #[non_exhaustive]
    Shape { operand: Operand, shape: Vec<usize>, expected: String },
    #[error("{operand} is {dtype}, but {expected}")]
    #[non_exhaustive]
    DType { operand: Operand, dtype: DType, expected: &'static str },
    #[error("expected {expected} {what}, but got {given}")]
    #[non_exhaustive]
    Count { what: &'static str, expected: usize, given: usize },
    #[error("{what} is {value}, over the limit of {limit}")]
    #[non_exhaustive]
    Limit { what: String, value: usize, limit: usize },
    #[error("{operand} needs a buffer of {needed} bytes, but has {available}")]
    #[non_exhaustive]
    BufferTooSmall { operand: Operand, needed: usize, available: usize },
    #[error(
        "the handle of {operand} starts off a {alignment}-byte boundary: give its offset in the TensorLayout instead"
    )]
    #[non_exhaustive]
    Misaligned { operand: Operand, alignment: usize },
    #[error("the handle of {operand} belongs to another device")]
    #[non_exhaustive]
    ForeignBuffer { operand: Operand },
    #[error("{output} overlaps {other}")]
    #[non_exhaustive]
    Overlap { output: Operand, other: Operand },
    #[error("{output} has strides that give two elements the same place")]
    #[non_exhaustive]
    SelfOverlap { output: Operand },
    #[error("this is no convolution: {reason}")]
    #[non_exhaustive]
    Convolution { reason: String },
    #[error("in product {product} of the group, {error}")]
    #[non_exhaustive]
    InGroup { product: usize, error: Box<Error> },
    #[error("{output} of product {product} overlaps {other} of product {other_product}")]
    #[non_exhaustive]
    GroupOverlap { product: usize, output: Operand, other_product: usize, other: Operand },

    #[error("the plan was made for another device")]
    ForeignPlan,
    #[error("the device failed to run the kernel: {reason}")]
    #[non_exhaustive]
    Launch {
        reason: String,
        /// Whether an output, an input, the workspace or a kernel found no room on the device.
        out_of_memory: bool,
    },
    #[error("CubeCL panicked in a launch, so no later result of this device can be trusted: {reason}")]
    #[non_exhaustive]
    Panic { reason: String },
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Buffers => {
                unreachable!("a GEMM checks its buffers itself, to name the one that is wrong")
            }
            Failure::Compile(reason) => Self::Launch { reason, out_of_memory: false },
            Failure::Panic(reason) => Self::Panic { reason },
            Failure::Device(error) => {
                Self::Launch { reason: error.to_string(), out_of_memory: is_out_of_memory(&error) }
            }
        }
    }
}

impl Error {
    pub(crate) fn in_group(self, product: usize) -> Self {
        Self::InGroup { product, error: Box::new(self) }
    }

    pub(crate) fn check_limit(what: impl fmt::Display, value: usize, limit: usize) -> Result<(), Self> {
        if value > limit { Err(Self::Limit { what: what.to_string(), value, limit }) } else { Ok(()) }
    }

    pub(crate) fn check_count(what: &'static str, given: usize, expected: usize) -> Result<(), Self> {
        if given == expected { Ok(()) } else { Err(Self::Count { what, expected, given }) }
    }
}
