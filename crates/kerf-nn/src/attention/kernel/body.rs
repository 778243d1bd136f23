//! A pass on an engine, as a kernel.

use super::{
    arguments::{Arguments, ArgumentsExpand},
    backward::{keys, queries},
    code::{Code, Engine, Pass},
    engine::{Chunked, Hopper, Multiplier, TensorOp},
    forward::forward,
};
use cubecl::prelude::*;
use kerf_core::launch::Kernel;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flash<const IS_FORWARD: bool>(pub Code);

impl<const IS_FORWARD: bool> Kernel for Flash<IS_FORWARD> {
    const NAME: &'static str = if IS_FORWARD { "kerf_attention" } else { "kerf_attention_backward" };
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        self.0.threads()
    }

    fn resident_blocks(&self) -> usize {
        self.0.blocks
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        match self.0.engine {
            Engine::Simt | Engine::Tf32 => expand::<Chunked>(scope, arguments),
            Engine::TensorOp => expand::<TensorOp>(scope, arguments),
            Engine::Hopper => expand::<Hopper>(scope, arguments),
        }
    }
}

fn expand<M: Multiplier>(scope: &Scope, arguments: &ArgumentsExpand) {
    match arguments.code.pass {
        Pass::Forward => forward::expand::<M>(scope, arguments),
        Pass::Queries => queries::expand::<M>(scope, arguments),
        Pass::Keys(_) => keys::expand::<M>(scope, arguments),
    }
}
