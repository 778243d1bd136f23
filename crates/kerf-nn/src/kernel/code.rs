//! All that is compiled into the kernel. Sizes, strides and scalars are its arguments.

use crate::problem::{Leaf, Load, Problem, Reduction, Target};
use kerf_core::{
    DType,
    expr::{Graph, Node},
};
use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher},
    sync::Arc,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    /// A hash of the other fields, because each launch hashes its kernel's code.
    hash: u64,
    pub graph: Graph,
    pub leaves: Vec<Leaf>,
    /// The arithmetic of each leaf, and of each node.
    pub leaf_types: Vec<DType>,
    pub types: Vec<DType>,
    /// Each with whether its indices are the same all along a line, so that it reads whole vectors.
    pub loads: Vec<(Load, bool)>,
    /// For each input, the output through which it is read. A buffer is bound only once.
    pub through: Vec<Option<usize>>,
    /// For each leaf, whether it is a tensor that is the same for every row. Such a one is in the L1, so a pass along a
    /// row reads it where it needs it, which spares registers. So it does a load that waits for such a leaf or for a reduction.
    pub is_cached: Vec<bool>,
    /// The bound inputs whose next row a thread asks for early. A tensor that neighbouring rows share is none of them,
    /// because every block would ask one slice of the L2 for the same line.
    pub prefetched: Vec<usize>,
    pub reductions: Vec<(Reduction, usize)>,
    pub targets: Vec<Target>,
    /// For each output, the nodes that index its further axes.
    pub places: Vec<Vec<usize>>,
    pub pooled: Vec<[usize; 3]>,
    /// What is the same for every row, where threads keep their columns. Its outputs are the last inputs of `graph`.
    pub once: Arc<Graph>,
    /// The inputs whose row stays in shared memory after the first pass.
    pub staged: Vec<usize>,
    pub threads: Threads,
}

/// What a block is like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Threads {
    pub count: usize,
    /// The blocks that the plan counts on a multiprocessor to run.
    pub resident: usize,
    /// The threads that exchange values by shuffles: a warp, or else 1.
    pub lanes: usize,
    /// The elements of one access.
    pub width: usize,
    /// The accesses that a thread has in flight.
    pub accesses: usize,
    /// The rows that it has them in.
    pub rows: usize,
    /// Whether it takes the same columns of many rows, and reduces none of those.
    pub keeps_columns: bool,
    pub has_totals: bool,
    /// The vectors of each input that fit in shared memory, if a row that is read again lies there.
    pub stage: usize,
    /// Whether those cover its share of a row. If not, each pass reads the row again.
    pub holds_row: bool,
    /// Whether one block has all of a row.
    pub is_whole: bool,
    /// The threads of a group, where that is whole warps. Exchanges then have no branches.
    pub group: Option<usize>,
    /// Whether a thread asks for its next rows early. It has too few registers to load them.
    pub prefetches: bool,
    /// Whether each block has one item. The compiler would hold what the items of a loop share in registers.
    pub has_one_item: bool,
}

/// Reductions along a row that have one arithmetic, and need no result of each other.
#[derive(Clone, Debug)]
pub struct Pass {
    /// Their numbers.
    pub reductions: Vec<usize>,
    pub kinds: Vec<Reduction>,
    pub arithmetic: DType,
    /// Its outputs are what they reduce.
    pub graph: Arc<Graph>,
}

impl Hash for Code {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}

impl Code {
    pub fn new(problem: &Problem, threads: Threads, staged: Vec<usize>, is_nvidia: bool) -> Self {
        let approximate = if is_nvidia { problem.graph.approximate.clone() } else { Vec::new() };
        let mut graph = Graph { approximate, ..problem.graph.clone() };
        let hoisted = if threads.keeps_columns { problem.same_for_all_rows() } else { Vec::new() };
        let once = Arc::new(graph.computing(&hoisted));
        for node in hoisted {
            graph.nodes[node] = Node::Input(graph.inputs);
            graph.inputs += 1;
        }
        let through = |input| problem.in_place.iter().find(|pair| pair[0] == input).map(|pair| pair[1]);
        let is_shared = |leaf: Leaf| {
            let row_strides = |input: usize| &problem.inputs[input].strides[..problem.row_axes];
            threads.is_whole
                && matches!(leaf, Leaf::Tensor(input) if row_strides(input).iter().all(|&stride| stride == 0))
        };
        let is_late = problem.descendants(|leaf| is_shared(leaf) || matches!(leaf, Leaf::Reduced(_)));
        let is_cached = |&leaf: &Leaf| match leaf {
            Leaf::Load(load) => problem.loads[load].indices.iter().any(|&index| is_late[index]),
            _ => is_shared(leaf),
        };
        let varies = problem.descendants(|leaf| match leaf {
            Leaf::Tensor(input) => !problem.inputs[input].is_splat(),
            Leaf::Load(load) => !problem.inputs[problem.loads[load].input].is_splat(),
            Leaf::Position(counter) | Leaf::Random { counter, .. } => !problem.counters[counter].is_splat(),
            Leaf::Reduced(_) | Leaf::Words(_) => false,
        });
        let load = |load: &Load| (load.clone(), load.indices.iter().all(|&index| !varies[index]));
        let is_streamed = |&input: &usize| {
            threads.prefetches
                && problem.leaves.contains(&Leaf::Tensor(input))
                && problem.inputs[input].strides[problem.row_axes - 1] > 0
        };
        let bound = (0..problem.inputs.len()).filter(|&input| through(input).is_none()).enumerate();
        let code = Self {
            prefetched: bound.filter(|(_, input)| is_streamed(input)).map(|(place, _)| place).collect(),
            is_cached: problem.leaves.iter().map(is_cached).collect(),
            hash: 0,
            graph,
            once,
            staged,
            pooled: problem.pooled.clone(),
            through: (0..problem.inputs.len()).map(through).collect(),
            leaves: problem.leaves.clone(),
            leaf_types: problem.leaf_types.clone(),
            types: problem.types.clone(),
            loads: problem.loads.iter().map(load).collect(),
            reductions: problem.reductions.clone(),
            targets: problem.outputs.iter().map(|&(target, _)| target).collect(),
            places: problem.places.clone(),
            threads,
        };
        let Self { graph, leaves, leaf_types, loads, through, is_cached, prefetched, reductions, .. } = &code;
        let Self { targets, places, pooled, once, staged, .. } = &code;
        let fields = (
            (graph, leaves, leaf_types, loads, through, is_cached, prefetched, reductions),
            (targets, places, pooled, once, staged, threads),
        );
        Self { hash: BuildHasherDefault::<DefaultHasher>::new().hash_one(fields), ..code }
    }

