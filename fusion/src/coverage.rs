//! What Kerf takes on a device, whatever the sizes are.

use crate::{
    operation::{Meaning, SWEEP, kerf_dtype, multiplied_types},
    reason::Reason,
    settings::{Checks, Settings, settings, simulation},
};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_ir::{MatmulOpIr, OperationIr};
use burn_std::DType;
use cubecl::{ir::ElemType, prelude::Client, server::Handle};
use kerf_core::launch::DeviceThread;
use kerf_gemm::{F32Policy, Gemm, TensorLayout};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

/// One operation reads up to three tensors, and writes one.
const MIN_TENSORS: usize = 4;
/// The alignment of CubeCL's buffers on CUDA, in bytes.
const CUDA_ALIGNMENT: usize = 512;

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
    pub unit_types: Vec<ElemType>,
    is_cpu: bool,
    refusals: Mutex<HashMap<DType, Option<Reason>>>,
}

/// Whether Burn pads the rows of its results on the runtime of this name.
fn has_pitched_allocator(runtime: &str) -> bool {
    matches!(runtime, "cuda" | "hip")
}

impl Coverage {
    /// That of `device`, under the process's settings.
    pub fn of(device: &cubecl::Device) -> Arc<Self> {
        static KNOWN: Mutex<Vec<Arc<Coverage>>> = Mutex::new(Vec::new());
        let lock = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let known = lock().iter().find(|known| known.device == *device).cloned();
        known.unwrap_or_else(|| {
            // This may start the device, so no lock is held meanwhile.
            let new = Arc::new(Self::new(device, settings()));
            lock().push(new.clone());
            new
        })
    }

    pub fn new(device: &cubecl::Device, settings: &'static Settings) -> Self {
        let client = device.client();
        let units = &client.features().matmul;
        let described =
            simulation().map_or_else(|| kerf_gemm::Device::of(&client), |simulation| simulation.device);
        let pads_rows = described.has_tensor_core_kernels() || settings.force;
        let alignment =
            simulation().map_or(client.properties().memory.alignment as usize, |_| CUDA_ALIGNMENT);
        let shares_allocations = (pads_rows && !cfg!(target_family = "wasm")).then_some(alignment);
        let burns_alignment =
            (described.is_cuda || has_pitched_allocator(client.name())).then_some(alignment);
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
            is_cpu: client.properties().hardware.num_cpu_cores.is_some(),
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

    /// Whether a window can start with `operation`. Burn keeps the work in a type whose matmuls it keeps, except for
    /// AdamW, which Burn cannot fuse. It also keeps the drops between windows: gradients are dropped in a random order,
    /// which would make each window new.
    pub fn starts_at(&self, operation: &OperationIr, meaning: &Meaning) -> bool {
        let is_burns = |dtype| matches!(self.refusal_of(dtype), Some(Reason::MatrixUnits(_)));
        self.is_kerfs()
            && match (operation, meaning) {
                (_, Meaning::AdamW(_)) => true,
                (OperationIr::Drop(_), _) => false,
                (OperationIr::Custom(custom), _) if custom.id == SWEEP => false,
                _ => !operation.nodes().iter().any(|tensor| is_burns(tensor.dtype)),
            }
    }

    /// Why Burn runs an operation of this meaning, if it is a product that Burn has better kernels for.
    pub fn refusal_in_window(&self, meaning: &Meaning) -> Option<Reason> {
        match meaning {
            Meaning::Matmul(matmul) => self.refusal(matmul),
            Meaning::Convolution(convolve) => self.refusal_of(convolve.out.dtype),
            Meaning::Attention(call) => self.refusal_of(call.out.dtype),
            _ => None,
        }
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
        if self.is_cpu && !self.settings.force {
            return Err(Reason::Cpu);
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
    use crate::stream::{Stream, coverage, with_units};

    fn with_f16_units(sm: u32, force: bool) -> Coverage {
        with_units(sm, force, DType::F16)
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

    #[test]
    fn an_attention_call_in_such_a_type_is_left_to_burn_inside_a_window_too() {
        for (dtype, expected) in [(DType::F16, Some(Reason::MatrixUnits("f16"))), (DType::F32, None)] {
            let mut stream = Stream { dtype, ..Stream::default() };
            stream.attention(0.5);
            let meaning = crate::operation::meaning(&stream.operations[0]);
            assert_eq!(with_f16_units(75, false).refusal_in_window(&meaning), expected);
        }
    }

    /// Metal lists f32 under Burn's `metal` feature.
    #[test]
    fn a_device_with_matrix_units_for_f32_is_left_to_burn_whole() {
        assert!(!with_units(75, false, DType::F32).is_kerfs() && with_units(75, true, DType::F32).is_kerfs());
    }

    #[test]
    fn a_cpu_is_left_to_burn_unless_forced() {
        let on_cpu = |force| Coverage { is_cpu: true, ..coverage(|settings| settings.force = force) };
        assert_eq!(
            [false, true].map(|force| on_cpu(force).refusal_of(DType::F32)),
            [Some(Reason::Cpu), None]
        );
    }

    #[test]
    fn burn_pads_rows_on_cuda_and_on_rocm() {
        assert_eq!(["cuda", "hip", "wgpu<wgsl>"].map(has_pitched_allocator), [true, true, false]);
    }

    /// WGSL has no 8-bit integers.
    #[test]
    fn a_device_with_no_kernel_for_a_type_is_left_to_burn_with_the_cause() {
        let reason = coverage(|_| ()).refusal_of(DType::I8).unwrap().to_string();
        assert!(reason.starts_with("Kerf has no kernel for this device: A is i8, but"), "{reason}");
    }
}
