//! The arguments of the GEMM kernels that read their operands by pointer, which is all but Hopper's.

use crate::{
    bindings::Bindings,
    operand::{
        matrix::{Matrix, MatrixLaunch},
        patches::PatchesLaunch,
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
    /// An operand that allows it is read `width` elements at a time, along the lines of its major.
    pub fn new(
        problem: &Problem,
        device: &Device,
        distribution: Distribution,
        majors: [Major; 2],
        width: usize,
    ) -> Self {
        let operand = |side: Side| {
            let operand = problem.operand(side);
            (GlobalSpec::new(operand, operand.vector_width(majors[side], width)), operand.extent)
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
            MatrixLaunch {
                global: spec.readable(&bindings.operands[side], bindings.slab),
                extent: *extent,
                patches: PatchesLaunch::of(bindings.problem, side),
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
