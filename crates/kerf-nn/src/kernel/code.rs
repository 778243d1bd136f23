//! All that is compiled into the kernel. Sizes, strides and scalars are its arguments.

use crate::problem::{Leaf, Problem, Reduction, Target};
use kerf_core::expr::{Graph, Node};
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
    /// For each input, the output through which it is read. A buffer is bound only once.
    pub through: Vec<Option<usize>>,
    /// For each leaf, whether it is a tensor that is the same for every row. Such a one is in the L1, so a pass along a
    /// row reads it where it needs it, which spares registers.
    pub is_cached: Vec<bool>,
    pub reductions: Vec<(Reduction, usize)>,
    pub targets: Vec<Target>,
    pub threads: Threads,
}

/// What a block is like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Threads {
    pub count: usize,
    /// The threads that exchange values by shuffles: a warp, or else 1.
    pub lanes: usize,
    /// The elements of one access.
    pub width: usize,
    /// The accesses that a thread has in flight.
    pub accesses: usize,
    /// Whether those cover its share of a row. If not, each pass reads the row again.
    pub holds_row: bool,
    /// Whether one block has all of a row.
    pub is_whole: bool,
    /// The threads of a group, where that is whole warps. Exchanges then have no branches.
    pub group: Option<usize>,
    /// Whether a thread asks for its next row early. Totals leave it too few registers to load that.
    pub prefetches: bool,
    /// Whether each block has one item. The compiler would hold what the items of a loop share in registers.
    pub has_one_item: bool,
}

/// Reductions along a row that need no result of each other.
#[derive(Clone, Debug)]
pub struct Pass {
    /// Their numbers.
    pub reductions: Vec<usize>,
    pub kinds: Vec<Reduction>,
    /// Its outputs are what they reduce.
    pub graph: Arc<Graph>,
}

impl Hash for Code {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}

impl Code {
    pub fn new(problem: &Problem, threads: Threads, is_nvidia: bool) -> Self {
        let approximate = if is_nvidia { problem.graph.approximate.clone() } else { Vec::new() };
        let through = |input| problem.in_place.iter().find(|pair| pair[0] == input).map(|pair| pair[1]);
        let is_cached = |leaf: &Leaf| {
            let is_shared = |input: usize| {
                problem.inputs[input].strides[..problem.row_axes].iter().all(|&stride| stride == 0)
            };
            threads.is_whole && matches!(*leaf, Leaf::Tensor(input) if is_shared(input))
        };
        let code = Self {
            is_cached: problem.leaves.iter().map(is_cached).collect(),
            hash: 0,
            graph: Graph { approximate, ..problem.graph.clone() },
            through: (0..problem.inputs.len()).map(through).collect(),
            leaves: problem.leaves.clone(),
            reductions: problem.reductions.clone(),
            targets: problem.outputs.iter().map(|&(target, _)| target).collect(),
            threads,
        };
        let Self { graph, leaves, through, is_cached, reductions, targets, .. } = &code;
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        Self {
            hash: hasher.hash_one((graph, leaves, through, is_cached, reductions, targets, threads)),
            ..code
        }
    }

    /// The place of `input` among those that are bound.
    pub fn bound(&self, input: usize) -> usize {
        self.through[..input].iter().filter(|output| output.is_none()).count()
    }

    pub fn is_input_cached(&self, input: usize) -> bool {
        self.leaves
            .iter()
            .zip(&self.is_cached)
            .any(|(&leaf, &is_cached)| is_cached && leaf == Leaf::Tensor(input))
    }

    pub fn passes(&self) -> Vec<Pass> {
        // How many passes each node must wait for.
        let mut waits: Vec<usize> = Vec::new();
        for node in &self.graph.nodes {
            waits.push(match node {
                Node::Input(input) => match self.leaves[*input] {
                    Leaf::Reduced(reduction) => waits[self.reductions[reduction].1] + 1,
                    _ => 0,
                },
                _ => node.operands().map(|operand| waits[operand]).max().unwrap_or(0),
            });
        }
        let pass = |pass: usize| {
            let is_due = |&reduction: &usize| waits[self.reductions[reduction].1] == pass;
            let reductions: Vec<_> = (0..self.reductions.len()).filter(is_due).collect();
            let (kinds, nodes): (_, Vec<_>) = reductions.iter().map(|&index| self.reductions[index]).unzip();
            Pass { reductions, kinds, graph: Arc::new(self.graph.computing(&nodes)) }
        };
        (0..waits.iter().copied().max().unwrap_or(0)).map(pass).collect()
    }

    /// The graph of the pass that writes the outputs.
    pub fn last_pass(&self) -> Arc<Graph> {
        Arc::new(self.graph.computing(&self.graph.outputs))
    }

    /// The outputs that are reduced down columns.
    pub fn column_totals(&self) -> Vec<(usize, Reduction)> {
        let total = |(output, target): (usize, &Target)| match *target {
            Target::Columns(reduction) => Some((output, reduction)),
            _ => None,
        };
        self.targets.iter().enumerate().filter_map(total).collect()
    }

    /// The most values that a thread exchanges at once.
    pub fn exchanged(&self) -> usize {
        let down_columns = if self.column_totals().is_empty() { 0 } else { self.threads.width };
        self.passes().iter().map(|pass| pass.kinds.len()).fold(down_columns, usize::max)
    }
}
