//! Queuing one step's kernels on the device.

use super::host::share;
use crate::program::{Step, Work};
use cubecl::prelude::Client;
use kerf_core::compile::Failure as LaunchFailure;
use kerf_gemm::{ConvolutionPlan, GroupedPlan};
use kerf_nn::{Buffers, Launch, attention};
use smallvec::SmallVec;

/// Why a launch made no result.
pub enum Stop {
    /// CubeCL has marked its outputs, as it does when memory runs out or an input has failed.
    Marked,
    Failed(String),
}

/// Until `step` is loaded, this may wait to hear that it was queued.
pub fn enqueue(step: &Step, client: &Client, buffers: &Buffers) -> Result<(), Stop> {
    let (Buffers { inputs, outputs, scalars }, loaded) = (*buffers, step.loaded.get());
    let own = |slot, count| Buffers {
        inputs: share(inputs, slot, count),
        outputs: share(outputs, slot, count),
        scalars: share(scalars, slot, count),
    };
    let of_product = |slot, count| {
        let Buffers { inputs, outputs, scalars } = own(slot, count);
        kerf_gemm::Buffers::new(inputs[0], inputs[1], outputs).with_inputs(&inputs[2..]).with_scalars(scalars)
    };
    let plan = match &step.work {
        Work::Gemm(gemm) => {
            let buffers = of_product(0, 1);
            if let Some(Some(plan)) = loaded {
                return Ok(plan.launch_again(client, &buffers)?);
            }
            Some(gemm.launch(client, &buffers)?)
        }
        Work::Gemms(group) => {
            let count = group.0.products().len();
            let each: SmallVec<[_; 8]> = (0..count).map(|slot| of_product(slot, count)).collect();
            let launch = if loaded.is_some() { GroupedPlan::launch_again } else { GroupedPlan::launch };
            launch(&group.1, client, &each).map(|()| None)?
        }
        Work::Convolution(kernels) => {
            let launch =
                if loaded.is_some() { ConvolutionPlan::launch_again } else { ConvolutionPlan::launch };
            launch(&kernels.1, client, &of_product(0, 1)).map(|()| None)?
        }
        Work::Rows(slots) => {
            let each: SmallVec<[_; 1]> =
                slots.iter().enumerate().map(|(slot, rows)| (&rows.plan, own(slot, slots.len()))).collect();
            if loaded.is_some() { Launch(&each).run_again(client) } else { Launch(&each).run(client) }
                .map(|()| None)?
        }
        Work::RowSums(sums) => {
            sums.launch(client, [inputs[0], inputs[1], outputs[0]], loaded.is_some()).map(|()| None)?
        }
        Work::Attention(kernels) => {
            let launch =
                if loaded.is_some() { attention::Plan::launch_again } else { attention::Plan::launch };
            launch(&kernels.1, client, inputs, outputs).map(|()| None)?
        }
        _ => unreachable!("the other steps are Burn's"),
    };
    step.loaded.get_or_init(|| plan);
    Ok(())
}

impl Stop {
    pub fn cause(self) -> String {
        match self {
            Self::Marked => "the device could not run one of Kerf's kernels".to_owned(),
            Self::Failed(cause) => cause,
        }
    }
}

impl From<kerf_gemm::Error> for Stop {
    fn from(error: kerf_gemm::Error) -> Self {
        match error {
            kerf_gemm::Error::Launch { out_of_memory: true, .. } => Self::Marked,
            error => Self::Failed(error.to_string()),
        }
    }
}

impl From<kerf_nn::Error> for Stop {
    fn from(error: kerf_nn::Error) -> Self {
        match error {
            kerf_nn::Error::Launch(LaunchFailure::Device(_)) => Self::Marked,
            kerf_nn::Error::Launch(LaunchFailure::Panic(cause)) => Self::Failed(cause),
            kerf_nn::Error::Launch(LaunchFailure::Compile(cause)) => Self::Failed(format!(
                "one of Kerf's kernels does not compile, which KERF_FUSION=off avoids: {cause}"
            )),
            error => Self::Failed(format!("Kerf could not launch a kernel: {error}")),
        }
    }
}
