//! The loops of the kernel.

use super::{
    arguments::{Arguments, ArgumentsExpand},
    code::{Pass, Threads},
    leaves::Chunk,
    reduce::{among_threads, combine, identity},
    walk::Row,
};
use crate::problem::Target;
use cubecl::prelude::*;
use kerf_core::{
    expr::{Number, vector},
    launch::Kernel,
};
use kerf_layout::AlignedArray;
use std::sync::Arc;

/// The problems of one launch. A kernel cannot choose a buffer at run time, so each has its own copy of the code.
#[derive(CubeType, CubeLaunch)]
pub struct Slots {
    pub each: Sequence<Arguments>,
}

#[cube]
fn slots<N: Size>(slots: &Slots) {
    let block = CUBE_POS_X as usize;
    if comptime![slots.each.len() == 1] {
        rows::<N>(&slots.each[0usize], block);
    } else {
        #[unroll]
        for slot in 0..slots.each.len() {
            let arguments = &slots.each[slot];
            let first = arguments.walk.first_block;
            if block >= first && block < first + arguments.walk.blocks {
                rows::<N>(arguments, block - first);
            }
        }
    }
}

#[cube]
fn rows<N: Size>(arguments: &Arguments, block: usize) {
    let walk = &arguments.walk;
    let threads = comptime![arguments.code.threads];
    let define!(Total) = comptime![arguments.code.column_type().element()];

    let turns = if comptime![threads.has_one_item] {
        1usize.runtime()
    } else {
        (walk.items - block + walk.blocks - 1) / walk.blocks
    };
    for turn in 0..turns {
        let item = block + turn * walk.blocks;
        let slab = if comptime![threads.is_whole] { item } else { item / walk.parts };
        let part = if comptime![threads.is_whole] { 0usize.runtime() } else { item % walk.parts };
        let mut columns = arguments.no_column_totals::<Total>();
        let steps =
            if comptime![arguments.code.column_totals().is_empty()] { 1usize.runtime() } else { walk.steps };
        for step in 0..steps {
            let row = walk.row(slab, step);
            let mut reduced = Sequence::<Number>::new();
            if comptime![threads.holds_row] {
                let chunk = arguments.load::<N>(&row, part);
                if comptime![threads.prefetches] {
                    arguments.prefetch(&walk.row(slab, step + 1), &chunk.accesses);
                }
                #[unroll]
                for pass in 0..comptime![arguments.code.passes().len()] {
                    let pass = comptime![arguments.code.passes().swap_remove(pass)];
                    let define!(A) = comptime![pass.arithmetic.element()];
                    let mut partial = identities::<A>(comptime![pass.clone()]);
                    arguments.gather::<A, N>(&chunk, &reduced, &mut partial, comptime![pass.clone()]);
                    arguments.share::<A>(&mut partial, &mut reduced, pass);
                }
                arguments.store::<Total, N>(&chunk, &row, part, &reduced, &mut columns);
            } else {
                #[unroll]
                for pass in 0..comptime![arguments.code.passes().len()] {
                    let pass = comptime![arguments.code.passes().swap_remove(pass)];
                    let define!(A) = comptime![pass.arithmetic.element()];
                    let mut partial = identities::<A>(comptime![pass.clone()]);
                    for index in 0..walk.chunks {
                        let chunk = arguments.load::<N>(&row, index);
                        arguments.gather::<A, N>(&chunk, &reduced, &mut partial, comptime![pass.clone()]);
                    }
                    arguments.share::<A>(&mut partial, &mut reduced, pass);
                }
                for index in 0..walk.chunks {
                    let chunk = arguments.load::<N>(&row, index);
                    arguments.store::<Total, N>(&chunk, &row, index, &reduced, &mut columns);
                }
            }
        }
        if comptime![!arguments.code.column_totals().is_empty()] {
            arguments.store_column_totals::<Total, N>(&columns, slab, part);
        }
    }
}

/// The starting values of a pass's reductions.
#[cube]
fn identities<A: Numeric>(#[comptime] pass: Pass) -> Array<A> {
    let mut values = Array::<A>::new(comptime![pass.kinds.len()]);
    #[unroll]
    for index in 0..comptime![pass.kinds.len()] {
        values[index] = identity::<A>(comptime![pass.kinds[index]], comptime![pass.arithmetic]);
    }
    values
}

#[cube]
impl Arguments {
    /// Adds a chunk to this thread's `partial` results of a pass.
    fn gather<A: Numeric, N: Size>(
        &self,
        chunk: &Chunk,
        reduced: &Sequence<Number>,
        partial: &mut Array<A>,
        #[comptime] pass: Pass,
    ) {
        let arithmetic = comptime![pass.arithmetic];
        #[unroll]
        for round in 0..chunk.accesses.len() {
            let access = &chunk.accesses[round];
            let terms = self.evaluate::<N>(chunk, round, reduced, comptime![pass.graph.clone()]);
            #[unroll]
            for index in 0..terms.len() {
                let (kind, terms) = (comptime![pass.kinds[index]], &terms[index]);
                let mut total = terms[0usize].get::<A>();
                // Only the last access of a ragged line pays for masks.
                if access.room >= N::value() {
                    #[unroll]
                    for element in 1..N::value() {
                        total = combine::<A>(total, terms[element].get::<A>(), kind, arithmetic);
                    }
                } else {
                    #[unroll]
                    for element in 1..N::value() {
                        let more = combine::<A>(total, terms[element].get::<A>(), kind, arithmetic);
                        total = select(element < access.room, more, total);
                    }
                }
                let more = combine::<A>(partial[index], total, kind, arithmetic);
                partial[index] = select(access.inside, more, partial[index]);
            }
        }
    }

