//! A claim as one of Burn's optimizations: its steps in order, each with a way to fall back.

use crate::{
    bind::{
        self, Stop,
        strides::breaks_in_place,
        tensors::{self, Tensors},
    },
    built_in::{BuiltIn, Unfused},
    coverage::Coverage,
    failure::Failure,
    ledger,
    matcher::{self, Fused, Step, StepKind},
    operation::as_matmul,
    reason::Reason,
    settings::{Checks, settings},
    watcher,
};
use burn_cubecl::fusion::FusedOperation;
use burn_ir::{MatmulOpIr, OperationIr, TensorIr};

pub struct Optimization {
    device: cubecl::Device,
    operations: Vec<OperationIr>,
    steps: Vec<Runner>,
    /// The matmuls that are no step of their own, because they are Burn's.
    left_to_burn: Vec<(MatmulOpIr, Reason)>,
    pads_rows: bool,
    has_run: bool,
}

struct Runner {
    step: Step,
    /// For a GEMM: its name in the report, and why it cannot run whatever its sizes are.
    pattern: String,
    refusal: Option<Reason>,
    /// What Burn runs of it: everything, or in a GEMM all after the matmul. Built when first needed.
    built_in: Option<BuiltIn>,
}

impl Optimization {
    pub fn new(coverage: &Coverage, window: &[OperationIr]) -> Self {
        let takes = |matmul: &MatmulOpIr| coverage.leaves_to_burn(matmul).is_none();
        let steps = matcher::claim(window, takes, |dtype| coverage.limits(dtype));
        log::debug!("claimed {} operations, in {} steps", window.len(), steps.len());

        let runner = |step: Step| {
            let fused = if let StepKind::Gemm(fused) = &step.kind { Some(fused) } else { None };
            let names = fused.iter().flat_map(|fused| ["matmul"].into_iter().chain(fused.operation_names()));
            Runner {
                pattern: names.collect::<Vec<_>>().join(" + "),
                refusal: fused.and_then(|fused| coverage.refusal(&fused.matmul)),
                step,
                built_in: None,
            }
        };
        let with_reason = |matmul: &MatmulOpIr| Some((matmul.clone(), coverage.leaves_to_burn(matmul)?));
        Self {
            device: coverage.device.clone(),
            operations: window.to_vec(),
            steps: steps.into_iter().map(runner).collect(),
            left_to_burn: window.iter().filter_map(as_matmul).filter_map(with_reason).collect(),
            pads_rows: coverage.pads_rows(),
            has_run: false,
        }
    }

    fn compile_ahead(&self, context: &Tensors) {
        let client = self.device.client();
        if kerf_gemm::compile::compiles_ahead(&client) {
            let steps =
                self.steps.iter().filter(|runner| runner.refusal.is_none()).map(|runner| &runner.step);
            bind::compile_ahead(&client, context, &self.operations, steps, self.pads_rows);
        }
    }
}

