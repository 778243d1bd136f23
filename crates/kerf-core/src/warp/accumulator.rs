//! An accumulator as the tensor cores hold it. `mma.sync` and `wgmma` agree on the layout, so what is here serves both.
//!
//! It is a grid of *atoms* of 16 x 8. Lane `4 * g + t` holds two neighbouring columns of two rows of each:
//!
//! ```text
//!               column 2t   column 2t + 1
//! row g         element 0   element 1
//! row g + 8     element 2   element 3
//! ```
//!
//! So a row is spread over the four lanes of a *quad*, and each lane has a share in two rows of every 16.

use crate::arch::Math;
use cubecl::prelude::*;
use kerf_layout::{AlignedArray, Fragment, MatrixCoord, PitchLinearCoord};

/// The tile of one `mma.sync`.
pub const ATOM: MatrixCoord = MatrixCoord::new(16, 8);
/// A lane's elements of an atom.
pub type Atom = Const<4>;
/// A lane's registers for 16 rows of an operand, one instruction deep.
pub type Words = Const<4>;
/// Two neighbouring columns, or a lane's two rows of an atom.
pub type Pair = Const<2>;

/// The lanes that share a row.
pub const QUAD: usize = 4;

/// How the elements of a row become one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Max,
}

#[derive(CubeType)]
pub struct Accumulator<Acc: Numeric> {
    /// A row of atoms after another.
    pub atoms: Fragment<Acc, Atom>,
    /// The atoms across and down.
    #[cube(comptime)]
    pub grid: PitchLinearCoord,
}

#[cube]
impl<Acc: Numeric> Accumulator<Acc> {
    /// Zeros.
    pub fn new(#[comptime] extent: MatrixCoord) -> Accumulator<Acc> {
        let grid =
            comptime![PitchLinearCoord::new(extent.column() / ATOM.column(), extent.row() / ATOM.row())];
        let mut atoms = Fragment::<Acc, Atom>::new(grid);
        atoms.clear();
        Accumulator::<Acc> { atoms, grid }
    }

    /// Adds `other` with ordinary, rounded additions.
    pub fn add(&mut self, other: &Accumulator<Acc>) {
        let mut ours = self.atoms.writer();
        let mut theirs = other.atoms.reader();
        #[unroll]
        for _ in 0..comptime![self.grid.count()] {
            let sum = ours.current() + theirs.next();
            ours.push(sum);
        }
    }

    /// Multiplies this lane's two rows of the `down`th row of atoms by `scales`.
    pub fn scale_rows(&mut self, #[comptime] down: usize, scales: Vector<Acc, Pair>) {
        let mut atoms = self.atoms.writer();
        #[unroll]
        for across in 0..comptime![self.grid.contiguous()] {
            atoms.set_at(across, down, atoms.at(across, down) * by_row::<Acc>(scales));
        }
    }

    /// The sums or maxima of this lane's share in its two rows of the `down`th row of atoms.
    pub fn reduce_shares(
        &self,
        #[comptime] down: usize,
        #[comptime] reduction: Reduction,
    ) -> Vector<Acc, Pair> {
        let atoms = self.atoms.reader();
        let mut rows = Vector::<Acc, Pair>::empty();
        #[unroll]
        for row in 0..2usize {
            let first = pair_of::<Acc>(atoms.at(0usize, down), row);
            let mut value = combine::<Acc>(first.extract(0usize), first.extract(1usize), reduction);
            #[unroll]
            for across in 1..comptime![self.grid.contiguous()] {
                let pair = pair_of::<Acc>(atoms.at(across, down), row);
                let own = combine::<Acc>(pair.extract(0usize), pair.extract(1usize), reduction);
                value = combine::<Acc>(value, own, reduction);
            }
            rows.insert(row, value);
        }
        rows
    }

    /// Its columns for instruction number `instruction` along K, rounded to 16 bits, as the A of another product.
    /// Two atoms side by side lie just as 16 x 16 of A does, so no value changes lanes.
    pub fn as_operand(&self, #[comptime] instruction: usize, #[comptime] math: Math) -> Fragment<u32, Words> {
        comptime![assert!(matches!(math, Math::F16 | Math::Bf16), "{math:?} has another layout")];
        let define!(T) = comptime![math.dtype().element()];
        let atoms = self.atoms.reader();
        let mut operand =
            Fragment::<u32, Words>::new(comptime![PitchLinearCoord::new(self.grid.strided(), 1)]);
        let mut registers = operand.writer();
        #[unroll]
        for down in 0..comptime![self.grid.strided()] {
            let mut words = AlignedArray::<u32, Words>::empty();
            #[unroll]
            for word in 0..4usize {
                let pair = pair_of::<Acc>(atoms.at(2 * instruction + word / 2, down), word % 2);
                words.insert(word, u32::reinterpret(Vector::<T, Pair>::cast_from(pair)));
            }
            registers.push(words);
        }
        operand
    }
}

/// The results for two whole rows, from each lane's `shares` in them. The whole warp calls it.
#[cube]
pub fn across_quad<Acc: Numeric>(
    shares: Vector<Acc, Pair>,
    #[comptime] reduction: Reduction,
) -> Vector<Acc, Pair> {
    let mut rows = Vector::<Acc, Pair>::empty();
    #[unroll]
    for row in 0..2usize {
        let own = shares.extract(row);
        let half = combine::<Acc>(own, plane_shuffle_xor(own, 1u32), reduction);
        rows.insert(row, combine::<Acc>(half, plane_shuffle_xor(half, 2u32), reduction));
    }
    rows
}

/// The elements of `atom` in this lane's upper (0) or lower (1) row.
#[cube]
pub fn pair_of<Acc: Numeric>(atom: Vector<Acc, Atom>, #[comptime] row: usize) -> AlignedArray<Acc, Pair> {
    let mut pair = AlignedArray::<Acc, Pair>::new(atom.extract(2 * row));
    pair.insert(1usize, atom.extract(2 * row + 1));
    pair
}

/// An atom that has the value of its row in each element.
#[cube]
pub fn by_row<Acc: Numeric>(rows: Vector<Acc, Pair>) -> Vector<Acc, Atom> {
    let mut atom = Vector::<Acc, Atom>::new(rows.extract(0usize));
    atom.insert(2usize, rows.extract(1usize));
    atom.insert(3usize, rows.extract(1usize));
    atom
}

#[cube]
fn combine<Acc: Numeric>(first: Acc, second: Acc, #[comptime] reduction: Reduction) -> Acc {
    if reduction == Reduction::Sum { first + second } else { max(first, second) }
}
