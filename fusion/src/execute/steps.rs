//! Running a program's steps in order. This is all that happens on every call.

use super::{
    capture::Captured,
    failure::{Failure, Tensors},
    run::{Run, Unfused},
    slot::Slot,
};
use crate::import::BurnsWork;
use kerf_compiler::program::Work;
use kerf_core::compile::is_out_of_memory;
use std::cell::LazyCell;

impl Run<'_> {
    pub fn run(mut self, context: &mut Tensors, unfused: Unfused) -> Option<Captured> {
        let (program, bindings) = (self.executable.program(), &self.executable.compiled.bindings);
        // Backward runs out of memory for the same reason as its forward did.
        let mut failures = self.slots.iter().filter_map(Slot::failure);
        let advises = program.could_store_less || failures.any(|one| one.is_of_stored_scores(self.device));
        self.slots.resize(program.buffers.len(), Slot::Empty);
        self.free(&program.unread);
        for (number, step) in program.steps.iter().enumerate() {
            match &step.work {
                Work::External(external, operands) => match &bindings.burns[external.id] {
                    BurnsWork::Operation(position, reason) => {
                        if self.may_run_on_burn(step, *position, reason.as_ref(), context) {
                            self.run_on_burn(step, *position, operands, context, unfused);
                        }
                    }
                    BurnsWork::Unpack => self.unpack(step),
                    BurnsWork::Key => self.draw_key(step),
                    conversion => self.convert(step, conversion),
                },
                Work::Conform(layout) => self.conform(step, layout),
                Work::Take(layout) => self.take(step, layout),
                _ => self.launch(number),
            }
            self.free(&step.freed);
        }
        self.send_jobs();
        if advises {
            self.advise();
        }
        for (result, tensor) in program.results.iter().zip(&bindings.results) {
            self.register(result, tensor, context);
        }
        self.captured
    }

    /// Gives the results that found no memory an error which names the remedy.
    fn advise(&mut self) {
        let client = &self.device.client;
        let lacks_memory = |slot: &Slot| {
            let memory = match slot {
                Slot::Memory(memory) => memory,
                Slot::Failed(Failure::Buffer(marked)) => &marked.handle,
                _ => return false,
            };
            client.check([memory]).is_err_and(|error| is_out_of_memory(&error))
        };
        let advice = LazyCell::new(|| Failure::of_stored_scores(self.device));
        for slot in self.slots.iter_mut().filter(|slot| lacks_memory(slot)) {
            if let Some(advice) = &*advice {
                *slot = Slot::Failed(advice.clone());
            }
        }
    }
}
