//! Listing the ways to run a problem, and putting them in order.

use super::{
    Form, Forms, MainLoop, Plan,
    coefficients::Coefficients,
    cost::{self, Profile},
    depthwise, halo, hopper, mixed_input,
    offer::{Offer, Tiling, has_whole_stages},
    quantized,
    rates::Machine,
    simt, split, tensor_op, vector,
};
use crate::{
    error::Error,
    gemm::Gemm,
    limits,
    problem::{Problem, Quantized, check::product_shape},
};
use kerf_core::{
    DType, Device, F32Policy, Side,
    arch::{Math, limbs::LIMBS},
};
use std::sync::Arc;

impl Gemm {
    /// The plan that the cost model prefers on `device`.
    ///
    /// # Errors
    ///
    /// The tensors do not fit together, exceed [`limits`], or have a type that the device lacks; or the device has
    /// too few threads or too little shared memory for any kernel.
    pub fn plan(&self, device: &Device) -> Result<Plan, Error> {
        Ok(self.ranked(device)?.next().expect("there is a plan"))
    }

    /// Every plan that can run this on `device`, the preferred one first. There is at least one.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan`].
    pub fn candidates(&self, device: &Device) -> Result<Vec<Plan>, Error> {
        Ok(self.ranked(device)?.collect())
    }

    /// Refuses what [`Self::plan`] would refuse for its tensors, at a small part of the cost.
    #[doc(hidden)]
    pub fn check(&self, device: &Device) -> Result<(), Error> {
        product_shape(self, device).map(drop)
    }

    /// The preferred plan among those that are `wanted`.
    #[doc(hidden)]
    pub fn plan_among(&self, device: &Device, wanted: impl Fn(&Plan) -> bool) -> Result<Option<Plan>, Error> {
        Ok(self.ranked(device)?.find(wanted))
    }

    /// The [candidates](Self::candidates).
    pub(crate) fn ranked(&self, device: &Device) -> Result<impl Iterator<Item = Plan>, Error> {
        self.ranked_among(device, Forms::All)
    }

    /// Those of them that have one of `forms`. There may be none.
    pub(crate) fn ranked_among(
        &self,
        device: &Device,
        forms: Forms,
    ) -> Result<impl Iterator<Item = Plan> + use<>, Error> {
        let problem = Problem::new(self, device)?;
        ranked(problem.dequantized().into_iter().chain([problem]).collect(), device, forms)
    }
}

/// The plans of `problems`, which are forms of one product, with the preferred one first.
pub(crate) fn ranked(
    problems: Vec<Problem>,
    device: &Device,
    forms: Forms,
) -> Result<impl Iterator<Item = Plan> + use<>, Error> {
    let offers = problems.into_iter().map(|problem| offers(&Arc::new(problem), device, forms));
    let offers: Vec<_> = offers.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
    let machine = Machine::new(device, Coefficients::of(device));
    let mut ranked = Vec::new();
    let mut fewest_tiles = usize::MAX;
    for (index, Offer { problem, tiling }) in offers.iter().enumerate() {
        let profile = profile(problem, &machine, tiling);
        fewest_tiles = fewest_tiles.min(split::tiles(problem, &profile));
        for distribution in split::distributions(problem, &machine, &profile) {
            ranked.push((index, distribution, cost::estimate(problem, &machine, &profile, &distribution)));
        }
    }
    Error::check_limit("the number of tiles", fewest_tiles, split::MAX_TILES)?;
    ranked.sort_by(|(.., first), (.., second)| first.rank().total_cmp(&second.rank()));

    let device = *device;
    Ok(ranked.into_iter().map(move |(index, distribution, estimate)| {
        let Offer { problem, tiling } = &offers[index];
        Plan { problem: problem.clone(), device, tiling: tiling.clone(), distribution, estimate }
    }))
}

