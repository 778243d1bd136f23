//! Why a problem does not run.

use kerf_core::{DType, compile::Failure};

/// Why a problem has no plan, or a launch no result.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("it has no elements, or no outputs")]
    Empty,
    #[error("{0}")]
    Invalid(String),
    #[error("it has {value} {what}, and the limit is {limit}")]
    Limit { what: &'static str, value: usize, limit: usize },
    #[error("this device's buffers cannot hold {0}")]
    Type(DType),
    #[error("a tensor's strides do not fit the shape or its buffer")]
    Strides,
    #[error("its rows are too long to be both reduced and summed down their columns in one kernel")]
    LongRows,
    #[error("it needs 64-bit indices, which this device lacks")]
    NarrowIndices,
    #[error("this device's shader compiler refuses the loop that skips masked tiles")]
    StaticBarriers,
    #[error("a buffer is missing, too small, misaligned or on another device")]
    Buffers,
    #[error("the launch failed: {0:?}")]
    Launch(Failure),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        if let Failure::Buffers = failure { Self::Buffers } else { Self::Launch(failure) }
    }
}
