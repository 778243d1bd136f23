//! The loops of the kernel.

use super::{
    code::{Code, Pass, Threads},
    counter::Counter,
    reduce::{among_threads, combine, identity},
    tensor::Strided,
    walk::{Access, Row, Walk},
};
use crate::problem::{Leaf, Target};
use cubecl::prelude::*;
use kerf_core::{
    expr::{Evaluator, Graph},
    launch::Kernel,
};
use kerf_layout::AlignedArray;
use std::sync::Arc;

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    pub walk: Walk,
    pub inputs: Sequence<Strided>,
    pub outputs: Sequence<Strided>,
    pub counters: Sequence<Counter>,
    pub scalars: Sequence<f32>,
    #[cube(comptime)]
    pub code: Arc<Code>,
}

/// The problems of one launch. A kernel cannot choose a buffer at run time, so each has its own copy of the code.
#[derive(CubeType, CubeLaunch)]
pub struct Slots {
    pub each: Sequence<Arguments>,
}

/// A thread's accesses in flight, and what each found for each leaf of the graph.
#[derive(CubeType)]
struct Chunk<N: Size> {
    row: Row,
    accesses: Sequence<Access>,
    values: Sequence<Sequence<AlignedArray<f32, N>>>,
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
    let exchanged = comptime![(threads.count * arguments.code.exchanged()).max(1)];
    let mut exchange = Shared::<[f32]>::new_slice(exchanged);

    let turns = if comptime![threads.has_one_item] {
        1usize.runtime()
    } else {
        (walk.items - block + walk.blocks - 1) / walk.blocks
    };
    for turn in 0..turns {
        let item = block + turn * walk.blocks;
        let slab = if comptime![threads.is_whole] { item } else { item / walk.parts };
        let part = if comptime![threads.is_whole] { 0usize.runtime() } else { item % walk.parts };
        let mut columns = arguments.no_column_totals();
        let steps =
            if comptime![arguments.code.column_totals().is_empty()] { 1usize.runtime() } else { walk.steps };
        for step in 0..steps {
            let row = walk.row(slab, step);
            let mut reduced =
                arguments.identities(comptime![(0..arguments.code.reductions.len()).collect::<Vec<_>>()]);
            if comptime![threads.holds_row] {
                let chunk = arguments.load::<N>(&row, part);
                if comptime![threads.prefetches] {
                    arguments.prefetch(&walk.row(slab, step + 1), &chunk.accesses);
                }
                #[unroll]
                for pass in 0..comptime![arguments.code.passes().len()] {
                    let pass = comptime![arguments.code.passes().swap_remove(pass)];
                    let mut partial = arguments.identities(comptime![pass.reductions.clone()]);
                    arguments.gather::<N>(&chunk, &reduced, &mut partial, comptime![pass.clone()]);
                    arguments.share(&mut partial, &mut reduced, &mut exchange, pass);
                }
                arguments.store::<N>(&chunk, &row, part, &reduced, &mut columns);
            } else {
                #[unroll]
                for pass in 0..comptime![arguments.code.passes().len()] {
                    let pass = comptime![arguments.code.passes().swap_remove(pass)];
                    let mut partial = arguments.identities(comptime![pass.reductions.clone()]);
                    for index in 0..walk.chunks {
                        let chunk = arguments.load::<N>(&row, index);
                        arguments.gather::<N>(&chunk, &reduced, &mut partial, comptime![pass.clone()]);
                    }
                    arguments.share(&mut partial, &mut reduced, &mut exchange, pass);
                }
                for index in 0..walk.chunks {
                    let chunk = arguments.load::<N>(&row, index);
                    arguments.store::<N>(&chunk, &row, index, &reduced, &mut columns);
                }
            }
        }
        arguments.store_column_totals::<N>(&columns, slab, part, &mut exchange);
    }
}

