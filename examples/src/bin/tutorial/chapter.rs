//! The chapters, in the book's order.

use clap::ValueEnum;
use std::fmt;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Chapter {
    Machine,
    Naive,
    Coalescing,
    Threadblock,
    Occupancy,
    Thread,
    Warp,
    Vectors,
    Pipeline,
    Parts,
    Bottleneck,
    Mma,
    Ldmatrix,
    TensorCores,
    Hopper,
    Persistent,
    Scheduling,
    Epilogue,
    Reductions,
    Attention,
    Convolution,
    Burn,
}

impl fmt::Display for Chapter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no chapter is hidden").get_name())
    }
}
