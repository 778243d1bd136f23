//! From a [graph](ir::Graph) of tensor operations to a [program](program::Program) of Kerf's kernels.
//!
//! This crate is the inside of [`burn-kerf`](https://docs.rs/burn-kerf), and promises no stable interface. It knows no
//! framework, needs no device and keeps no state. A module imports only from those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `passes` | the passes that [`compile`] lists |
//! | [`ops`] | writes tensor operations as values, for an importer |
//! | [`program`] | the steps in order, with their launches and their memory |
//! | [`kernels`] | what each kind of kernel accepts, and how it is lowered |
//! | `precision` | decides where numbers are rounded or approximated |
//! | `region` | the values that one kernel computes |
//! | [`ir`] | the graph, its builder, its printer and its checker |

#![allow(missing_docs)]

pub mod ir;
pub mod kernels;
pub mod ops;
mod passes;
mod precision;
pub mod program;
mod region;
mod target;
#[cfg(test)]
mod tests;

pub use passes::fuse::Partition;
pub use target::Target;

use ir::Graph;
use passes::*;
use program::Program;
use std::fmt;

type GraphPass = fn(&Graph, &Target) -> Graph;
type ProgramPass = fn(&mut Program, &Target);

const GRAPH_PASSES: [(&str, GraphPass); 14] = [
    ("means", means::run),
    ("simplify", simplify::run),
    ("attention", attention::run),
    ("causal", causal::run),
    ("relu", relu::run),
    ("factor", factor::run),
    ("mixed", mixed::run),
    ("batch-sums", batch_sums::run),
    ("channels", channels::run),
    ("loops", loops::run),
    ("cats", cats::run),
    ("legalize", legalize::run),
    ("precision", precision::run),
    ("layout", layout::run),
];
const PROGRAM_PASSES: [(&str, ProgramPass); 5] = [
    ("totals", totals::run),
    ("group", group::run),
    ("prologues", prologues::run),
    ("order", order::run),
    ("memory", memory::run),
];

/// The names that [`compile`] gives its observer, in order. The first stands for the graph as it was given.
pub fn pass_names() -> Vec<&'static str> {
    let (of_graphs, of_programs) = (GRAPH_PASSES.map(|(name, _)| name), PROGRAM_PASSES.map(|(name, _)| name));
    [&["import"], &of_graphs[..], &["fuse", "lower"], &of_programs].concat()
}

/// Runs every pass, and shows `observe` the result of each.
///
/// # Errors
///
/// A value fits no kernel even alone. Some limits show only when a call's launches are planned.
pub fn compile(
    mut graph: Graph,
    target: &Target,
    mut observe: impl FnMut(&'static str, Stage),
) -> Result<Program, kernels::Refusal> {
    observe("import", Stage::Graph(&graph));
    for (name, pass) in GRAPH_PASSES {
        graph = pass(&graph, target);
        observe(name, Stage::Graph(&graph));
    }
    let partition = fuse::run(&graph, target);
    observe("fuse", Stage::Partition(&partition));
    let mut program = lower::run(&graph, &partition, target)?;
    observe("lower", Stage::Program(&program));
    for (name, pass) in PROGRAM_PASSES {
        pass(&mut program, target);
        observe(name, Stage::Program(&program));
    }
    Ok(program)
}

/// What a pass has made.
#[derive(Clone, Copy)]
pub enum Stage<'a> {
    Graph(&'a Graph),
    Partition(&'a Partition),
    Program(&'a Program),
}

impl Stage<'_> {
    /// Says which rule of the IR it breaks, if any.
    pub fn check(self) -> Result<(), String> {
        match self {
            Self::Graph(graph) => graph.check(),
            Self::Partition(_) => Ok(()),
            Self::Program(program) => program.check(),
        }
    }
}

impl fmt::Display for Stage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Graph(graph) => graph.fmt(f),
            Self::Partition(partition) => partition.fmt(f),
            Self::Program(program) => program.fmt(f),
        }
    }
}
