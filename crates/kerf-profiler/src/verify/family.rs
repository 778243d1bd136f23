//! The kernel families that the suite covers.

use crate::problem::output_of;
use kerf_gemm::{DType, Device, F32Policy, Gemm, MainLoop, TensorLayout};

/// A main loop with a type that it takes.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    pub main_loop: MainLoop,
    pub dtype: DType,
    pub f32_policy: F32Policy,
}

impl Family {
    pub fn all() -> Vec<Self> {
        use {DType::*, F32Policy::*};
        let simt = [F32, F16, BF16, F64, I8, I32, I64, U32].map(|dtype| (MainLoop::Simt, dtype, Ieee));
        let tensor_cores = |main_loop| {
            [(BF16, Ieee), (F16, Ieee), (F32, Accurate), (F32, Tf32), (I8, Ieee)]
                .map(|(dtype, policy)| (main_loop, dtype, policy))
        };
        let families = [MainLoop::Hopper, MainLoop::TensorOp].into_iter().flat_map(tensor_cores).chain(simt);
        families.map(|(main_loop, dtype, f32_policy)| Self { main_loop, dtype, f32_policy }).collect()
    }

    pub fn runs_on(self, device: &Device) -> bool {
        let square = |dtype| TensorLayout::new(dtype, &[64, 64]);
        let gemm = Gemm::new(square(self.dtype), square(self.dtype), [square(self.output())])
            .with_f32_policy(self.f32_policy);
        gemm.candidates(device).is_ok_and(|plans| plans.iter().any(|plan| plan.main_loop() == self.main_loop))
    }

    /// The type that its main loop is most used with. Only that one runs every layout and epilogue.
    pub fn is_principal(self) -> bool {
        self.dtype == if self.main_loop == MainLoop::Simt { DType::F32 } else { DType::BF16 }
    }

    pub fn takes_epilogues(self) -> bool {
        self.dtype.is_float() && self.dtype != DType::F64
    }

    pub fn output(self) -> DType {
        output_of(self.dtype)
    }
}

impl std::fmt::Display for Family {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}/{}", self.main_loop, self.dtype)?;
        if self.dtype == DType::F32 { write!(f, "-{}", self.f32_policy) } else { Ok(()) }
    }
}
