//! Why something does not run as it might have.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error("an operand is empty, or of a type that Kerf cannot read on this device")]
    Empty,
    #[error("an operand is packed into tiles")]
    Tiled,
    #[error("the configuration does not select this device")]
    DeviceNotSelected,
    #[error(
        "Burn can use this device's matrix units for {0} and Kerf cannot; the `force` setting overrides this"
    )]
    MatrixUnits(&'static str),
    #[error("Kerf has no kernel for this device: {0}")]
    NoKernel(kerf_gemm::Error),
    #[error("Burn ran it without offering it to Kerf")]
    NotOffered,
    #[error("Kerf has no kernels for deformable convolutions")]
    Deformable,
    #[error("Kerf does not compile for this device and type, or its `fusion` setting is off")]
    Convolution,
    #[error("Kerf does not compile for this device, or its `attention` or `fusion` setting is off")]
    Attention,
    #[error("Kerf's kernels are written for GPUs; the `force` setting overrides this")]
    Cpu,
    #[error("its tensors do not fit together: {0}")]
    Shapes(String),
    #[error(transparent)]
    Unfused(#[from] Stored),
    #[error(transparent)]
    Refused(#[from] kerf_gemm::Error),
}

/// Why attention stores its scores.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Stored {
    #[error(
        "more than a scale, a soft cap, masks of one value and a bias lies between the product and the softmax"
    )]
    Scores,
    #[error("the weights are more than a softmax along the keys, with dropout")]
    Weights,
    #[error("the operands differ in type, or the values have a larger batch than the weights")]
    Operands,
    #[error("the kernels refuse it: {0}")]
    Refused(String),
    #[error(
        "they outlive their window: the program holds the weights, or reads a tensor or makes a parameter before backward"
    )]
    Kept,
    #[error("a bias on the scores needs a gradient")]
    Bias,
    #[error(
        "another result is computed from the weights, such as a second loss or a gradient that a `detach` changes"
    )]
    Read,
}
