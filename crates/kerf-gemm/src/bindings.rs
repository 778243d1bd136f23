//! All that the kernels of a plan are launched with.

use crate::{operand::computed::Computation, problem::Problem, schedule::Distribution};
use cubecl::server::Handle;
use kerf_core::{Device, launch::Buffers};

/// The buffers and scalars for the kernels of one slab.
pub(crate) struct Bindings<'a> {
    pub problem: &'a Problem,
    pub device: &'a Device,
    pub distribution: &'a Distribution,
    /// What the main loop reads, after any packing.
    pub operands: &'a [Handle; 2],
    pub inputs: &'a [&'a Handle],
    pub scales: &'a [&'a Handle],
    pub outputs: &'a [&'a Handle],
    /// The further outputs of a plan that [can total](crate::Plan::can_total).
    pub totals: &'a [&'a Handle],
    pub scalars: &'a [f32],
    /// What the kernel computes in place of reading A, with its buffers.
    pub prologue: Option<(&'a Computation, &'a Buffers<'a>)>,
    /// The workspace for the partial results of split tiles.
    pub partials: &'a Handle,
    pub slab: usize,
    /// Whether a buffer has too many elements for 32-bit indices.
    pub is_huge: bool,
}
