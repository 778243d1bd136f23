//! Products in f32, by multiply-adds or on tensor cores. Nothing stays in shared memory: each product stages a chunk of
//! both operands at a time. So every head size fits into the 16 KiB that any device has.

use super::{limbs::limbs, multiplier::*};
use crate::attention::kernel::{
    arguments::{Arguments, Tile},
    code::{Code, Engine},
    element::{column_step, corner, element, read, row_step},
    statistics::{WIDTH, Width},
};
use cubecl::prelude::*;
use kerf_core::{
    arch::{Math, ptx},
    thread::{ACCESS, Access},
    warp::accumulator::{ATOM, Accumulator, Atom, Pair, QUAD, Reduction, Words, pair_of},
};
use kerf_layout::MatrixCoord;

/// The depth of a chunk, and the columns of a tile.
const CHUNK: usize = 32;
const VECTORS: usize = CHUNK / ACCESS;
/// The padding spreads a warp's lines over the banks.
const PITCH: usize = VECTORS + 1;
const ATOMS: usize = CHUNK / ATOM.column();

type Lines = Shared<[Vector<f32, Access>]>;

#[derive(CubeType)]
pub struct Chunked {
    /// A line of the chunk for each row of the product, and for each column.
    left: Lines,
    right: Lines,
    exchange: Shared<[Vector<f32, Pair>]>,
    #[cube(comptime)]
    code: Code,
}

#[cube]
impl Multiplier for Chunked {
    fn holding(_arguments: &Arguments, _tile: Tile, #[comptime] code: Code) -> Self {
        comptime![assert_eq!(code.columns, CHUNK, "a tile's weights are one chunk")];
        Chunked {
            left: Shared::<[Vector<f32, Access>]>::new_slice(comptime![code.rows() * PITCH]),
            right: Shared::<[Vector<f32, Access>]>::new_slice(comptime![CHUNK * PITCH]),
            exchange: Shared::<[Vector<f32, Pair>]>::new_slice(comptime![code.threads()]),
            code,
        }
    }

    fn hold(&mut self, _arguments: &Arguments, _tile: Tile) {
        comptime![assert!(self.code.is_persistent, "its blocks take one item each")];
    }

    fn fetch(&mut self, _arguments: &Arguments, _tile: Tile, _is_live: bool) {}

    fn wait_for_rows(&self) {}

    fn acquire(&mut self) {}

    fn release(&mut self) {}

    fn multiply(
        &mut self,
        arguments: &Arguments,
        tile: Tile,
        scores: &mut Accumulator<f32>,
        #[comptime] pair: usize,
    ) {
        let (held, streamed, rows) =
            comptime![(self.code.held(pair), self.code.streamed(pair), self.code.rows())];
        for start in range_stepped(0usize, arguments.extent_of(held).column(), CHUNK) {
            sync_cube();
            stage(
                &mut self.left,
                arguments,
                tile,
                MatrixCoord::new(tile.origin.row(), start),
                held,
                rows,
                false,
            );
            let origin = MatrixCoord::new(tile.origin.column(), start);
            stage(&mut self.right, arguments, tile, origin, streamed, CHUNK, false);
            sync_cube();
            self.add_chunk(scores);
        }
    }

