//! The accumulator that `wgmma` writes.
//!
//! `gpu_asm!` has no in-out operands, so it lives in a bank of named PTX registers. Each warp's 16 rows lie as in a
//! warp's [`Accumulator`]. To scale it, reduce it or use it as an operand, read it into one, and write that back.
//! `ptxas` makes no moves of those.
//!
//! Multiplications are asynchronous. Call `ptx::wgmma_fence` before the first, then commit them, and wait for them
//! before the accumulator is touched.

use crate::{
    Major,
    arch::{Math, ptx},
    warp::{
        accumulator::{ATOM, Accumulator, Atom, Pair, Words, by_row},
        subtile::{PAIRS, SUBTILE},
    },
};
use cubecl::prelude::*;
use kerf_layout::{AlignedArray, Fragment, PitchLinearCoord};

/// 64 rows of `columns` columns. A thread has one register for every two columns.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct WarpgroupAccumulator {
    #[cube(comptime)]
    bank: &'static str,
    #[cube(comptime)]
    pub columns: usize,
}

#[cube]
impl WarpgroupAccumulator {
    /// Declares the registers, which start undefined. A kernel calls this once for each `bank`, outside any branch.
    pub fn declare(#[comptime] bank: &'static str, #[comptime] columns: usize) -> WarpgroupAccumulator {
        ptx::declare_registers(bank, columns / 2);
        WarpgroupAccumulator { bank, columns }
    }

    /// Its first `columns` columns.
    pub fn narrowed(&self, #[comptime] columns: usize) -> WarpgroupAccumulator {
        WarpgroupAccumulator { bank: comptime![self.bank], columns }
    }

    /// Starts one instruction on two descriptors. It overwrites the accumulator if `accumulate` is zero.
    pub fn multiply(
        &self,
        a: u64,
        b: u64,
        accumulate: usize,
        #[comptime] math: Math,
        #[comptime] majors: [Major; 2],
    ) {
        ptx::wgmma(comptime![self.bank], a, b, accumulate, comptime![self.columns], math, majors);
    }

    /// Multiplies with this warp's rows of A in registers.
    pub fn multiply_from_registers(
        &self,
        a: &Fragment<u32, Words>,
        b: u64,
        accumulate: usize,
        #[comptime] math: Math,
        #[comptime] b_major: Major,
    ) {
        let a = a.reader().get(0usize);
        ptx::wgmma_from_registers(
            comptime![self.bank],
            a,
            b,
            accumulate,
            comptime![self.columns],
            math,
            b_major,
        );
    }

    pub fn clear(&self) {
        #[unroll]
        for register in 0..comptime![self.columns / 2] {
            ptx::clear_register(comptime![self.bank], register);
        }
    }

    /// Adds `other` to its columns from `left` on, with ordinary, rounded additions in f32.
    pub fn add(&self, other: &WarpgroupAccumulator, #[comptime] left: usize) {
        #[unroll]
        for register in 0..comptime![other.columns / 2] {
            ptx::add_register(comptime![self.bank], left / 2 + register, comptime![other.bank], register);
        }
    }

    /// The same for subtile number `subtile`, where this lane's two rows of `other` are first multiplied by `scales`.
    pub fn add_scaled(
        &self,
        other: &WarpgroupAccumulator,
        #[comptime] subtile: usize,
        scales: Vector<f32, Pair>,
    ) {
        let atoms = comptime![SUBTILE.column() / ATOM.column()];
        #[unroll]
        for atom in subtile * atoms..(subtile + 1) * atoms {
            self.set_atom::<f32>(
                atom,
                other.atom::<f32>(atom) * by_row::<f32>(scales) + self.atom::<f32>(atom),
            );
        }
    }

    /// Copies this warp's 16 rows.
    pub fn read_into<Acc: Numeric>(&self, rows: &mut Accumulator<Acc>) {
        let mut atoms = rows.atoms.writer();
        #[unroll]
        for atom in 0..comptime![self.columns / ATOM.column()] {
            atoms.push(self.atom::<Acc>(atom));
        }
    }

    /// Replaces this warp's 16 rows.
    pub fn write<Acc: Numeric>(&self, rows: &Accumulator<Acc>) {
        let mut atoms = rows.atoms.reader();
        #[unroll]
        for atom in 0..comptime![self.columns / ATOM.column()] {
            self.set_atom::<Acc>(atom, atoms.next());
        }
    }

    /// This lane's elements of its warp's atom number `atom`.
    pub fn atom<Acc: Numeric>(&self, #[comptime] atom: usize) -> AlignedArray<Acc, Atom> {
        self.registers::<Acc, Atom>(4 * atom)
    }

    pub fn set_atom<Acc: Numeric>(&self, #[comptime] atom: usize, values: AlignedArray<Acc, Atom>) {
        #[unroll]
        for element in 0..4usize {
            ptx::write_register::<Acc>(comptime![self.bank], 4 * atom + element, values.extract(element));
        }
    }

    /// This lane's pairs of its warp's subtile number `subtile`.
    pub fn subtile<Acc: Numeric>(&self, subtile: usize) -> Fragment<Acc, Pair> {
        let mut fragment = Fragment::<Acc, Pair>::new(comptime![PitchLinearCoord::new(PAIRS, 1)]);
        self.find_subtile::<Acc>(&mut fragment, subtile, 0usize, comptime![self.columns / SUBTILE.column()]);
        fragment
    }

    /// Reads `subtile`, which is one of the `count` from `first` on. Registers cannot be indexed, so this bisects.
    fn find_subtile<Acc: Numeric>(
        &self,
        fragment: &mut Fragment<Acc, Pair>,
        subtile: usize,
        #[comptime] first: usize,
        #[comptime] count: usize,
    ) {
        if count == 1 {
            let mut pairs = fragment.writer();
            #[unroll]
            for pair in 0..PAIRS {
                pairs.push(self.registers::<Acc, Pair>(2 * (first * PAIRS + pair)));
            }
        } else if subtile < first + count / 2 {
            self.find_subtile::<Acc>(fragment, subtile, first, count / 2);
        } else {
            self.find_subtile::<Acc>(fragment, subtile, first + count / 2, count - count / 2);
        }
    }

    /// `N` registers, from number `first` on.
    fn registers<Acc: Numeric, N: Size>(&self, #[comptime] first: usize) -> AlignedArray<Acc, N> {
        let count = N::value().comptime();
        let mut values = AlignedArray::<Acc, N>::new(ptx::read_register::<Acc>(comptime![self.bank], first));
        #[unroll]
        for element in 1..count {
            values.insert(element, ptx::read_register::<Acc>(comptime![self.bank], first + element));
        }
        values
    }
}
