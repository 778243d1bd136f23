//! Which matmuls Kerf takes on a device, whatever their sizes are.

use crate::{
    matcher::Limits,
    operation::kerf_dtype,
    reason::Reason,
    settings::{Checks, Settings},
};
use burn_ir::MatmulOpIr;
use burn_std::DType;
use cubecl::ir::ElemType;
use kerf_gemm::{Gemm, TensorLayout};
use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

/// A launch binds both operands, a workspace and its scalars besides the epilogue's tensors.
const OTHER_BINDINGS: usize = 4;

pub struct Coverage {
    pub device: cubecl::Device,
    pub settings: &'static Settings,
    target: kerf_gemm::Device,
    /// The types of operand that Burn's kernels can give to matrix units.
    unit_types: Vec<ElemType>,
    max_bindings: usize,
    refusals: Mutex<HashMap<DType, Option<Reason>>>,
}

impl Coverage {
    pub fn new(device: &cubecl::Device, settings: &'static Settings) -> Self {
        let client = device.client();
        let units = &client.features().matmul;
        Self {
            device: device.clone(),
            settings,
            target: kerf_gemm::Device::of(&client),
            unit_types: units.cmma.iter().chain(&units.mma).map(|unit| unit.a_type).collect(),
            max_bindings: client.properties().hardware.max_bindings as usize,
            refusals: Mutex::default(),
        }
    }

    /// Why `matmul` belongs to Burn, if it does.
    pub fn refusal(&self, matmul: &MatmulOpIr) -> Option<Reason> {
        self.refusal_of(matmul.lhs.dtype).or_else(|| self.refusal_of(matmul.rhs.dtype))
    }

    /// Why `matmul` is left to Burn's fusers, if it is. Strict mode takes it all the same, to fail it.
    pub fn leaves_to_burn(&self, matmul: &MatmulOpIr) -> Option<Reason> {
        self.refusal(matmul).filter(|_| self.settings.checks != Checks::Strict)
    }

    /// What a GEMM of `dtype` may absorb, if anything.
    pub fn limits(&self, dtype: DType) -> Option<Limits> {
        (self.settings.fusion && self.refusal_of(dtype).is_none()).then(|| Limits {
            sums_rows: self.target.has_tensor_core_kernels() || self.settings.force,
            tensors: self.max_bindings.saturating_sub(OTHER_BINDINGS),
        })
    }

    /// Whether outputs get the aligned rows that tensor cores need. `force` pads everywhere, so that any device
    /// can test it.
    pub fn pads_rows(&self) -> bool {
        self.target.has_tensor_core_kernels() || self.settings.force
    }

    fn refusal_of(&self, dtype: DType) -> Option<Reason> {
        let mut refusals = self.refusals.lock().unwrap_or_else(PoisonError::into_inner);
        refusals.entry(dtype).or_insert_with(|| self.check(dtype).err()).clone()
    }

    fn check(&self, dtype: DType) -> Result<(), Reason> {
        let stored = kerf_dtype(dtype).ok_or(Reason::Quantized)?;
        if !(self.settings.selects)(&self.device) {
            return Err(Reason::DeviceNotSelected);
        }
        // Burn multiplies flex32 on the units for f16.
        let multiplied = if dtype == DType::Flex32 { kerf_gemm::DType::F16 } else { stored };
        let has_units = stored.is_float() && self.unit_types.contains(&multiplied.into());
        if has_units && !self.settings.force && !self.target.has_tensor_core_kernels() {
            return Err(Reason::MatrixUnits(dtype.name()));
        }
        // Only the device can be why the smallest problem has no plan.
        let one = TensorLayout::new(stored, &[1, 1]);
        Gemm::new(one.clone(), one.clone(), [one]).plan(&self.target).map(drop).map_err(Reason::NoKernel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream::coverage;

    fn with_f16_units(sm: u32, force: bool) -> Coverage {
        let (target, unit_types) = (kerf_gemm::Device::nvidia(sm, 40), vec![kerf_gemm::DType::F16.into()]);
        Coverage { target, unit_types, ..coverage(|settings| settings.force = force) }
    }

    #[test]
    fn types_that_only_burn_puts_on_matrix_units_are_left_to_it() {
        let turing = with_f16_units(75, false);
        assert_eq!(turing.refusal_of(DType::F16), Some(Reason::MatrixUnits("f16")));
        assert_eq!(turing.refusal_of(DType::Flex32), Some(Reason::MatrixUnits("flex32")));
        assert_eq!(turing.refusal_of(DType::F32), None);
        for taking in [with_f16_units(75, true), with_f16_units(80, false)] {
            assert_eq!([DType::F16, DType::Flex32].map(|dtype| taking.refusal_of(dtype)), [None, None]);
        }
    }

    /// WGSL has no 8-bit integers.
    #[test]
    fn a_device_with_no_kernel_for_a_type_is_left_to_burn_with_the_cause() {
        let reason = coverage(|_| ()).refusal_of(DType::I8).unwrap().to_string();
        assert!(reason.starts_with("Kerf has no kernel for this device: A is i8, but"), "{reason}");
    }
}
