//! Reading the leaves of the expression, and evaluating it.

use super::{
    arguments::{Arguments, ArgumentsExpand},
    reduce::nearest,
    tensor::{Bits, Strided},
    walk::{Access, Row},
};
use crate::problem::Leaf;
use cubecl::prelude::*;
use kerf_core::{
    DType,
    expr::{Evaluator, Graph, Node, Number, numbers},
};
use kerf_layout::AlignedArray;
use std::sync::Arc;

/// A thread's accesses in flight, and the elements that each found for each leaf of the graph.
#[derive(CubeType)]
pub struct Chunk {
    pub row: Row,
    pub accesses: Sequence<Access>,
    values: Sequence<Sequence<Sequence<Number>>>,
    hoisted: Sequence<Sequence<Number>>,
}

/// What a thread has besides the chunk at hand.
#[derive(CubeType)]
pub struct Kept {
    /// The outputs of the code's `once`.
    pub hoisted: Sequence<Sequence<Number>>,
    /// The block's row of each staged input.
    pub stage: Shared<[Bits]>,
}

#[cube]
impl Arguments {
    /// For a thread that starts on the columns of `part`.
    pub fn kept<N: Size>(&self, part: usize) -> Kept {
        let threads = comptime![self.code.threads];
        let stage = Shared::<[Bits]>::new_slice(comptime![(self.code.staged.len() * threads.stage).max(1)]);
        let mut hoisted = Sequence::<Sequence<Number>>::new();
        if comptime![!self.code.once.outputs.is_empty()] {
            let (row, access) =
                (self.walk.row(0usize, 0usize, 0usize), self.walk.access(part, threads.width));
            let mut leaves = Sequence::<Sequence<Number>>::new();
            #[unroll]
            for leaf in 0..comptime![self.code.leaves.len()] {
                if comptime![self.code.once.nodes.contains(&Node::Input(leaf))] {
                    let elements = self.leaf::<N>(&row, &access, &leaves, &Sequence::<Number>::new(), leaf);
                    leaves.push(elements);
                } else {
                    leaves.push(self.unread::<N>(leaf));
                }
            }
            let values =
                self.evaluator(comptime![self.code.once.clone()]).evaluate_numbers(&leaves, threads.width);
            #[unroll]
            for value in 0..values.len() {
                hoisted.push(values[value].clone());
            }
        }
        Kept { hoisted, stage }
    }

    /// Chunk number `index` of `row`. What a pass does not use is never loaded. The first pass fills the stage.
    pub fn load<N: Size>(
        &self,
        row: &Row,
        index: usize,
        kept: &mut Kept,
        #[comptime] is_first: bool,
    ) -> Chunk {
        let threads = comptime![self.code.threads];
        let mut accesses = Sequence::<Access>::new();
        let mut values = Sequence::<Sequence<Sequence<Number>>>::new();
        #[unroll]
        for round in 0..threads.accesses {
            let access = self.walk.access(index * threads.accesses + round, threads.width);
            let mut found = Sequence::<Sequence<Number>>::new();
            #[unroll]
            for leaf in 0..comptime![self.code.leaves.len()] {
                if comptime![self.code.is_cached[leaf] || !self.code.graph.nodes.contains(&Node::Input(leaf))]
                {
                    found.push(self.unread::<N>(leaf));
                } else if comptime![self.code.stage_of(leaf).is_some()] {
                    found.push(self.staged::<N>(row, &access, &mut kept.stage, leaf, is_first));
                } else {
                    let elements = self.leaf::<N>(row, &access, &found, &Sequence::<Number>::new(), leaf);
                    found.push(elements);
                }
            }
            accesses.push(access);
            values.push(found);
        }
        let row = Row { position: row.position.clone(), inside: row.inside };
        Chunk { row, accesses, values, hoisted: kept.hoisted.clone() }
    }

    fn unread<N: Size>(&self, #[comptime] leaf: usize) -> Sequence<Number> {
        repeated::<N>(nearest(0u32, comptime![self.code.leaf_types[leaf]]))
    }

    /// The barrier that ends the first pass lies between these writes and these reads.
    fn staged<N: Size>(
        &self,
        row: &Row,
        access: &Access,
        stage: &mut Shared<[Bits]>,
        #[comptime] leaf: usize,
        #[comptime] is_first: bool,
    ) -> Sequence<Number> {
        let (first, arithmetic) = comptime![(self.code.stage_of(leaf).unwrap(), self.code.leaf_types[leaf])];
        let define!(A) = comptime![arithmetic.element()];
        let input = comptime![self.code.staged[first / self.code.threads.stage]];
        let (tensors, place) = (self.tensors_with(input), comptime![self.code.place(input)]);
        let tensor = &tensors[place];
        let bits = if comptime![is_first] {
            tensor.read_bits(tensor.row_start(row), access)
        } else {
            stage[first + access.number]
        };
        if comptime![is_first] {
            if access.inside {
                stage[first + access.number] = bits;
            }
        }
        numbers::<A, N>(tensor.decode::<A, N>(bits), arithmetic)
    }