    fn accumulate(
        &mut self,
        arguments: &Arguments,
        tile: Tile,
        sum: &mut Accumulator<f32>,
        weights: &Accumulator<f32>,
        #[comptime] pair: usize,
    ) {
        let code = comptime![self.code];
        let (atoms, first) = (weights.atoms.reader(), corner(code));
        sync_cube();
        // A lane's pairs of two atoms make one vector.
        #[unroll]
        for line in 0..2 * code.down {
            #[unroll]
            for couple in 0..ATOMS / 2 {
                let mut vector = Vector::<f32, Access>::empty();
                #[unroll]
                for place in 0..ACCESS {
                    let atom = atoms.at(2 * couple + place / 2, line / 2);
                    vector.insert(place, atom.extract(line % 2 * 2 + place % 2));
                }
                let row = first.row() + comptime![row_step(line / 2, line % 2)];
                self.left[row * PITCH + couple * QUAD + first.column() / 2] = vector;
            }
        }
        // Registers cannot be indexed, so each chunk is made apart and then finds its atoms. That keeps the code short.
        let operand = comptime![code.streamed(pair)];
        for start in range_stepped(0usize, arguments.extent_of(operand).column(), CHUNK) {
            let origin = MatrixCoord::new(tile.origin.column(), start);
            stage(&mut self.right, arguments, tile, origin, operand, CHUNK, true);
            sync_cube();
            let mut part = Accumulator::<f32>::new(comptime![code.warp_scores()]);
            self.add_chunk(&mut part);
            let mut sums = sum.atoms.writer();
            #[unroll]
            for chunk in 0..code.head / CHUNK {
                if start == chunk * CHUNK {
                    #[unroll]
                    for atom in 0..code.down * ATOMS {
                        let (across, down) = comptime![(chunk * ATOMS + atom % ATOMS, atom / ATOMS)];
                        sums.set_at(across, down, sums.at(across, down) + part.atoms.reader().get(atom));
                    }
                }
            }
            sync_cube();
        }
    }

