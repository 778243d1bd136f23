//! What Kerf takes on a device, whatever the sizes are.

use crate::{
    operation::{kerf_dtype, multiplied_types},
    reason::Reason,
    settings::{Checks, Settings},
};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_ir::{MatmulOpIr, OperationIr};
use burn_std::DType;
use cubecl::{ir::ElemType, prelude::Client, server::Handle};
use kerf_core::launch::DeviceThread;
use kerf_gemm::{F32Policy, Gemm, TensorLayout};
use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

/// One operation reads up to three tensors, and writes one.
const MIN_TENSORS: usize = 4;

/// What a program is compiled for.
#[derive(Clone, Copy)]
pub struct Target {
    pub device: kerf_gemm::Device,
    /// Whether results get the aligned rows that tensor cores need. `force` pads everywhere, so that any device can
    /// test it.
    pub pads_rows: bool,
    /// The alignment of the parts of an allocation, if buffers may share one. A browser could not bind two parts.
    pub shares_allocations: Option<usize>,
    /// What Burn pads the rows of its results to, at most, if it pads them.
    pub burns_alignment: Option<usize>,
    pub f32_policy: F32Policy,
    pub fuses_attention: bool,
    /// Whether small independent GEMMs become one step, even where that takes a launch for each. `force` tests that.
    pub always_groups: bool,
}

pub struct Coverage {
    pub device: cubecl::Device,
    pub settings: &'static Settings,
    pub client: Client,
    pub thread: Option<DeviceThread>,
    pub target: Target,
    /// The types of operand that Burn's kernels can give to matrix units.
    unit_types: Vec<ElemType>,
    refusals: Mutex<HashMap<DType, Option<Reason>>>,
}

impl Coverage {
    pub fn new(device: &cubecl::Device, settings: &'static Settings) -> Self {
        let client = device.client();
        let units = &client.features().matmul;
        let described = kerf_gemm::Device::of(&client);
        let pads_rows = described.has_tensor_core_kernels() || settings.force;
        let alignment = client.properties().memory.alignment as usize;
        let shares_allocations = (pads_rows && !cfg!(target_family = "wasm")).then_some(alignment);
        let burns_alignment = (client.name() == "cuda").then_some(alignment);
        Self {
            device: device.clone(),
            settings,
            target: Target {
                device: described,
                pads_rows,
                shares_allocations,
                burns_alignment,
                f32_policy: settings.f32_policy,
                fuses_attention: settings.attention,
                always_groups: settings.force && !described.has_tensor_core_kernels(),
            },
            unit_types: units.cmma.iter().chain(&units.mma).map(|unit| unit.a_type).collect(),
            client: client.clone(),
            thread: DeviceThread::of(&client),
            refusals: Mutex::default(),
        }
    }

    /// Why `matmul` belongs to Burn, if it does.
    pub fn refusal(&self, matmul: &MatmulOpIr) -> Option<Reason> {
        multiplied_types(matmul).into_iter().find_map(|dtype| self.refusal_of(dtype))
    }

    /// Why `matmul` is left to Burn's fusers, if it is. Strict mode takes it all the same, to fail it.
    pub fn leaves_to_burn(&self, matmul: &MatmulOpIr) -> Option<Reason> {
        self.refusal(matmul).filter(|_| self.settings.checks != Checks::Strict)
    }

    /// Whether Kerf takes whole windows on this device. If Burn keeps even f32, it keeps the device.
    pub fn is_kerfs(&self) -> bool {
        self.refusal_of(DType::F32).is_none()
    }

    /// Whether Kerf runs more than matmuls.
    pub fn fuses(&self) -> bool {
        self.settings.fusion && self.is_kerfs() && kerf_nn::max_tensors(&self.target.device) >= MIN_TENSORS
    }

    /// Whether a window can start with `operation`. Burn keeps the work in a type whose matmuls it keeps. It also
    /// keeps the drops between windows: gradients are dropped in a random order, which would make each window new.
    pub fn starts_at(&self, operation: &OperationIr) -> bool {
        let is_burns = |dtype| matches!(self.refusal_of(dtype), Some(Reason::MatrixUnits(_)));
        self.is_kerfs()
            && !matches!(operation, OperationIr::Drop(_))
            && !operation.nodes().iter().any(|tensor| is_burns(tensor.dtype))
    }

    /// `memory` as one of Burn's tensors on this device.
    pub fn tensor(&self, memory: Handle, dtype: DType, strides: &[usize]) -> CubeFusionHandle {
        let (client, device) = (self.client.clone(), self.device.clone());
        CubeFusionHandle {
            client,
            device,
            handle: memory,
            dtype,
            strides: strides.into(),
            tiles: None,
            qparams: None,
        }
    }

    /// Why products of this type belong to Burn, if they do.
    pub fn refusal_of(&self, dtype: DType) -> Option<Reason> {
        let mut refusals = self.refusals.lock().unwrap_or_else(PoisonError::into_inner);
        refusals.entry(dtype).or_insert_with(|| self.check(dtype).err()).clone()
    }

    fn check(&self, dtype: DType) -> Result<(), Reason> {
        let stored = kerf_dtype(dtype).ok_or(Reason::Empty)?;
        if !(self.settings.selects)(&self.device) {
            return Err(Reason::DeviceNotSelected);
        }
        // Burn multiplies flex32 on the units for f16.
        let multiplied = if dtype == DType::Flex32 { kerf_gemm::DType::F16 } else { stored };
        let has_units = stored.is_float() && self.unit_types.contains(&multiplied.into());
        if has_units && !self.settings.force && !self.target.device.has_tensor_core_kernels() {
            return Err(Reason::MatrixUnits(dtype.name()));
        }
        // Only the device can be why the smallest problem has no plan.
        let one = TensorLayout::new(stored, &[1, 1]);
        Gemm::new(one.clone(), one.clone(), [one])
            .plan(&self.target.device)
            .map(drop)
            .map_err(Reason::NoKernel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream::coverage;

    fn with_f16_units(sm: u32, force: bool) -> Coverage {
        let own = coverage(|settings| settings.force = force);
        let target = Target { device: kerf_gemm::Device::nvidia(sm, 40), ..own.target };
        Coverage { target, unit_types: vec![kerf_gemm::DType::F16.into()], ..own }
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