    /// The place of `input` among those that are bound.
    pub fn bound(&self, input: usize) -> usize {
        self.through[..input].iter().filter(|output| output.is_none()).count()
    }

    /// The same, or else the output that it is read through.
    pub fn place(&self, input: usize) -> usize {
        self.through[input].unwrap_or(self.bound(input))
    }

    pub fn passes(&self) -> Vec<Pass> {
        if self.reductions.is_empty() {
            return Vec::new();
        }
        // How many passes each node must wait for.
        let mut waits: Vec<usize> = Vec::new();
        for node in &self.graph.nodes {
            waits.push(match node {
                Node::Input(input) => match self.leaves[*input] {
                    Leaf::Reduced(reduction) => waits[self.reductions[reduction].1] + 1,
                    Leaf::Load(load) => {
                        self.loads[load].0.indices.iter().map(|&index| waits[index]).max().unwrap_or(0)
                    }
                    _ => 0,
                },
                _ => node.operands().map(|operand| waits[operand]).max().unwrap_or(0),
            });
        }
        let key = |&reduction: &usize| {
            let node = self.reductions[reduction].1;
            (waits[node], self.types[node] as u8)
        };
        let mut order = Vec::from_iter(0..self.reductions.len());
        order.sort_by_key(key);
        let pass = |reductions: &[usize]| {
            let (kinds, nodes): (_, Vec<_>) = reductions.iter().map(|&index| self.reductions[index]).unzip();
            let (graph, arithmetic) = (Arc::new(self.graph.computing(&nodes)), self.types[nodes[0]]);
            Pass { reductions: reductions.to_vec(), kinds, arithmetic, graph }
        };
        order.chunk_by(|first, second| key(first) == key(second)).map(pass).collect()
    }

    /// How many reductions the passes finish before this one.
    pub fn turn(&self, reduction: usize) -> usize {
        self.passes()
            .into_iter()
            .flat_map(|pass| pass.reductions)
            .take_while(|&other| other != reduction)
            .count()
    }

    /// The graph of the pass that writes the outputs. The counts and the deviations of pooled terms follow those.
    pub fn last_pass(&self) -> Arc<Graph> {
        let pooled = self.pooled.iter().flat_map(|[_, rest @ ..]| rest);
        Arc::new(self.graph.computing(&Vec::from_iter(self.graph.outputs.iter().chain(pooled).copied())))
    }

    /// If the terms of `output` are pooled, the place of their count among the results of the last pass.
    pub fn count_of(&self, output: usize) -> Option<usize> {
        let place = self.pooled.iter().position(|nodes| nodes[0] == self.graph.outputs[output])?;
        Some(self.graph.outputs.len() + 2 * place)
    }

    /// If a leaf is staged, the place of its row in shared memory.
    pub fn stage_of(&self, leaf: usize) -> Option<usize> {
        let place = self.staged.iter().position(|&input| self.leaves[leaf] == Leaf::Tensor(input))?;
        Some(place * self.threads.stage)
    }

    /// The outputs that hold the same numbers as `output`.
    pub fn alike(&self, output: usize) -> Vec<usize> {
        let held = |output: usize| (self.graph.outputs[output], self.targets[output]);
        (0..self.targets.len()).filter(|&other| held(other) == held(output)).collect()
    }

    /// The first output of each reduction down columns.
    pub fn column_totals(&self) -> Vec<(usize, Reduction)> {
        let total = |(output, target): (usize, &Target)| match *target {
            Target::Columns(reduction) if self.alike(output)[0] == output => Some((output, reduction)),
            _ => None,
        };
        self.targets.iter().enumerate().filter_map(total).collect()
    }

    /// The arithmetic of the totals down columns.
    pub fn column_type(&self) -> DType {
        self.column_totals().first().map_or(DType::F32, |&(output, _)| self.types[self.graph.outputs[output]])
    }
}
