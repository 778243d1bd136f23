//! Choosing each pass's tiles. A warp's sums and scores must fit its registers, and the stages the shared memory.

use super::{
    kernel::code::{Code, Engine, Pass},
    problem::Attention,
};
use kerf_core::{Device, F32Policy, arch::LINE_BYTES, warp::accumulator::ATOM, warpgroup};

/// The fewest columns of a tile: one word of a mask's bits.
const NARROW: usize = 32;
/// The most queries and keys that make one tile of a warpgroup.
const SHORT: usize = warpgroup::ROWS;
/// With a larger head, the gradients of keys and values do not fit the registers together. Limbs take more.
const MAX_JOINT_HEAD: usize = 128;
/// In a longer row of tiles a block's start is little, and the GPU deals items out more evenly than a fixed order does.
const MAX_PERSISTENT_TILES: usize = 16;

/// With a larger head, the tiles of f32 do not fit the shared memory of every card.
pub const MAX_F32_HEAD: usize = 128;

/// The passes of `attention`, in order. `has_few_rows` says that one warp has all the queries.
pub fn passes(attention: &Attention, engine: Engine, has_few_rows: bool, device: &Device) -> Vec<Code> {
    let size = attention.operands.iter().map(|operand| operand.shape()[3]).max().unwrap_or(0);
    let (dtype, panel) = (attention.output.dtype(), LINE_BYTES / attention.output.dtype().size());
    let head = size.next_multiple_of(if engine == Engine::TensorOp { panel } else { NARROW });
    let splits_f32 = engine != Engine::Simt && !dtype.is_half() && attention.f32_policy != F32Policy::Tf32;
    let passes = match attention.is_backward() {
        false => vec![Pass::Forward],
        true if head
            <= MAX_JOINT_HEAD - if engine == Engine::TensorOp && splits_f32 { NARROW } else { 0 } =>
        {
            vec![Pass::Queries, Pass::Keys([true, true])]
        }
        true => vec![Pass::Queries, Pass::Keys([true, false]), Pass::Keys([false, true])],
    };
    let [batch, _, queries, keys] = attention.scores();
    let is_plain = !attention.has_masks() && attention.threshold.is_none() && attention.is_raw();
    let code = |pass| {
        let sums_bias = pass == Pass::Queries && attention.bias_gradient.is_some();
        let short = (engine == Engine::Hopper && queries.max(keys) <= SHORT && head <= panel)
            .then(|| short(pass, head));
        let [warps, down, columns, stages, blocks] = short.unwrap_or_else(|| match engine {
            Engine::TensorOp if !dtype.is_half() => in_f32(pass, head, has_few_rows, is_plain && !splits_f32),
            _ => wanted(engine, pass, head, has_few_rows, is_plain),
        });
        // Where blocks share a multiprocessor, one hides the start of another, and they have no registers to spare.
        let is_alone = (engine, pass, blocks) == (Engine::Hopper, Pass::Forward, 1);
        let code = Code {
            pass,
            engine,
            dtype,
            warps,
            down,
            columns,
            stages,
            blocks: if attention.is_raw() || short.is_some() { blocks } else { 1 },
            is_persistent: is_alone && keys <= MAX_PERSISTENT_TILES * columns,
            head,
            is_raw: attention.is_raw(),
            splits_f32,
            has_cap: attention.cap.is_some(),
            has_masks: attention.has_masks(),
            masks_hide_bias: attention.masks_hide_bias,
            repeats: attention.restrictions().any(|tensor| ![1, batch].contains(&tensor.shape()[0])),
            sums_bias,
        };
        let fits = |code: &Code| engine.is_chunked() || code.memory().bytes <= device.shared_memory;
        std::iter::successors(Some(code), smaller)
            .find(fits)
            .expect("the smallest fits any GPU with these engines")
    };
    passes.into_iter().map(code).collect()
}

/// Whether one warp has rows for all `queries`.
pub fn are_few(queries: usize) -> bool {
    queries <= ATOM.row()
}

/// The warps, their rows of atoms, the columns, the stages and the blocks on a multiprocessor. Unless scores are plain,
/// their code needs registers too.
fn wanted(engine: Engine, pass: Pass, head: usize, has_few_rows: bool, is_plain: bool) -> [usize; 5] {
    use {Engine::*, Pass::*};
    const GROUP: usize = warpgroup::WARPS;
    match (engine, pass, head) {
        (Simt | Tf32, ..) => [if has_few_rows { 1 } else { 4 }, 1, NARROW, 1, 1],
        (TensorOp, Forward, ..=64) if has_few_rows => [1, 1, 64, 3, 1],
        (TensorOp, Forward, _) if has_few_rows => [1, 1, NARROW, 3, 1],
        // With two rows of atoms, each fragment from shared memory feeds twice the products.
        (TensorOp, Forward, ..=64) => [4, 2, 64, 3, 1],
        (TensorOp, Forward, ..=128) => [4, 2, NARROW, 3, 1],
        (TensorOp, Queries | Keys(_), ..=64) if is_plain => [4, 2, NARROW, 3, 1],
        (TensorOp, Queries, ..=128) | (TensorOp, Keys(_), ..=64) => [4, 1, 64, 2, 1],
        (TensorOp, ..) => [4, 1, NARROW, 2, 1],
        // Small heads leave room for several blocks. One then multiplies while another starts, ends or reads a mask.
        (Hopper, Forward, ..=64) if !is_plain => [GROUP, 1, 128, 2, 3],
        (Hopper, Forward, ..=64) => [2 * GROUP, 1, 128, 3, 2],
        (Hopper, Queries, ..=64) => [GROUP, 1, 64, 2, 3],
        (Hopper, Keys(_), ..=64) => [GROUP, 1, 64, 4, 2],
        (Hopper, Forward, ..=128) => [2 * GROUP, 1, 128, 3, 1],
        (Hopper, _, ..=128) | (Hopper, Forward, _) => [2 * GROUP, 1, 64, 3, 1],
        (Hopper, ..) => [2 * GROUP, 1, NARROW, 3, 1],
    }
}

/// The same for [`Engine::TensorOp`] on f32, whose tiles take twice the shared memory.
fn in_f32(pass: Pass, head: usize, has_few_rows: bool, is_plain: bool) -> [usize; 5] {
    match (pass, head) {
        _ if has_few_rows => [1, 1, NARROW, 2, 1],
        (Pass::Forward, ..=64) => [4, 2, NARROW, 3, 1],
        (_, ..=64) if is_plain => [4, 2, NARROW, 2, 1],
        _ => [4, 1, NARROW, 2, 1],
    }
}

/// The same for a head that is one tile. Its block has nothing to overlap its loads with, so many share a multiprocessor.
fn short(pass: Pass, head: usize) -> [usize; 5] {
    let blocks = match (pass, head) {
        (Pass::Forward, _) | (Pass::Queries, NARROW) => 4,
        (Pass::Queries, _) => 3,
        (Pass::Keys(_), _) => 2,
    };
    [warpgroup::WARPS, 1, SHORT, 2, blocks]
}

/// The next tiling that takes less shared memory.
fn smaller(&code: &Code) -> Option<Code> {
    if code.stages > 2 {
        Some(Code { stages: code.stages - 1, ..code })
    } else if code.columns > NARROW {
        Some(Code { columns: code.columns / 2, ..code })
    } else {
        (code.engine == Engine::TensorOp && code.warps > 2).then_some(Code { warps: code.warps / 2, ..code })
    }
}
