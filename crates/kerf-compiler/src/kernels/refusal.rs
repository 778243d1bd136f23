//! Why a kernel does not take some work.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Gemm(#[from] kerf_gemm::Error),
    #[error(transparent)]
    Kernel(#[from] kerf_nn::Error),
    /// The kernel could do it, but slowly or to other bits.
    #[error("{0}")]
    Unsuited(&'static str),
}
