//! Attention under an unchanged model: its values, that it is fused, and what the report says where it is not.

mod masked;
mod modules;
mod pairs;
mod written;

use crate::harness::{Run, Tolerance, compare};
use burn::{prelude::*, tensor::DType};
use burn_kerf::{KernelKind, Report};

/// The compiler is the same, and no kernel is compiled.
const INTERPRETED: [(&str, &str); 1] = [("KERF_TEST_INTERPRET", "1")];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Inference,
    Training,
    Checkpointing,
    /// The program reads its output before backward.
    Reading,
}

impl Mode {
    const ALL: [Self; 4] = [Self::Inference, Self::Training, Self::Checkpointing, Self::Reading];

    /// Makes a program of `layer`. It gets leaves of these shapes, whose gradients are results too.
    fn program<const D: usize, const N: usize>(
        self,
        shapes: [[usize; D]; N],
        layer: impl Fn(&mut Run, [Tensor<D>; N]) -> Tensor<D>,
    ) -> impl Fn(&mut Run) {
        move |run| {
            if self != Self::Inference {
                run.autodiff();
            }
            if self == Self::Checkpointing {
                run.device = run.device.clone().gradient_checkpointing();
            }
            let track = |leaf: Tensor<D>| if self == Self::Inference { leaf } else { leaf.require_grad() };
            let leaves = shapes.map(|shape| track(run.tensor(shape)));
            run.start();
            let output = layer(run, leaves.clone());
            if self == Self::Reading {
                run.read(output.clone());
            }
            if self != Self::Inference {
                let gradients = (output.clone() * run.tensor(output.dims())).backward();
                leaves
                    .iter()
                    .filter_map(|leaf| leaf.grad(&gradients))
                    .for_each(|gradient| run.keep(gradient));
            }
            run.keep(output);
        }
    }

    /// What `count` attentions come to if all goes well.
    fn fused(self, count: u64) -> Outcome {
        Outcome {
            forward: count,
            backward: if self == Self::Inference { 0 } else { count },
            reasons: Vec::new(),
        }
    }
}

/// The launches of fused kernels, and why scores were stored.
#[derive(Debug, PartialEq)]
struct Outcome {
    forward: u64,
    backward: u64,
    reasons: Vec<String>,
}

impl Outcome {
    fn of(work: impl FnOnce()) -> Self {
        let before = burn_kerf::report();
        work();
        let after = burn_kerf::report();
        let launches = |report: &Report, name: &str| {
            let kernels = report.kernels.iter().filter(|kernel| kernel.kind == KernelKind::Attention);
            kernels.filter(|kernel| kernel.name == name).map(|kernel| kernel.count).sum::<u64>()
        };
        let [forward, backward] =
            ["attention", "attention backward"].map(|name| launches(&after, name) - launches(&before, name));
        let new = after.stored_attention.iter().filter(|stored| !before.stored_attention.contains(stored));
        Self { forward, backward, reasons: new.map(|stored| stored.reason.clone()).collect() }
    }

    /// Fails unless `program` agrees with Flex.
    fn of_program(dtype: DType, program: impl Fn(&mut Run)) -> Self {
        Self::of(|| _ = compare(dtype, Tolerance::Rounding, program))
    }

    fn is_stored_because(&self, cause: &str) -> bool {
        matches!(&self.reasons[..], [reason] if reason.contains(cause))
    }
}
