//! A window's program for a class of calls.

use super::family::refined;
use crate::{
    counters,
    device::Device,
    import::{Bindings, Sizes, arguments, import},
    operation::Meaning,
    reason::Reason,
    settings::STAND_IN,
    trace::{Call, Key, Trace},
};
use kerf_compiler::{
    Stage, Target,
    kernels::Refusal,
    program::{Program, Topic},
};
use kerf_size::Class;
use std::sync::Arc;

/// About the memory that an operation of a trace takes, that a step takes, and that a launch takes.
const OPERATION_BYTES: usize = 1 << 10;
const STEP_BYTES: usize = 1 << 9;
const LAUNCH_BYTES: usize = 1 << 12;

pub struct Compiled {
    /// The operations that it was compiled from. Its arguments have their relative lengths.
    pub trace: Arc<Trace>,
    pub key: Key,
    pub class: Class,
    pub program: Program,
    pub bindings: Bindings,
}

impl Compiled {
    pub fn new(device: &Device, trace: &Arc<Trace>, call: &Call, scalars: &[f32]) -> Result<Self, Refusal> {
        Self::compile(device, trace, call, scalars, |_| 0, None)
    }

    /// The program for a call that this one does not serve. It relies only on equalities that hold in both.
    pub fn next(
        &self,
        device: &Device,
        trace: &Arc<Trace>,
        call: &Call,
        scalars: &[f32],
    ) -> Result<Self, Refusal> {
        let Some((refined, pairs)) =
            refined(trace, &self.trace).filter(|_| self.key.inputs == call.key.inputs)
        else {
            return Self::new(device, trace, call, scalars);
        };
        let call =
            Call { extents: pairs.iter().map(|&(ours, _)| call.extents[ours]).collect(), ..call.clone() };
        let earlier = |place: usize| {
            pairs.get(place).map_or_else(|| place - pairs.len() + self.trace.extents, |pair| pair.1)
        };
        Self::compile(
            device,
            &Arc::new(refined),
            &call,
            scalars,
            |place| self.class.first_equal(earlier(place)),
            None,
        )
    }

    /// The program for a call of which no kernel takes some part. It serves no other sizes, since kernels may take those.
    pub fn on_burn(
        device: &Device,
        trace: &Arc<Trace>,
        call: &Call,
        scalars: &[f32],
        refusal: &Refusal,
    ) -> Self {
        log::warn!("leaving a window to Burn, because no kernel takes a part of it: {refusal}");
        Self::compile(device, trace, call, scalars, |_| 0, Some(refusal))
            .expect("Burn's work needs no kernel")
    }

    fn compile(
        device: &Device,
        trace: &Arc<Trace>,
        call: &Call,
        scalars: &[f32],
        kinds: impl Fn(usize) -> usize,
        refused: Option<&Refusal>,
    ) -> Result<Self, Refusal> {
        let observe = |pass, stage: Stage| {
            if device.settings.printed_passes.contains(&pass) {
                eprintln!("Kerf's window of {} operations, after {pass}:\n{stage}", trace.operations.len());
            }
            if STAND_IN.get().is_some() {
                stage.check().unwrap_or_else(|fault| panic!("after {pass}, {fault}:\n{stage}"));
            }
        };
        let target = Target { fuses: device.target.fuses && refused.is_none(), ..device.target };
        let reason = |meaning: &Meaning| match refused {
            Some(refusal) => meaning.is_product().then(|| Reason::Window(refusal.to_string())),
            None => device.refusal_in_window(meaning),
        };
        let (outcome, class) =
            kerf_size::record_apart(&arguments(call, call.extents.iter().copied()), kinds, |arguments| {
                arguments.iter().filter(|_| refused.is_some()).for_each(|size| _ = size.fixed());
                let (graph, bindings) = import(trace, &Sizes::new(call, arguments), scalars, &target, reason);
                kerf_compiler::compile(graph, &target, observe).map(|program| (program, bindings))
            });
        let (program, bindings) = outcome?;
        counters::count(Topic::Programs);
        if device.settings.prints_programs {
            eprintln!("Kerf compiled a window of {} operations:\n{program}", trace.operations.len());
        }
        Ok(Self { trace: trace.clone(), key: call.key.clone(), class, program, bindings })
    }

    pub fn bytes(&self) -> usize {
        self.class.bytes()
            + self.trace.operations.len() * OPERATION_BYTES
            + self.program.steps.len() * STEP_BYTES
            + self.program.launches.len() * LAUNCH_BYTES
    }
}
