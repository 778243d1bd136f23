//! Which way each of an epilogue's tensors travels on Hopper, and the shared memory that this takes.

use crate::problem::Problem;
use kerf_core::{
    DType, Major,
    global::Matrices,
    shared::{Allocator, NamedBarriers, Slots, TILE_ALIGNMENT},
    warp::subtile::SUBTILE,
    warpgroup,
};
use kerf_layout::Swizzle;

/// The most subtiles of its inputs that a warp has in flight.
pub const MAX_LOOKAHEAD: usize = 8;
/// A warpgroup's copy of one row vector: two columns for each thread, in f32.
const ROW_BYTES: usize = 2 * warpgroup::THREADS * size_of::<f32>();
/// What one subtile of all inputs may take. Inputs beyond it are read from global memory.
const MAX_INPUT_BYTES: usize = 4096;
/// The most instructions that a light epilogue takes for an element.
const LIGHT_INSTRUCTIONS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// Through tensor map number `map`, to `offset` in a slot of inputs.
    Tma { map: usize, offset: usize },
    /// Equal in every row, and so staged once for a tile, as row vector number `index`.
    Row { index: usize },
    /// Equal in every column, and so kept in registers, as column vector number `index`.
    Column { index: usize },
    /// From global memory, an element at a time.
    Strided,
}

/// An output is staged at `offset` in a slot of outputs. If it has no tensor map, the warp copies it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sink {
    pub map: Option<usize>,
    pub offset: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Routes {
    pub sources: Vec<Source>,
    pub sinks: Vec<Sink>,
    pub rows: usize,
    /// The size of a slot of inputs, and the bytes that TMA delivers to it.
    pub input_slot: usize,
    pub input_traffic: usize,
    pub output_slot: usize,
    /// Whether a subtile takes only a few instructions.
    pub is_light: bool,
    /// The direction of the outputs' lines.
    pub major: Major,
}

impl Routes {
    pub fn new(problem: &Problem) -> Self {
        let (sources, sinks, rows, input_slot, input_traffic, output_slot, is_light) = Default::default();
        let major = if problem.is_swapped { Major::Column } else { Major::Row };
        let mut routes =
            Self { sources, sinks, rows, input_slot, input_traffic, output_slot, is_light, major };
        let (mut maps, mut columns) = (0.., 0..);
        let is_even = problem.unfolded.is_none();
        let fits_tma = |matrices: &Matrices| is_even && matrices.is_wide(Major::Row, problem.extent());
        for input in &problem.inputs {
            let source =
                if input.strides.row() == 0 && (is_even || input.batch.iter().all(|&stride| stride == 0)) {
                    routes.rows += 1;
                    Source::Row { index: routes.rows - 1 }
                } else if input.strides.column() == 0 && is_even {
                    Source::Column { index: columns.next().expect("the range has no end") }
                } else if fits_tma(input) && routes.input_slot + slot_bytes(input.dtype) <= MAX_INPUT_BYTES {
                    let offset = routes.input_slot;
                    routes.input_slot += slot_bytes(input.dtype);
                    routes.input_traffic += SUBTILE.count() * input.dtype.size();
                    Source::Tma { map: maps.next().expect("the range has no end"), offset }
                } else {
                    Source::Strided
                };
            routes.sources.push(source);
        }
        for output in &problem.outputs {
            routes.sinks.push(Sink {
                map: (problem.is_swapped || fits_tma(output)).then(|| maps.next()).flatten(),
                offset: routes.output_slot,
            });
            routes.output_slot += slot_bytes(output.dtype);
        }
        routes.is_light = problem.gemm.epilogue.instructions() <= LIGHT_INSTRUCTIONS
            && matches!(routes.sinks[..], [Sink { map: Some(_), .. }])
            && routes
                .sources
                .iter()
                .all(|source| matches!(source, Source::Row { .. } | Source::Column { .. }));
        routes
    }

    /// A warp fills one slot while TMA reads the others. Large slots are not worth the stages that they cost.
    pub fn output_slots(&self) -> usize {
        match self.output_slot {
            bytes if bytes + self.input_slot <= slot_bytes(DType::BF16) => 3,
            bytes if bytes <= slot_bytes(DType::F32) => 2,
            _ => 1,
        }
    }

    /// Takes the shared memory of that many `warpgroups`. The inputs come last, so that no offset depends on
    /// `lookahead`.
    pub fn reserve(&self, allocator: &mut Allocator, warpgroups: usize, lookahead: usize) -> StagedMemory {
        let warps = warpgroups * warpgroup::WARPS;
        StagedMemory {
            row_barriers: allocator.named_barriers(warpgroups, warpgroup::THREADS),
            input_barriers: allocator.mbarriers(warps * MAX_LOOKAHEAD),
            rows: allocator.slots(warpgroups * self.rows, ROW_BYTES, TILE_ALIGNMENT),
            outputs: allocator.slots(warps * self.output_slots(), self.output_slot, TILE_ALIGNMENT),
            inputs: allocator.slots(warps * lookahead, self.input_slot, TILE_ALIGNMENT),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StagedMemory {
    /// Each warpgroup has a barrier, and its own copy of each row vector.
    pub row_barriers: NamedBarriers,
    pub rows: Slots,
    /// Each warp has a ring of each of these.
    pub input_barriers: Slots,
    pub inputs: Slots,
    pub outputs: Slots,
}

/// The swizzle of a subtile that is staged in lines of `major`.
pub fn swizzle(dtype: DType, major: Major) -> Swizzle {
    Swizzle::for_line(major.along_and_across(SUBTILE).0 * dtype.size())
        .expect("epilogue tensors have 1, 2 or 4 bytes to an element")
}

fn slot_bytes(dtype: DType) -> usize {
    (SUBTILE.count() * dtype.size()).next_multiple_of(TILE_ALIGNMENT)
}
