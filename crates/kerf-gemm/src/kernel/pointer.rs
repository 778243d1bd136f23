//! The arguments of the GEMM kernels that read their operands by pointer, which is all but Hopper's.

use crate::{
    bindings::Bindings,
    operand::{
        block_scales::BlockScales,
        matrix::{Matrix, MatrixLaunch},
        patches::PatchesLaunch,
        quantized::ScalesLaunch,
    },
    schedule::Schedule,
    store::direct::{Destination, Partials},
};
use cubecl::prelude::*;
use kerf_core::{Major, Side, thread::ACCESS};

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    pub a: Matrix,
    pub b: Matrix,
    pub schedule: Schedule,
    pub destination: Destination,
    pub partials: Partials,
    pub scales: Sequence<BlockScales>,
}

impl Bindings<'_> {
    /// An operand that allows it is read its `widths` elements at a time, along the lines of its major.
    pub fn by_pointer(&self, majors: [Major; 2], widths: [usize; 2]) -> ArgumentsLaunch {
        let [a, b] = Side::BOTH.map(|side| {
            let (operand, quantized) = (self.problem.operand(side), self.problem.quantized_of(side));
            let width = operand.vector_width(majors[side], widths[side]);
            let scales = quantized
                .zip(self.scales.first())
                .map(|(quantized, scales)| ScalesLaunch::of(quantized, scales));
            MatrixLaunch {
                global: operand.bind(&self.operands[side], self.slab, width, false),
                extent: quantized
                    .map_or(operand.extent, |quantized| operand.extent * quantized.format.word()),
                patches: PatchesLaunch::of(self.problem, side),
                scales: scales.into_iter().collect(),
            }
        });
        let (destination, partials) = (self.destination(ACCESS), self.partials(ACCESS));
        ArgumentsLaunch {
            a,
            b,
            schedule: self.distribution.argument(),
            destination,
            partials,
            scales: BlockScales::bind(self.problem, self.scales).collect(),
        }
    }
}
