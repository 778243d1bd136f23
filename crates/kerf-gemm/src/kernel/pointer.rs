//! The arguments of the GEMM kernels that read their operands by pointer, which is all but Hopper's.

use crate::{
    bindings::Bindings,
    operand::{
        matrix::{Matrix, MatrixLaunch},
        patches::PatchesLaunch,
        quantized::ScalesLaunch,
    },
    problem::Problem,
    schedule::{Distribution, Schedule},
    store::direct::{Destination, DestinationSpec, Partials, PartialsSpec},
};
use cubecl::prelude::*;
use kerf_core::{Device, Major, Side, global::GlobalSpec, thread::ACCESS};
use kerf_layout::MatrixCoord;

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    pub a: Matrix,
    pub b: Matrix,
    pub schedule: Schedule,
    pub destination: Destination,
    pub partials: Partials,
}

#[derive(Debug)]
pub(super) struct ArgumentsSpec {
    operands: [(GlobalSpec, MatrixCoord); 2],
    pub distribution: Distribution,
    destination: DestinationSpec,
    partials: PartialsSpec,
}

impl ArgumentsSpec {
    /// An operand that allows it is read its `widths` elements at a time, along the lines of its major.
    pub fn new(
        problem: &Problem,
        device: &Device,
        distribution: Distribution,
        majors: [Major; 2],
        widths: [usize; 2],
    ) -> Self {
        let operand = |side: Side| {
            let operand = problem.operand(side);
            let spec = GlobalSpec::new(operand, operand.vector_width(majors[side], widths[side]));
            (
                spec,
                problem
                    .quantized_of(side)
                    .map_or(operand.extent, |quantized| operand.extent * quantized.format.word()),
            )
        };
        Self {
            operands: Side::BOTH.map(operand),
            distribution,
            destination: DestinationSpec::new(problem, device, ACCESS),
            partials: PartialsSpec::new(problem, distribution.tile, ACCESS),
        }
    }

    pub fn bind(&self, bindings: &Bindings) -> ArgumentsLaunch {
        let [a, b] = Side::BOTH.map(|side| {
            let (spec, extent) = &self.operands[side];
            let quantized = bindings.problem.quantized_of(side).zip(bindings.scales);
            MatrixLaunch {
                global: spec.readable(&bindings.operands[side], bindings.slab),
                extent: *extent,
                patches: PatchesLaunch::of(bindings.problem, side),
                scales: quantized
                    .map(|(quantized, scales)| ScalesLaunch::of(quantized, scales))
                    .into_iter()
                    .collect(),
            }
        });
        ArgumentsLaunch {
            a,
            b,
            schedule: self.distribution.argument(),
            destination: self.destination.bind(bindings),
            partials: self.partials.bind(bindings),
        }
    }
}
