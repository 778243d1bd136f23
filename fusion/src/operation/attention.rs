//! The shapes of Burn's `attention` call, which Burn does not check.

use super::ONE;
use burn_ir::{AttentionOpIr, TensorIr};
use kerf_compiler::ir::{Shape, Size};

/// Whether groups of its queries' heads share a head of keys. Burn's kernels then read past the keys' last head.
pub fn has_grouped_heads(call: &AttentionOpIr) -> bool {
    ![ONE, call.query.shape[1]].contains(&call.key.shape[1])
}

/// Says what is wrong, unless the tensors fit together.
pub fn check_attention(call: &AttentionOpIr, shape: impl Fn(&TensorIr) -> Shape) -> Result<(), String> {
    let [query, key, value] = [&call.query, &call.key, &call.value].map(&shape);
    let fits = |extent: Size, whole: Size| extent == whole || extent == 1;
    let has_groups = key[1] == value[1] && (key[1] == query[1] || (key[1] > 0 && query[1] % key[1] == 0));
    let agree = [&key, &value]
        .iter()
        .all(|tensor| fits(tensor[0], query[0]) && (has_groups || fits(tensor[1], query[1])));
    if !agree || key[3] != query[3] || key[2] != value[2] {
        return Err(format!("the queries are {query:?}, the keys {key:?} and the values {value:?}"));
    }
    let scores = [query[0], query[1], query[2], key[2]];
    let mut others = [&call.mask, &call.attn_bias].into_iter().flatten().map(shape);
    match others.find(|tensor| !tensor.iter().zip(scores).all(|(&extent, whole)| fits(extent, whole))) {
        Some(tensor) => Err(format!("a mask or a bias is {tensor:?}, and the scores are {scores:?}")),
        None => Ok(()),
    }
}
