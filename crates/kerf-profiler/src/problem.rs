//! The options that turn a shape into a GEMM.

use crate::{
    named,
    shapes::{Layout, Shape, ShapeOptions},
};
use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use kerf_gemm::{Activation, DType, Device, Epilogue, F32Policy, Gemm, MainLoop, Plan, TensorLayout};
use serde::{Deserialize, Serialize};

/// What is applied to the product. All but `none` add a bias to each column first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EpilogueName {
    None,
    Bias,
    BiasRelu,
    /// GELU in the tanh form, which is cuBLASLt's.
    BiasGelu,
    /// GELU through erf, which is Burn's. cuBLASLt has no such kernel.
    BiasGeluErf,
    /// cuBLASLt has no such kernel.
    BiasSilu,
}

#[derive(Args, Clone)]
pub struct ProblemOptions {
    #[command(flatten)]
    pub shapes: ShapeOptions,
    /// The type of the operands: bf16, f16, f32, f64, e4m3 or e5m2 (into bf16), i8 (into i32) or another integer type
    /// [default: bf16, or f32 on a device without it]
    #[arg(long, value_parser = named::<DType>())]
    dtype: Option<DType>,
    /// How f32 is multiplied: ieee, accurate or tf32. cuBLAS uses TF32 only with tf32.
    #[arg(long, default_value = "accurate", value_parser = named::<F32Policy>())]
    pub f32: F32Policy,
    #[arg(long, value_enum, ignore_case = true, default_value = "none")]
    pub epilogue: EpilogueName,
    /// Force a main loop: simt, tensor-op, hopper, vector, quantized or mixed-input.
    #[arg(long, value_parser = named::<MainLoop>())]
    main_loop: Option<MainLoop>,
    /// Force a plan, by the name that `explain` gives it.
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
}

/// All that goes into a GEMM.
#[derive(Clone)]
pub struct Problem {
    pub a: TensorLayout,
    pub b: TensorLayout,
    pub bias: Option<TensorLayout>,
    pub output: TensorLayout,
    epilogue: Epilogue,
    f32_policy: F32Policy,
}

impl ProblemOptions {
    /// The type of the operands on `device`.
    pub fn dtype(&self, device: &Device) -> Result<DType> {
        let default = if device.supports(DType::BF16) { DType::BF16 } else { DType::F32 };
        let dtype = self.dtype.unwrap_or(default);
        ensure!(
            device.supports(dtype) || (dtype.is_fp8() && device.has_fp8()),
            "this device has no {dtype}: try --dtype {default}"
        );
        Ok(dtype)
    }

    pub fn problem(&self, shape: &Shape, dtype: DType) -> Problem {
        Problem::new(shape, dtype, self.f32, self.epilogue)
    }

    /// Whether a main loop or a plan is named.
    pub fn is_forced(&self) -> bool {
        self.main_loop.is_some() || self.plan.is_some()
    }

    /// Whether `plan` has the main loop and the name, if those are given.
    pub fn allows(&self, plan: &Plan) -> bool {
        self.main_loop.is_none_or(|main_loop| plan.main_loop() == main_loop)
            && self.plan.as_ref().is_none_or(|name| plan.to_string().eq_ignore_ascii_case(name.trim()))
    }

    /// The plans for `problem` that the options allow, the cheapest first.
    pub fn plans(&self, problem: &Problem, device: &Device) -> Result<Vec<Plan>> {
        let mut plans = problem.gemm().candidates(device)?;
        if let Some(main_loop) = self.main_loop {
            plans.retain(|plan| plan.main_loop() == main_loop);
            plans.first().with_context(|| {
                format!("the {main_loop} loop cannot run {} on this device", problem.a.dtype())
            })?;
        }
        if let Some(name) = &self.plan {
            plans.retain(|plan| self.allows(plan));
            ensure!(!plans.is_empty(), "no plan is named `{name}`: `explain` lists them");
        }
        Ok(plans)
    }
}

/// The usual type of a product of `operands`.
pub fn output_of(operands: DType) -> DType {
    match operands {
        DType::I8 => DType::I32,
        DType::E4M3 | DType::E5M2 => DType::BF16,
        _ => operands,
    }
}

impl Problem {
    pub fn new(shape: &Shape, dtype: DType, f32_policy: F32Policy, epilogue: EpilogueName) -> Self {
        let operand = |rows, columns, layout| match layout {
            Layout::Row => TensorLayout::new(dtype, &[shape.batch, rows, columns]),
            Layout::Col => TensorLayout::new(dtype, &[shape.batch, columns, rows]).transposed(),
        };
        let (a, b) = (operand(shape.m, shape.k, shape.a_layout), operand(shape.k, shape.n, shape.b_layout));
        let output = TensorLayout::new(output_of(dtype), &[shape.batch, shape.m, shape.n]);
        let activation = match epilogue {
            EpilogueName::None => None,
            EpilogueName::Bias => Some(Activation::Identity),
            EpilogueName::BiasRelu => Some(Activation::Relu),
            EpilogueName::BiasGelu => Some(Activation::GeluTanh),
            EpilogueName::BiasGeluErf => Some(Activation::Gelu),
            EpilogueName::BiasSilu => Some(Activation::Silu),
        };
        let bias = activation
            .map(|_| TensorLayout::new(if dtype.is_fp8() { output.dtype() } else { dtype }, &[shape.n]));
        let epilogue = activation.map_or_else(Epilogue::identity, Epilogue::bias);
        Self { a, b, bias, output, epilogue, f32_policy }
    }

    pub fn gemm(&self) -> Gemm {
        self.with_b(self.b.clone())
    }

    /// The same GEMM with another B.
    pub fn with_b(&self, b: TensorLayout) -> Gemm {
        Gemm::new(self.a.clone(), b, [self.output.clone()])
            .with_f32_policy(self.f32_policy)
            .with_epilogue(self.epilogue.clone(), self.bias.clone())
    }
}
