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

pub fn flash(code: Code) -> Kernel<Arguments, ()> {
    let body = match code.engine {
        Engine::Simt | Engine::Tf32 => expand::<Chunked>,
        Engine::TensorOp => expand::<TensorOp>,
        Engine::Hopper => expand::<Hopper>,
    };
    let name = if code.pass == Pass::Forward { "kerf_attention" } else { "kerf_attention_backward" };
    Kernel { resident_blocks: code.blocks, ..Kernel::new(name, code.threads(), body, ()) }
}

fn expand<M: Multiplier>(scope: &Scope, arguments: &ArgumentsExpand, (): ()) {
    match arguments.code.pass {
        Pass::Forward => forward::expand::<M>(scope, arguments),
        Pass::Queries => queries::expand::<M>(scope, arguments),
        Pass::Keys(_) => keys::expand::<M>(scope, arguments),
    }
}