impl Plan {
    /// The coefficients that the plan was chosen by.
    #[doc(hidden)]
    pub fn coefficients(&self) -> &'static Coefficients {
        Coefficients::of(&self.device)
    }

    /// What a launch would be expected to take, in microseconds, under other coefficients.
    #[doc(hidden)]
    pub fn estimate_with(&self, coefficients: &Coefficients) -> f64 {
        let machine = Machine::new(&self.device, coefficients);
        let profile = profile(&self.problem, &machine, &self.tiling);
        cost::estimate(&self.problem, &machine, &profile, &self.distribution).total
    }
}

fn profile(problem: &Problem, machine: &Machine, tiling: &Tiling) -> Profile {
    match tiling {
        Tiling::Simt(tiling) => simt::profile(problem, machine, tiling),
        Tiling::TensorOp(tiling) => tensor_op::profile(problem, machine, tiling),
        Tiling::Hopper(tiling) => hopper::profile(problem, machine, tiling),
        Tiling::Vector(code, tile) => vector::profile(problem, machine, code, *tile),
        Tiling::Depthwise(code, tile) => depthwise::profile(problem, machine, *code, *tile),
        Tiling::Halo(tiling) => halo::profile(problem, machine, tiling),
        Tiling::MixedInput(tiling) => mixed_input::profile(problem, machine, tiling),
        Tiling::Quantized(code) => quantized::profile(problem, machine, code),
    }
}

/// The tilings of every main loop that may run `problem`. Only a quantized one may have none.
fn offers(problem: &Arc<Problem>, device: &Device, forms: Forms) -> Result<Vec<Offer>, Error> {
    if let Some(tiling) = halo::tiling(problem, device) {
        return Ok(vec![Offer { problem: problem.clone(), tiling: Tiling::Halo(tiling) }]);
    }
    if let Some(sums) = problem.depthwise {
        return Ok(depthwise::offers(problem, device, sums));
    }
    let math = tensor_core_math(problem, device);
    if let Some(Quantized { format, .. }) = problem.quantized {
        let mut offers = vector::offers(problem, device);
        if let Some(math @ (Math::F16 | Math::Bf16)) = math {
            offers.extend(quantized::offer(problem, format, math));
            offers.extend(mixed_input::offers(problem, device, format, math));
        }
        return Ok(offers);
    }
    let mut offers = Vec::new();
    let has = |main_loop| forms.has(Form::Other(main_loop));
    if !matches!(math, Some(Math::Tf32 | Math::Fp8(_))) && (has(MainLoop::Simt) || has(MainLoop::Vector)) {
        offers.extend(simt::offers(problem, device)?);
        offers.extend(vector::offers(problem, device));
    }
    if let Some(math) = math {
        if has(MainLoop::TensorOp) {
            offers.extend(tensor_op::offers(problem, device, math));
        }
        offers.extend(hopper::offers(problem, device, math, forms));
    }
    Ok(offers)
}

/// What the device's tensor cores can do for `problem`, if anything.
fn tensor_core_math(problem: &Problem, device: &Device) -> Option<Math> {
    let math = match (problem.dtype(), problem.gemm.f32_policy) {
        (DType::F16, _) => Math::F16,
        (DType::BF16, _) => Math::Bf16,
        (DType::I8, _) => Math::I8,
        (DType::E4M3 | DType::E5M2, _) => problem.fp8()?,
        // Neither way to multiply f32 takes lines that run across K.
        (DType::F32, _) if problem.patches_of(Side::B).is_some() => return None,
        (DType::F32, F32Policy::Ieee) => return None,
        (DType::F32, F32Policy::Tf32) => Math::Tf32,
        (DType::F32, _) if !has_whole_stages(problem, Math::Bf16x3) => return None,
        // The packed K, with its padding, must be within the limit too.
        (DType::F32, _) if problem.k <= limits::EXTENT / (LIMBS + 1) => Math::Bf16x3,
        _ => return None,
    };
    (device.sm.is_some() && problem.k > 0 && !problem.is_empty()).then_some(math)
}
