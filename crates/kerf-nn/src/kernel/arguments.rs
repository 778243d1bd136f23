//! What the kernel is given for one problem.

use super::{code::Code, counter::Counter, tensor::Strided, walk::Walk};
use cubecl::prelude::*;
use std::sync::Arc;

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    pub walk: Walk,
    pub inputs: Sequence<Strided>,
    pub outputs: Sequence<Strided>,
    pub counters: Sequence<Counter>,
    /// The bits of the scalars.
    pub words: Sequence<u32>,
    #[cube(comptime)]
    pub code: Arc<Code>,
}
