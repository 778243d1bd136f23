//! A claim as one of Burn's optimizations: its steps in order, each with a way to fall back.

use crate::{
    Checks, bind,
    built_in::{BuiltIn, Unfused},
    ledger,
    matcher::{self, Fused, Limits, Step, StepKind},
    settings::Reason,
    window::settings,
};
use burn_cubecl::fusion::{CubeFusionHandle, FusedOperation};
use burn_fusion::stream::Context;
use burn_ir::OperationIr;

/// A launch binds both factors, a workspace and its scalars besides the epilogue's tensors.
const OTHER_BINDINGS: usize = 4;

pub struct Optimization {
    device: cubecl::Device,
    operations: Vec<OperationIr>,
    steps: Vec<Runner>,
    pads_rows: bool,
}

struct Runner {
    step: Step,
    /// For a GEMM: its name in the report, and why it is Burn's whatever its sizes are.
    pattern: String,
    refusal: Option<Reason>,
    /// What Burn runs of it: everything, or in a GEMM all after the matmul. Built when first needed.
    built_in: Option<BuiltIn>,
}

impl Optimization {
    pub fn new(device: &cubecl::Device, window: &[OperationIr]) -> Self {
        let client = device.client();
        let has_tensor_cores = kerf_gemm::Device::of(&client).has_tensor_core_kernels();
        let limits = Limits {
            sums_rows: has_tensor_cores || settings().force,
            tensors: (client.properties().hardware.max_bindings as usize).saturating_sub(OTHER_BINDINGS),
        };
        let refusal = |dtype| settings().leaves_to_burn(dtype, device, &client);
        let steps =
            matcher::claim(window, |dtype| (settings().fusion && refusal(dtype).is_none()).then_some(limits));
        log::debug!("claimed {} operations, in {} steps", window.len(), steps.len());

        let runner = |step: Step| {
            let fused = if let StepKind::Gemm(fused) = &step.kind { Some(fused) } else { None };
            let names = fused.iter().flat_map(|fused| ["matmul"].into_iter().chain(fused.operation_names()));
            Runner {
                pattern: names.collect::<Vec<_>>().join(" + "),
                refusal: fused
                    .and_then(|fused| refusal(fused.matmul.lhs.dtype).or(refusal(fused.matmul.rhs.dtype))),
                step,
                built_in: None,
            }
        };
        Self {
            device: device.clone(),
            operations: window.to_vec(),
            steps: steps.into_iter().map(runner).collect(),
            pads_rows: has_tensor_cores,
        }
    }
}

impl FusedOperation for Optimization {
    const NAME: &'static str = "kerf";
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        self.operations.len()
    }

    fn run(&mut self, context: &mut Context<CubeFusionHandle>, unfused: Unfused) {
        ledger::block_is_claimed();
        for Runner { step, pattern, refusal, built_in } in &mut self.steps {
            let left_for_burn = match &step.kind {
                StepKind::Gemm(fused) => {
                    match refusal.clone().map_or_else(|| bind::launch(context, fused, self.pads_rows), Err) {
                        Ok(()) => {
                            ledger::ran(pattern, fused.operation_names().count());
                            &[][..]
                        }
                        Err(reason) => {
                            run_matmul_alone(context, step, fused, reason, self.pads_rows, unfused);
                            &step.operations[1..]
                        }
                    }
                }
                StepKind::Alias(sum) if bind::fragile_memory(context, sum.input.id).is_none() => {
                    bind::alias(context, &sum.input, &sum.out);
                    &[][..]
                }
                StepKind::RowSum(sum) if bind::sum_rows(context, sum, self.pads_rows).is_ok() => {
                    ledger::summed_rows();
                    &[][..]
                }
                StepKind::Alias(_) | StepKind::RowSum(_) | StepKind::View | StepKind::BuiltIn => {
                    &step.operations[..]
                }
            };
            if !left_for_burn.is_empty() {
                let plan = || match step.kind {
                    StepKind::View => BuiltIn::unfused(left_for_burn, &step.spared),
                    _ => BuiltIn::fused(&self.device, &self.operations, left_for_burn, &step.spared),
                };
                built_in.get_or_insert_with(plan).run(context, unfused);
            }
            for id in &step.released {
                context.handles.remove_handle(context.tensors[id].id);
            }
        }
    }

    fn to_state(&self) -> Vec<OperationIr> {
        self.operations.clone()
    }

    fn from_state(device: &cubecl::Device, operations: Vec<OperationIr>) -> Self {
        Self::new(device, &operations)
    }
}

/// After the fused GEMM was refused: the matmul without its epilogue, on Kerf if that helps, or else on Burn.
fn run_matmul_alone(
    context: &mut Context<CubeFusionHandle>,
    step: &Step,
    fused: &Fused,
    mut reason: Reason,
    pads_rows: bool,
    unfused: Unfused,
) {
    let matmul = &fused.matmul;
    if step.operations.len() > 1 {
        log::debug!("running a matmul without its epilogue, because {reason}");
        match bind::launch(context, &Fused::plain(matmul), pads_rows) {
            Ok(()) => return ledger::ran("matmul", 0),
            Err(second) => reason = second,
        }
    }
    let problem = ledger::describe(&context.tensors[&matmul.lhs.id], &context.tensors[&matmul.rhs.id]);
    ledger::fell_back(&reason, &problem);
    // Burn turns the panic into an error on every tensor that depends on this matmul.
    assert!(
        settings().checks != Checks::Strict,
        "the matmul {problem} cannot run on Kerf, because {reason} (strict mode)"
    );
    // The epilogue's operations may read a factor again.
    let spared = [&step.spared[..], &[matmul.lhs.id, matmul.rhs.id]].concat();
    BuiltIn::unfused(&step.operations[..1], &spared).run(context, unfused);
}
