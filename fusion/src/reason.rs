//! Why Burn runs something that Kerf might have.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error("an operand is quantized")]
    Quantized,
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
    #[error("Kerf has no kernels for convolutions")]
    Convolution,
    #[error("Kerf has no kernels for `attention` calls")]
    Attention,
    #[error(transparent)]
    Refused(#[from] kerf_gemm::Error),
}