#[cube]
impl Arguments {
    /// Chunk number `index` of `row`. What a pass does not use is never loaded.
    fn load<N: Size>(&self, row: &Row, index: usize) -> Chunk<N> {
        let threads = comptime![self.code.threads];
        let mut accesses = Sequence::<Access>::new();
        let mut values = Sequence::<Sequence<AlignedArray<f32, N>>>::new();
        #[unroll]
        for round in 0..threads.accesses {
            let access = self.walk.access(index * threads.accesses + round, threads.width);
            let mut found = Sequence::<AlignedArray<f32, N>>::new();
            #[unroll]
            for leaf in 0..comptime![self.code.leaves.len()] {
                if comptime![self.code.is_cached[leaf]] {
                    found.push(AlignedArray::<f32, N>::new(0.0));
                } else {
                    found.push(self.leaf::<N>(row, &access, comptime![self.code.leaves[leaf]]));
                }
            }
            accesses.push(access);
            values.push(found);
        }
        Chunk::<N> { row: Row { position: row.position.clone(), inside: row.inside }, accesses, values }
    }

    /// Starts `row` on its way to the L2.
    fn prefetch(&self, row: &Row, accesses: &Sequence<Access>) {
        #[unroll]
        for input in 0..self.inputs.len() {
            let tensor = &self.inputs[input];
            if comptime![tensor.buffer.width > 1 && !self.code.is_input_cached(input)] {
                #[unroll]
                for round in 0..accesses.len() {
                    tensor.prefetch(tensor.row_start(row), &accesses[round]);
                }
            }
        }
    }

    fn leaf<N: Size>(&self, row: &Row, access: &Access, #[comptime] leaf: Leaf) -> AlignedArray<f32, N> {
        match leaf {
            Leaf::Tensor(input) => self.input::<N>(row, access, input),
            Leaf::Position(counter) => self.counters[counter].positions::<N>(row, access),
            Leaf::Random { counter, key } => {
                self.counters[counter].random::<N>(row, access, &self.inputs[comptime![self.code.bound(key)]])
            }
            Leaf::Reduced(_reduction) => AlignedArray::<f32, N>::new(0.0),
        }
    }

    fn input<N: Size>(&self, row: &Row, access: &Access, #[comptime] input: usize) -> AlignedArray<f32, N> {
        if comptime![self.code.through[input].is_some()] {
            let tensor = &self.outputs[comptime![self.code.through[input].unwrap()]];
            tensor.read::<N>(tensor.row_start(row), access)
        } else {
            let tensor = &self.inputs[comptime![self.code.bound(input)]];
            tensor.read::<N>(tensor.row_start(row), access)
        }
    }

    /// The outputs of `graph` for one access.
    fn evaluate<N: Size>(
        &self,
        chunk: &Chunk<N>,
        #[comptime] round: usize,
        reduced: &Array<f32>,
        #[comptime] graph: Arc<Graph>,
    ) -> Sequence<AlignedArray<f32, N>> {
        let mut leaves = Sequence::<AlignedArray<f32, N>>::new();
        #[unroll]
        for leaf in 0..comptime![self.code.leaves.len()] {
            match comptime![self.code.leaves[leaf]] {
                Leaf::Reduced(reduction) => leaves.push(AlignedArray::<f32, N>::new(reduced[reduction])),
                _ => {
                    if comptime![self.code.is_cached[leaf]] {
                        leaves.push(self.leaf::<N>(
                            &chunk.row,
                            &chunk.accesses[round],
                            comptime![self.code.leaves[leaf]],
                        ));
                    } else {
                        leaves.push(chunk.values[round][leaf]);
                    }
                }
            }
        }
        let evaluator = Evaluator { scalars: self.scalars.clone(), graph, approximate: false };
        evaluator.evaluate_each::<N>(&leaves)
    }

    /// The starting values of the reductions with these numbers.
    fn identities(&self, #[comptime] reductions: Vec<usize>) -> Array<f32> {
        let mut values = Array::<f32>::new(comptime![reductions.len().max(1)]);
        #[unroll]
        for index in 0..comptime![reductions.len()] {
            values[index] = identity(comptime![self.code.reductions[reductions[index]].0]);
        }
        values
    }

