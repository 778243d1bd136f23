//! Why something does not run as it might have.

use kerf_compiler::ir::Stored;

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
    #[error("no kernel takes another part of its window: {0}")]
    Window(String),
    #[error(transparent)]
    Unfused(#[from] Stored),
    #[error(transparent)]
    Refused(#[from] kerf_gemm::Error),
}