    /// Ends a pass: the group's results become known to all of its threads.
    fn share<A: Numeric>(
        &self,
        partial: &mut Array<A>,
        reduced: &mut Sequence<Number>,
        #[comptime] pass: Pass,
    ) {
        let (kinds, arithmetic, threads) =
            comptime![(pass.kinds.clone(), pass.arithmetic, self.code.threads)];
        let mut exchange = Shared::<[A]>::new_slice(comptime![threads.count * kinds.len()]);
        among_threads::<A>(partial, &mut exchange, 1usize, self.walk.group(), kinds, arithmetic, threads);
        #[unroll]
        for index in 0..comptime![pass.reductions.len()] {
            reduced.push(Number::new::<A>(partial[index], arithmetic));
        }
    }

    /// The last pass, over chunk number `index`.
    fn store<Total: Numeric, N: Size>(
        &self,
        chunk: &Chunk,
        row: &Row,
        index: usize,
        reduced: &Sequence<Number>,
        columns: &mut Array<Total>,
    ) {
        let (threads, column_type) = comptime![(self.code.threads, self.code.column_type())];
        #[unroll]
        for round in 0..threads.accesses {
            let access = &chunk.accesses[round];
            let results = self.evaluate::<N>(chunk, round, reduced, comptime![self.code.last_pass()]);
            #[unroll]
            for output in 0..self.outputs.len() {
                let tensor = &self.outputs[output];
                let target = comptime![self.code.targets[output]];
                let define!(A) = comptime![self.code.types[self.code.graph.outputs[output]].element()];
                if comptime![!self.code.places[output].is_empty()] {
                    let graph = comptime![Arc::new(self.code.graph.computing(&self.code.places[output]))];
                    let (distance, is_inside) =
                        tensor.locate(&self.evaluate::<N>(chunk, round, reduced, graph), 0usize);
                    if row.inside && access.inside && is_inside {
                        tensor.write::<A, N>(
                            tensor.row_start(row) + distance,
                            access,
                            vector::<A, N>(&results[output]),
                        );
                    }
                } else if comptime![target == Target::Elements] {
                    if row.inside && access.inside {
                        tensor.write::<A, N>(tensor.row_start(row), access, vector::<A, N>(&results[output]));
                    }
                }
                if comptime![target == Target::Rows && round == 0] {
                    if row.inside && self.walk.member() == 0 && (index == 0 || tensor.partial_stride > 0) {
                        let at = tensor.row_start(row) + index * tensor.partial_stride;
                        tensor.write_one::<A>(at, results[output][0usize].get::<A>());
                    }
                }
            }
            #[unroll]
            for total in 0..comptime![self.code.column_totals().len()] {
                let (output, kind) = comptime![self.code.column_totals()[total]];
                if row.inside {
                    #[unroll]
                    for element in 0..threads.width {
                        let slot = comptime![(total * threads.accesses + round) * threads.width + element];
                        let term = results[output][element].get::<Total>();
                        columns[slot] = combine::<Total>(columns[slot], term, kind, column_type);
                    }
                }
            }
        }
    }

    /// For each total down columns, a starting value for each element of a chunk.
    fn no_column_totals<Total: Numeric>(&self) -> Array<Total> {
        let chunk = comptime![self.code.threads.accesses * self.code.threads.width];
        let slots = comptime![self.code.column_totals().len() * chunk];
        let mut columns = Array::<Total>::new(comptime![slots.max(1)]);
        #[unroll]
        for slot in 0..slots {
            let kind = comptime![self.code.column_totals()[slot / chunk].1];
            columns[slot] = identity::<Total>(kind, comptime![self.code.column_type()]);
        }
        columns
    }

    /// Reduces the totals of the block's groups, and writes them.
    fn store_column_totals<Total: Numeric, N: Size>(&self, columns: &Array<Total>, slab: usize, part: usize) {
        let (threads, arithmetic) = comptime![(self.code.threads, self.code.column_type())];
        let mut exchange = Shared::<[Total]>::new_slice(comptime![threads.count * threads.width]);
        #[unroll]
        for total in 0..comptime![self.code.column_totals().len()] {
            let (output, kind) = comptime![self.code.column_totals()[total]];
            #[unroll]
            for round in 0..threads.accesses {
                let mut partial = Array::<Total>::new(threads.width);
                #[unroll]
                for element in 0..threads.width {
                    partial[element] =
                        columns[comptime![(total * threads.accesses + round) * threads.width + element]];
                }
                let (kinds, group) = (comptime![vec![kind; threads.width]], self.walk.group());
                among_threads::<Total>(
                    &mut partial,
                    &mut exchange,
                    group,
                    threads.count,
                    kinds,
                    arithmetic,
                    threads,
                );

                let access = self.walk.access(part * threads.accesses + round, threads.width);
                if access.inside && (UNIT_POS_X as usize) < group {
                    let mut values = AlignedArray::<Total, N>::empty();
                    #[unroll]
                    for element in 0..threads.width {
                        values.insert(element, partial[element]);
                    }
                    #[unroll]
                    for holder in 0..comptime![self.code.alike(output).len()] {
                        let tensor = &self.outputs[comptime![self.code.alike(output)[holder]]];
                        tensor.write::<Total, N>(
                            tensor.offset + slab * tensor.partial_stride,
                            &access,
                            values,
                        );
                    }
                }
            }
        }
    }
}

define_size!(Width);

/// The kernel, for blocks of this many threads.
pub fn kernel(is_pointwise: bool, threads: Threads) -> Kernel<Slots, usize> {
    let body = |scope: &Scope, arguments: &SlotsExpand, width| {
        scope.register_size::<Width>(width);
        slots::expand::<Width>(scope, arguments)
    };
    Kernel::new(if is_pointwise { "kerf_pointwise" } else { "kerf_rows" }, threads.count, body, threads.width)
}
