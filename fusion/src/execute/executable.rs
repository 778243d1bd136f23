//! A window's program for one call's sizes, and which of its launches have run.

use crate::{
    device::Device,
    import::{Bindings, import},
    operation::Meaning,
    reason::Reason,
    settings::STAND_IN,
    trace::{Sizes, Trace},
};
use cubecl::prelude::Client;
use kerf_compiler::{Stage, Target, program::Program};
use kerf_core::{
    compile::Failure,
    launch::{Buffers, Planned},
};
use std::sync::OnceLock;

pub struct Executable {
    pub program: Program,
    pub bindings: Bindings,
    /// For each step that has run, the plan that took the place of its own, if any did.
    loaded: Vec<OnceLock<Option<Box<dyn Planned>>>>,
}

impl Executable {
    pub fn compile(device: &Device, trace: &Trace, sizes: &Sizes, scalars: &[f32]) -> Self {
        let observe = |pass, stage: Stage| {
            if device.settings.printed_passes.contains(&pass) {
                eprintln!("Kerf's window of {} operations, after {pass}:\n{stage}", trace.operations.len());
            }
            if STAND_IN.get().is_some() {
                stage.check().unwrap_or_else(|fault| panic!("after {pass}, {fault}:\n{stage}"));
            }
        };
        let compile = |target: &Target, refusal: &dyn Fn(&Meaning) -> Option<Reason>| {
            let (graph, bindings) = import(trace, sizes, scalars, target, refusal);
            kerf_compiler::compile(graph, target, observe).map(|program| (program, bindings))
        };
        let compiled = compile(&device.target, &|meaning| device.refusal_in_window(meaning));
        let (program, bindings) = compiled.unwrap_or_else(|refusal| {
            log::warn!("leaving a window to Burn, because no kernel takes a part of it: {refusal}");
            let reason =
                |meaning: &Meaning| meaning.is_product().then(|| Reason::Window(refusal.to_string()));
            compile(&Target { fuses: false, ..device.target }, &reason).expect("Burn's work needs no kernel")
        });
        if device.settings.prints_programs {
            eprintln!("Kerf compiled a window of {} operations:\n{program}", trace.operations.len());
        }
        Self { loaded: program.steps.iter().map(|_| OnceLock::new()).collect(), program, bindings }
    }

    pub fn has_run(&self, step: usize) -> bool {
        self.loaded[step].get().is_some()
    }

    /// Whether no launch so far has had the plan of `step`.
    pub fn is_new(&self, step: usize) -> bool {
        let (steps, plan) = (&self.program.steps, self.program.steps[step].work.plan_address());
        !self.has_run(step) && steps[..step].iter().all(|earlier| earlier.work.plan_address() != plan)
    }

    /// The plan of a step that is a launch.
    pub fn plan(&self, step: usize) -> &dyn Planned {
        let substitute = self.loaded[step].get().and_then(Option::as_deref);
        substitute.or(self.program.steps[step].work.planned()).expect("the other steps are Burn's")
    }

    /// Queues a step's kernels. The first time, this may wait to hear that they were queued.
    pub fn enqueue(&self, step: usize, client: &Client, buffers: &Buffers) -> Result<(), Failure> {
        if self.has_run(step) {
            return self.plan(step).run(client, buffers);
        }
        _ = self.loaded[step].set(self.plan(step).load(client, buffers)?);
        Ok(())
    }
}