    fn finish_scores(&self, _scores: &mut Accumulator<f32>, #[comptime] _pair: usize) {}

    fn read_sum(&self, _sum: &mut Accumulator<f32>, #[comptime] _pair: usize) {}

    fn write_sum(&self, _sum: &Accumulator<f32>, #[comptime] _pair: usize) {}

    fn statistics(&self, arguments: &Arguments, tile: Tile, column: usize) -> Vector<f32, Width> {
        let at = MatrixCoord::new(tile.origin.column() + column, 0);
        read::<Width>(&arguments.statistics, tile.matrix(), at, WIDTH)
    }

    fn across_quad(
        &mut self,
        shares: Vector<f32, Pair>,
        #[comptime] reduction: Reduction,
    ) -> Vector<f32, Pair> {
        let thread = UNIT_POS_X as usize;
        self.exchange[thread] = shares;
        sync_cube();
        let first = thread - thread % QUAD;
        let mut rows = self.exchange[first];
        #[unroll]
        for lane in 1..QUAD {
            let other = self.exchange[first + lane];
            rows = if reduction == Reduction::Sum { rows + other } else { max(rows, other) };
        }
        sync_cube();
        rows
    }

    fn any(&mut self, condition: bool) -> bool {
        self.exchange[UNIT_POS_X as usize] = Vector::<f32, Pair>::new(f32::cast_from(condition));
        sync_cube();
        let mut count = 0.0f32;
        for thread in 0..comptime![self.code.threads()] {
            count += self.exchange[thread].extract(0usize);
        }
        sync_cube();
        count > 0.0
    }
}

#[cube]
impl Chunked {
    /// Adds the product of the staged chunks.
    fn add_chunk(&self, result: &mut Accumulator<f32>) {
        if comptime![self.code.engine == Engine::Tf32] {
            self.add_on_tensor_cores(result);
        } else {
            self.add_by_multiply_adds(result);
        }
    }

    fn add_by_multiply_adds(&self, result: &mut Accumulator<f32>) {
        let first = corner(comptime![self.code]);
        let mut atoms = result.atoms.writer();
        for vector in 0..VECTORS {
            #[unroll]
            for down in 0..comptime![self.code.down] {
                let upper = self.left[(first.row() + comptime![row_step(down, 0)]) * PITCH + vector];
                let lower = self.left[(first.row() + comptime![row_step(down, 1)]) * PITCH + vector];
                #[unroll]
                for across in 0..ATOMS {
                    let mut atom = atoms.at(across, down);
                    #[unroll]
                    for side in 0..2usize {
                        let line = first.column() + comptime![column_step(across, side)];
                        let column = self.right[line * PITCH + vector];
                        atom.insert(side, atom.extract(side) + upper.dot(column));
                        atom.insert(2 + side, atom.extract(2 + side) + lower.dot(column));
                    }
                    atoms.set_at(across, down, atom);
                }
            }
        }
    }

    /// Any order along the depth will do if both operands have it. So a lane's vector feeds two instructions.
    fn add_on_tensor_cores(&self, result: &mut Accumulator<f32>) {
        let code = comptime![self.code];
        let first = corner(code);
        let mut atoms = result.atoms.writer();
        for vector in first.column()..first.column() + 2 {
            #[unroll]
            for down in 0..code.down {
                let upper = limbs(self.left[(first.row() + comptime![row_step(down, 0)]) * PITCH + vector]);
                let lower = limbs(self.left[(first.row() + comptime![row_step(down, 1)]) * PITCH + vector]);
                #[unroll]
                for across in 0..ATOMS {
                    let line = across * ATOM.column() + first.row() % ATOM.column();
                    let column = limbs(self.right[line * PITCH + vector]);
                    // Tensor cores truncate as they add, so these start from zero, and the small ones come first.
                    let mut atom = Vector::<f32, Atom>::new(0.0f32);
                    if code.splits_f32 {
                        atom = add_product(atom, upper.low, lower.low, column.high);
                        atom = add_product(atom, upper.high, lower.high, column.low);
                    }
                    atom = add_product(atom, upper.high, lower.high, column.high);
                    atoms.set_at(across, down, atoms.at(across, down) + atom);
                }
            }
        }
    }
}

/// Adds the product of this lane's two rows and its column.
#[cube]
fn add_product(
    sum: Vector<f32, Atom>,
    upper: Vector<u32, Access>,
    lower: Vector<u32, Access>,
    column: Vector<u32, Access>,
) -> Vector<f32, Atom> {
    let mut total = sum;
    #[unroll]
    for step in 0..2usize {
        let mut rows = Vector::<u32, Words>::empty();
        #[unroll]
        for side in 0..2usize {
            rows.insert(2 * side, upper.extract(2 * step + side));
            rows.insert(2 * side + 1, lower.extract(2 * step + side));
        }
        total = ptx::mma::<f32>(rows, pair_of::<u32>(column, step), total, Math::Tf32);
    }
    total
}

/// Fills `count` lines with the chunk at `origin` of an operand. What lies outside is zero.
///
/// The lines are the chunk's rows, or else its columns. The rows then come in the order of the weights' vectors.
#[cube]
fn stage(
    lines: &mut Lines,
    arguments: &Arguments,
    tile: Tile,
    origin: MatrixCoord,
    #[comptime] operand: usize,
    #[comptime] count: usize,
    #[comptime] takes_columns: bool,
) {
    let (matrix, extent) = (tile.matrix_of(operand), arguments.extent_of(operand));
    let threads = comptime![arguments.code.threads()];
    for round in 0..count * VECTORS / threads {
        let index = round * threads + UNIT_POS_X as usize;
        let line = if takes_columns { index % count } else { index / VECTORS };
        let vector = if takes_columns { index / count } else { index % VECTORS };
        let mut values = Vector::<f32, Access>::new(0.0f32);
        #[unroll]
        for place in 0..ACCESS {
            let at = origin
                + if takes_columns {
                    let couple = vector / QUAD * comptime![2 * ATOM.column()];
                    MatrixCoord::new(
                        couple + vector % QUAD * 2 + comptime![column_step(place / 2, place % 2)],
                        line,
                    )
                } else {
                    MatrixCoord::new(line, vector * ACCESS + place)
                };
            if at.within(extent) {
                values.insert(place, element(&arguments.operands[operand], matrix, at));
            }
        }
        lines[line * PITCH + vector] = values;
    }
}