impl FusedOperation for Optimization {
    const NAME: &'static str = "kerf";
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        self.operations.len()
    }

    fn run(&mut self, context: &mut Tensors, unfused: Unfused) {
        watcher::block_is_claimed();
        if !std::mem::replace(&mut self.has_run, true) {
            self.compile_ahead(context);
        }
        for (matmul, reason) in &self.left_to_burn {
            ledger::fell_back(reason, operands(context, matmul));
        }
        for runner in &mut self.steps {
            let left_for_burn = runner.run_on_kerf(context, &self.operations, self.pads_rows, unfused);
            let Runner { step, built_in, .. } = runner;
            if let Some(start) = left_for_burn.filter(|&start| start < step.operations.len()) {
                let plan = || {
                    let device = (!matches!(step.kind, StepKind::View)).then_some(&self.device);
                    BuiltIn::new(&self.operations, &step.operations[start..], &step.spared, device)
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
        Self::new(&Coverage::new(device, settings()), &operations)
    }
}

impl Runner {
    /// Runs what Kerf can of the step. Returns the first of its operations that is left for Burn, if any is.
    fn run_on_kerf(
        &self,
        context: &mut Tensors,
        window: &[OperationIr],
        pads_rows: bool,
        unfused: Unfused,
    ) -> Option<usize> {
        match &self.step.kind {
            StepKind::Gemm(fused) => {
                match self.run_gemm(context, fused, pads_rows) {
                    Ok(Epilogue::Fused) => return None,
                    Ok(Epilogue::Left) => {}
                    Err(Stop::Failed(failure)) => failure.pass_to(context, [&fused.matmul.out]),
                    Err(Stop::Refused(reason)) => {
                        self.fall_back(context, window, &fused.matmul, &reason, unfused)
                    }
                }
                // Even after a failure: an epilogue can hold operations that do not depend on the product.
                Some(1)
            }
            StepKind::Alias(sum) | StepKind::RowSum(sum)
                if Failure::among(context, [&sum.input]).is_some() =>
            {
                Some(0)
            }
            StepKind::Alias(sum) if tensors::memory_if(context, sum.input.id, breaks_in_place).is_none() => {
                tensors::alias(context, &sum.input, &sum.out);
                None
            }
            StepKind::RowSum(sum) => {
                match bind::sum_rows(context, sum, pads_rows) {
                    Ok(()) => ledger::summed_rows(),
                    Err(Stop::Failed(failure)) => failure.pass_to(context, [&sum.out]),
                    Err(Stop::Refused(_)) => return Some(0),
                }
                None
            }
            StepKind::Alias(_) | StepKind::View | StepKind::BuiltIn => Some(0),
        }
    }

    /// The whole GEMM, or else its matmul alone.
    fn run_gemm(&self, context: &mut Tensors, fused: &Fused, pads_rows: bool) -> Result<Epilogue, Stop> {
        if let Some(failure) = Failure::among(context, [&fused.matmul.lhs, &fused.matmul.rhs]) {
            return Err(Stop::Failed(failure));
        }
        if let Some(reason) = &self.refusal {
            return Err(reason.clone().into());
        }
        if Failure::among(context, fused.leaves()).is_none() {
            match bind::launch_gemm(context, fused, pads_rows) {
                Ok(()) => {
                    ledger::ran(&self.pattern, fused.operation_names().count());
                    return Ok(Epilogue::Fused);
                }
                Err(Stop::Refused(reason)) if self.step.operations.len() > 1 => {
                    log::debug!("running a matmul without its epilogue, because {reason}");
                }
                Err(stop) => return Err(stop),
            }
        }
        bind::launch_gemm(context, &Fused::plain(&fused.matmul), pads_rows)?;
        ledger::ran("matmul", 0);
        Ok(Epilogue::Left)
    }

    fn fall_back(
        &self,
        context: &mut Tensors,
        window: &[OperationIr],
        matmul: &MatmulOpIr,
        reason: &Reason,
        unfused: Unfused,
    ) {
        ledger::fell_back(reason, operands(context, matmul));
        if settings().checks == Checks::Strict {
            let problem = ledger::describe(operands(context, matmul));
            let cause = format!("the matmul {problem} cannot run on Kerf, because {reason} (strict mode)");
            return Failure::new(cause).pass_to(context, [&matmul.out]);
        }
        // The epilogue's operations may read an operand again.
        let spared = [&self.step.spared[..], &[matmul.lhs.id, matmul.rhs.id]].concat();
        BuiltIn::new(window, &self.step.operations[..1], &spared, None).run(context, unfused);
    }
}

/// What became of the epilogue of a matmul that ran on Kerf.
enum Epilogue {
    Fused,
    Left,
}

/// The operands of `matmul`, with this call's shapes.
fn operands<'a>(context: &'a Tensors, matmul: &MatmulOpIr) -> [&'a TensorIr; 2] {
    [&context.tensors[&matmul.lhs.id], &context.tensors[&matmul.rhs.id]]
}
