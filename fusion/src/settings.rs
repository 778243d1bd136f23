//! What the application chose, and which matmuls that leaves to Burn.

use burn_std::{BoolStore, DType as BurnType};
use cubecl::{ir::ElemType, prelude::Client};
use kerf_gemm::{DType, F32Policy};

/// What happens besides running matmuls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checks {
    /// Nothing.
    None,
    /// A matmul that does not run on Kerf is an error.
    Strict,
    /// Samples of each new problem are compared with f64.
    Verify,
}

/// The settings of a process.
pub struct Settings {
    /// How f32 is multiplied.
    pub f32_policy: F32Policy,
    /// Whether matmuls absorb the operations around them.
    pub fusion: bool,
    /// Whether to use Kerf even where Burn has matrix-unit kernels and Kerf has none.
    pub force: bool,
    /// What is checked.
    pub checks: Checks,
    /// Whether Kerf is used on a device.
    pub selects: Box<dyn Fn(&cubecl::Device) -> bool + Send + Sync>,
}

/// Why a matmul did not run on Kerf.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Reason {
    #[error("an operand is quantized")]
    Quantized,
    #[error("an operand is packed into tiles")]
    Tiled,
    #[error("the configuration does not select this device")]
    DeviceNotSelected,
    #[error(
        "Burn can use this device's matrix units for {0} and Kerf cannot; the `force` setting overrides this"
    )]
    MatrixUnits(DType),
    #[error("a tensor of the epilogue cannot be viewed in the product's shape")]
    Reshaped,
    #[error("a sum has too many rows")]
    TooManyRows,
    #[error("Burn ran it without offering it to Kerf")]
    NotOffered,
    #[error(transparent)]
    Refused(#[from] kerf_gemm::Error),
}

impl Settings {
    /// Why a matmul of `dtype` belongs to Burn whatever its sizes are, if it does.
    pub(crate) fn leaves_to_burn(
        &self,
        dtype: BurnType,
        device: &cubecl::Device,
        client: &Client,
    ) -> Option<Reason> {
        let Some(dtype) = kerf_dtype(dtype) else {
            return Some(Reason::Quantized);
        };
        if !(self.selects)(device) {
            return Some(Reason::DeviceNotSelected);
        }
        let units = &client.features().matmul;
        let has_units = dtype.is_float()
            && units.cmma.iter().chain(&units.mma).any(|unit| unit.a_type == ElemType::from(dtype));
        let outclassed = has_units && !self.force && !kerf_gemm::Device::of(client).has_tensor_core_kernels();
        outclassed.then_some(Reason::MatrixUnits(dtype))
    }
}

/// How Kerf reads a tensor of Burn's type, unless it is quantized.
pub(crate) fn kerf_dtype(dtype: BurnType) -> Option<DType> {
    Some(match dtype {
        BurnType::F64 => DType::F64,
        BurnType::F32 | BurnType::Flex32 => DType::F32,
        BurnType::F16 => DType::F16,
        BurnType::BF16 => DType::BF16,
        BurnType::I64 => DType::I64,
        BurnType::I32 => DType::I32,
        BurnType::I16 => DType::I16,
        BurnType::I8 => DType::I8,
        BurnType::U64 => DType::U64,
        BurnType::U32 | BurnType::Bool(BoolStore::U32) => DType::U32,
        BurnType::U16 => DType::U16,
        BurnType::U8 | BurnType::Bool(BoolStore::U8 | BoolStore::Native) => DType::U8,
        BurnType::QFloat(_) => return None,
    })
}
