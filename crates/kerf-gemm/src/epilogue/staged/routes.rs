//! Which way each of an epilogue's tensors travels on Hopper, and the shared memory that this takes.

use crate::{
    DType, Epilogue,
    problem::{Major, Matrices, Problem},
    threadblock::tma,
    warp::mma::PIECE,
};

/// The consumer warps of a block.
pub const WARPS: usize = 8;
/// The most pieces of its inputs that a warp has in flight.
pub const MAX_LOOKAHEAD: usize = 8;
/// Swizzled boxes start at multiples of this. The barriers all fit in the first such span.
const ALIGNMENT: usize = 1024;
/// A warpgroup's copy of one row vector: the widest tile, in f32.
pub const ROW_BYTES: usize = 256 * 4;
/// What one piece of all inputs may take. Inputs beyond it are read from global memory.
const MAX_INPUT_BYTES: usize = 4096;

const _: () = assert!(tma::BARRIER_BYTES + WARPS * MAX_LOOKAHEAD * tma::BARRIER <= ALIGNMENT);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// Through tensor map number `map`, to `offset` in a slot of inputs.
    Tma { map: usize, offset: usize },
    /// The same for every row, so staged once for a tile, as row vector number `index`.
    Row { index: usize },
    /// The same for every column, so kept in registers, as column vector number `index`.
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

/// Shared memory holds, in order: barriers, row vectors, each warp's output slots, each warp's input
/// slots, and the pipeline's stages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Routes {
    pub sources: Vec<Source>,
    pub sinks: Vec<Sink>,
    pub rows: usize,
    /// The size of a slot of inputs, and the bytes that TMA delivers to it.
    pub input_slot: usize,
    pub input_traffic: usize,
    pub output_slot: usize,
}

impl Routes {
    pub fn new(problem: &Problem) -> Self {
        let mut routes = Self::default();
        let (mut maps, mut columns) = (0.., 0..);
        let fits_tma = |matrices: &Matrices| matrices.is_wide(Major::Row, problem.extent());
        for input in &problem.inputs {
            let source = if input.strides.row() == 0 {
                routes.rows += 1;
                Source::Row { index: routes.rows - 1 }
            } else if input.strides.column() == 0 {
                Source::Column { index: columns.next().expect("the range has no end") }
            } else if fits_tma(input) && routes.input_slot + slot_bytes(input.dtype) <= MAX_INPUT_BYTES {
                let offset = routes.input_slot;
                routes.input_slot += slot_bytes(input.dtype);
                routes.input_traffic += PIECE.count() * input.dtype.size();
                Source::Tma { map: maps.next().expect("the range has no end"), offset }
            } else {
                Source::Strided
            };
            routes.sources.push(source);
        }
        for output in &problem.outputs {
            routes.sinks.push(Sink {
                map: fits_tma(output).then(|| maps.next()).flatten(),
                offset: routes.output_slot,
            });
            routes.output_slot += slot_bytes(output.dtype);
        }
        routes
    }

    /// A warp fills one slot while TMA reads the others. Large slots are not worth the stages that they cost.
    pub fn output_slots(&self) -> usize {
        match self.output_slot + self.input_slot {
            ..=1024 => 3,
            _ if self.output_slot <= 2048 => 2,
            _ => 1,
        }
    }

    /// Whether a piece takes only a few instructions.
    pub fn is_light(&self, epilogue: &Epilogue) -> bool {
        epilogue.instructions() <= 4
            && matches!(self.sinks[..], [Sink { map: Some(_), .. }])
            && self.sources.iter().all(|source| matches!(source, Source::Row { .. } | Source::Column { .. }))
    }

    pub fn rows_offset(&self) -> usize {
        ALIGNMENT
    }

    pub fn outputs_offset(&self) -> usize {
        self.rows_offset() + 2 * self.rows * ROW_BYTES
    }

    pub fn inputs_offset(&self) -> usize {
        self.outputs_offset() + WARPS * self.output_slots() * self.output_slot
    }

    /// Where the pipeline's stages can start, if each warp has `lookahead` slots of inputs.
    pub fn end(&self, lookahead: usize) -> usize {
        self.inputs_offset() + WARPS * lookahead * self.input_slot
    }
}

fn slot_bytes(dtype: DType) -> usize {
    (PIECE.count() * dtype.size()).next_multiple_of(ALIGNMENT)
}
