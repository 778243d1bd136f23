//! The loops of the kernel.

use super::{
    arguments::{Arguments, ArgumentsExpand},
    code::{Pass, Threads},
    leaves::{Chunk, Kept},
    reduce::{among_threads, combine, identity},
    totals::Totals,
    walk::Row,
};
use crate::problem::Target;
use cubecl::prelude::*;
use kerf_core::{
    expr::{Number, vector},
    launch::Kernel,
};
use std::sync::Arc;

/// The problems of one launch. A kernel cannot choose a buffer at run time, so each has its own copy of the code.
#[derive(CubeType, CubeLaunch)]
pub struct Slots {
    pub each: Sequence<Arguments>,
}

#[cube]
fn slots(slots: &Slots) {
    let block = CUBE_POS_X as usize;
    #[unroll]
    for slot in 0..slots.each.len() {
        let arguments = &slots.each[slot];
        let size!(N) = comptime![arguments.code.threads.width];
        if comptime![slots.each.len() == 1] {
            rows::<N>(arguments, block);
        } else {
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
        let mut totals = arguments.no_totals::<Total>();
        let mut kept = arguments.kept::<N>(part);
        let steps = if comptime![threads.has_totals || threads.keeps_columns] {
            walk.steps
        } else {
            1usize.runtime()
        };
        for step in 0..steps {
            if comptime![threads.holds_row] {
                let mut chunks = Sequence::<Chunk>::new();
                #[unroll]
                for number in 0..threads.rows {
                    let chunk = arguments.load::<N>(&walk.row(slab, step, number), part, &mut kept, true);
                    if comptime![threads.prefetches] {
                        arguments
                            .prefetch(&walk.row(slab, min(step + 1, steps - 1), number), &chunk.accesses);
                    }
                    chunks.push(chunk);
                }
                #[unroll]
                for number in 0..threads.rows {
                    arguments.held_row::<Total, N>(&chunks[number], part, &mut totals);
                }
            } else {
                arguments.long_row::<Total, N>(&walk.row(slab, step, 0usize), &mut kept, &mut totals);
            }
        }
        if comptime![threads.has_totals] {
            arguments.store_totals::<Total, N>(&totals, slab, part);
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
    /// All passes over a row, or over its `part`, whose share is this one chunk.
    fn held_row<Total: Numeric, N: Size>(&self, chunk: &Chunk, part: usize, totals: &mut Totals<Total>) {
        let mut reduced = Sequence::<Number>::new();
        #[unroll]
        for pass in 0..comptime![self.code.passes().len()] {
            let pass = comptime![self.code.passes().swap_remove(pass)];
            let define!(A) = comptime![pass.arithmetic.element()];
            let mut partial = identities::<A>(comptime![pass.clone()]);
            self.gather::<A, N>(chunk, &reduced, &mut partial, comptime![pass.clone()]);
            self.share::<A>(&mut partial, &mut reduced, pass);
        }
        self.store::<Total, N>(chunk, part, &reduced, totals);
    }

    /// All passes over a row that each of them reads again.
    fn long_row<Total: Numeric, N: Size>(&self, row: &Row, kept: &mut Kept, totals: &mut Totals<Total>) {
        let mut reduced = Sequence::<Number>::new();
        #[unroll]
        for number in 0..comptime![self.code.passes().len()] {
            let pass = comptime![self.code.passes().swap_remove(number)];
            let define!(A) = comptime![pass.arithmetic.element()];
            let mut partial = identities::<A>(comptime![pass.clone()]);
            for index in 0..self.walk.chunks {
                let chunk = self.load::<N>(row, index, kept, comptime![number == 0]);
                self.gather::<A, N>(&chunk, &reduced, &mut partial, comptime![pass.clone()]);
            }
            self.share::<A>(&mut partial, &mut reduced, pass);
        }
        for index in 0..self.walk.chunks {
            self.store::<Total, N>(&self.load::<N>(row, index, kept, false), index, &reduced, totals);
        }
        if comptime![!self.code.staged.is_empty() && !self.code.threads.has_one_item] {
            sync_cube();
        }
    }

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
        among_threads::<A>(partial, &mut exchange, self.walk.group(), kinds, arithmetic, threads);
        #[unroll]
        for index in 0..comptime![pass.reductions.len()] {
            reduced.push(Number::new::<A>(partial[index], arithmetic));
        }
    }

    /// The last pass, over chunk number `index`.
    fn store<Total: Numeric, N: Size>(
        &self,
        chunk: &Chunk,
        index: usize,
        reduced: &Sequence<Number>,
        totals: &mut Totals<Total>,
    ) {
        let (threads, row) = (comptime![self.code.threads], &chunk.row);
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
            if comptime![threads.has_totals] {
                if row.inside {
                    self.add_to_totals::<Total>(totals, &results, round);
                }
            }
        }
    }
}

/// The kernel, for blocks of this many threads.
pub fn kernel(is_pointwise: bool, threads: Threads) -> Kernel<Slots, ()> {
    let body = |scope: &Scope, arguments: &SlotsExpand, ()| slots::expand(scope, arguments);
    let name = if is_pointwise { "kerf_pointwise" } else { "kerf_rows" };
    Kernel { resident_blocks: threads.resident, ..Kernel::new(name, threads.count, body, ()) }
}