    /// Adds a chunk to this thread's `own` results of a pass.
    fn gather<N: Size>(
        &self,
        chunk: &Chunk<N>,
        reduced: &Array<f32>,
        partial: &mut Array<f32>,
        #[comptime] pass: Pass,
    ) {
        #[unroll]
        for round in 0..chunk.accesses.len() {
            let access = &chunk.accesses[round];
            let terms = self.evaluate::<N>(chunk, round, reduced, comptime![pass.graph.clone()]);
            #[unroll]
            for index in 0..terms.len() {
                let kind = comptime![pass.kinds[index]];
                let mut total = terms[index].extract(0usize);
                // Only the last access of a ragged line pays for masks.
                if access.room >= N::value() {
                    #[unroll]
                    for element in 1..N::value() {
                        total = combine(total, terms[index].extract(element), kind);
                    }
                } else {
                    #[unroll]
                    for element in 1..N::value() {
                        total = select(
                            element < access.room,
                            combine(total, terms[index].extract(element), kind),
                            total,
                        );
                    }
                }
                partial[index] = select(access.inside, combine(partial[index], total, kind), partial[index]);
            }
        }
    }

    /// Ends a pass: the group's results become known to all of its threads.
    fn share(
        &self,
        partial: &mut Array<f32>,
        reduced: &mut Array<f32>,
        exchange: &mut Shared<[f32]>,
        #[comptime] pass: Pass,
    ) {
        let (kinds, threads) = comptime![(pass.kinds.clone(), self.code.threads)];
        among_threads(partial, exchange, 1usize, self.walk.group(), kinds, threads);
        #[unroll]
        for index in 0..comptime![pass.reductions.len()] {
            reduced[comptime![pass.reductions[index]]] = partial[index];
        }
    }

    /// The last pass, over chunk number `index`.
    fn store<N: Size>(
        &self,
        chunk: &Chunk<N>,
        row: &Row,
        index: usize,
        reduced: &Array<f32>,
        columns: &mut Array<f32>,
    ) {
        let threads = comptime![self.code.threads];
        #[unroll]
        for round in 0..threads.accesses {
            let access = &chunk.accesses[round];
            let results = self.evaluate::<N>(chunk, round, reduced, comptime![self.code.last_pass()]);
            #[unroll]
            for output in 0..self.outputs.len() {
                let tensor = &self.outputs[output];
                let target = comptime![self.code.targets[output]];
                if comptime![target == Target::Elements] {
                    if row.inside && access.inside {
                        tensor.write::<N>(tensor.row_start(row), access, results[output]);
                    }
                }
                if comptime![target == Target::Rows && round == 0] {
                    if row.inside && self.walk.member() == 0 && (index == 0 || tensor.partial_stride > 0) {
                        let at = tensor.row_start(row) + index * tensor.partial_stride;
                        tensor.write_one(at, results[output].extract(0usize));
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
                        columns[slot] = combine(columns[slot], results[output].extract(element), kind);
                    }
                }
            }
        }
    }

    /// For each total down columns, a starting value for each element of a chunk.
    fn no_column_totals(&self) -> Array<f32> {
        let chunk = comptime![self.code.threads.accesses * self.code.threads.width];
        let slots = comptime![self.code.column_totals().len() * chunk];
        let mut columns = Array::<f32>::new(comptime![slots.max(1)]);
        #[unroll]
        for slot in 0..slots {
            columns[slot] = identity(comptime![self.code.column_totals()[slot / chunk].1]);
        }
        columns
    }

    /// Reduces the totals of the block's groups, and writes them.
    fn store_column_totals<N: Size>(
        &self,
        columns: &Array<f32>,
        slab: usize,
        part: usize,
        exchange: &mut Shared<[f32]>,
    ) {
        let threads = comptime![self.code.threads];
        #[unroll]
        for total in 0..comptime![self.code.column_totals().len()] {
            let (output, kind) = comptime![self.code.column_totals()[total]];
            #[unroll]
            for round in 0..threads.accesses {
                let mut partial = Array::<f32>::new(threads.width);
                #[unroll]
                for element in 0..threads.width {
                    partial[element] =
                        columns[comptime![(total * threads.accesses + round) * threads.width + element]];
                }
                let kinds = comptime![vec![kind; threads.width]];
                among_threads(&mut partial, exchange, self.walk.group(), threads.count, kinds, threads);

                let access = self.walk.access(part * threads.accesses + round, threads.width);
                if access.inside && (UNIT_POS_X as usize) < self.walk.group() {
                    let mut values = AlignedArray::<f32, N>::empty();
                    #[unroll]
                    for element in 0..threads.width {
                        values.insert(element, partial[element]);
                    }
                    let tensor = &self.outputs[output];
                    tensor.write::<N>(tensor.offset + slab * tensor.partial_stride, &access, values);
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