    /// Starts `row` on its way to the L2.
    pub fn prefetch(&self, row: &Row, accesses: &Sequence<Access>) {
        #[unroll]
        for input in 0..self.inputs.len() {
            let tensor = &self.inputs[input];
            if comptime![tensor.buffer.width > 1 && self.code.prefetched.contains(&input)] {
                #[unroll]
                for round in 0..accesses.len() {
                    tensor.prefetch(tensor.row_start(row), &accesses[round]);
                }
            }
        }
    }

    /// The outputs of `graph` for one access. `reduced` has the results of the passes so far.
    pub fn evaluate<N: Size>(
        &self,
        chunk: &Chunk,
        #[comptime] round: usize,
        reduced: &Sequence<Number>,
        #[comptime] graph: Arc<Graph>,
    ) -> Sequence<Sequence<Number>> {
        let mut leaves = Sequence::<Sequence<Number>>::new();
        #[unroll]
        for leaf in 0..comptime![self.code.leaves.len()] {
            if comptime![self.code.is_cached[leaf] || matches!(self.code.leaves[leaf], Leaf::Reduced(_))] {
                let elements = self.leaf::<N>(&chunk.row, &chunk.accesses[round], &leaves, reduced, leaf);
                leaves.push(elements);
            } else {
                leaves.push(chunk.values[round][leaf].clone());
            }
        }
        #[unroll]
        for value in 0..chunk.hoisted.len() {
            leaves.push(chunk.hoisted[value].clone());
        }
        self.evaluator(graph).evaluate_numbers(&leaves, comptime![self.code.threads.width])
    }

    fn evaluator(&self, #[comptime] graph: Arc<Graph>) -> Evaluator {
        let mut scalars = Sequence::<f32>::new();
        #[unroll]
        for word in 0..self.words.len() {
            scalars.push(f32::reinterpret(self.words[word]));
        }
        Evaluator { scalars, graph, approximate: false }
    }

    /// The elements of leaf number `leaf`, given those of the `earlier` ones.
    fn leaf<N: Size>(
        &self,
        row: &Row,
        access: &Access,
        earlier: &Sequence<Sequence<Number>>,
        reduced: &Sequence<Number>,
        #[comptime] leaf: usize,
    ) -> Sequence<Number> {
        let arithmetic = comptime![self.code.leaf_types[leaf]];
        let define!(A) = comptime![arithmetic.element()];
        match comptime![self.code.leaves[leaf]] {
            Leaf::Tensor(input) => numbers::<A, N>(self.input::<A, N>(row, access, input), arithmetic),
            Leaf::Position(counter) => {
                numbers::<A, N>(self.counters[counter].positions::<A, N>(row, access), arithmetic)
            }
            Leaf::Random { counter, key } => {
                let key = &self.inputs[comptime![self.code.bound(key)]];
                numbers::<f32, N>(self.counters[counter].random::<N>(row, access, key), arithmetic)
            }
            Leaf::Words(first) => {
                repeated::<N>(Number::new::<A>(self.integer::<A>(first, arithmetic), arithmetic))
            }
            Leaf::Reduced(reduction) => {
                let turn = comptime![self.code.turn(reduction)];
                // No node of this pass reads a later one's result.
                if comptime![turn < reduced.len()] {
                    repeated::<N>(reduced[turn])
                } else {
                    repeated::<N>(nearest(0u32, arithmetic))
                }
            }
            Leaf::Load(load) => {
                let (load, is_uniform) = comptime![self.code.loads[load].clone()];
                let evaluator = self.evaluator(comptime![Arc::new(self.code.graph.computing(&load.indices))]);
                let count = comptime![if is_uniform { 1 } else { self.code.threads.width }];
                let indices = evaluator.evaluate_numbers(earlier, count);
                let (source, fill) = (
                    &self.inputs[comptime![self.code.bound(load.input)]],
                    nearest(comptime![load.fill], arithmetic),
                );
                numbers::<A, N>(
                    source.load::<A, N>(source.row_start(row), access, &indices, fill.get::<A>()),
                    arithmetic,
                )
            }
        }
    }

    fn input<A: Scalar, N: Size>(
        &self,
        row: &Row,
        access: &Access,
        #[comptime] input: usize,
    ) -> AlignedArray<A, N> {
        let tensors = self.tensors_with(input);
        let tensor = &tensors[comptime![self.code.place(input)]];
        tensor.read::<A, N>(tensor.row_start(row), access)
    }

    /// An input that an output replaces is read through that.
    fn tensors_with(&self, #[comptime] input: usize) -> &Sequence<Strided> {
        if comptime![self.code.through[input].is_some()] { &self.outputs } else { &self.inputs }
    }

    fn integer<A: Scalar>(&self, #[comptime] first: usize, #[comptime] arithmetic: DType) -> A {
        if comptime![arithmetic.size() == 8] {
            A::cast_from(
                u64::cast_from(self.words[first]) | u64::cast_from(self.words[comptime![first + 1]]) << 32u64,
            )
        } else {
            A::cast_from(self.words[first])
        }
    }
}

#[cube]
fn repeated<N: Size>(number: Number) -> Sequence<Number> {
    let mut elements = Sequence::<Number>::new();
    #[unroll]
    for _ in 0..N::value() {
        elements.push(number);
    }
    elements
}
