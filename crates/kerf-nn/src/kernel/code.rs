//! All that is compiled into the kernel. Sizes, strides and scalars are its arguments.

use crate::problem::{Leaf, Problem, Reduction, Target};
use kerf_core::expr::{Graph, Node};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub graph: Graph,
    pub leaves: Vec<Leaf>,
    /// For each input, the output through which it is read. A buffer is bound only once.
    pub through: Vec<Option<usize>>,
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

impl Code {
    pub fn new(problem: &Problem, threads: Threads, is_nvidia: bool) -> Self {
        let coarse = if is_nvidia { problem.graph.coarse.clone() } else { Vec::new() };
        let through = |input| problem.in_place.iter().find(|pair| pair[0] == input).map(|pair| pair[1]);
        Self {
            graph: Graph { coarse, ..problem.graph.clone() },
            through: (0..problem.inputs.len()).map(through).collect(),
            leaves: problem.leaves.clone(),
            reductions: problem.reductions.clone(),
            targets: problem.outputs.iter().map(|&(target, _)| target).collect(),
            threads,
        }
    }

    /// The place of `input` among those that are bound.
    pub fn bound(&self, input: usize) -> usize {
        self.through[..input].iter().filter(|output| output.is_none()).count()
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
