//! What is known of a model until it is next mapped. A model that only infers is so visited once.

use super::{
    key::{ModelKey, Refusal},
    weights::Weights,
};
use burn::module::ParamId;
use burn_fusion::custom::TensorId;
use kerf_fusion::Pinned;
use std::sync::Arc;

pub struct Seen {
    pub key: Result<Arc<ModelKey>, Refusal>,
    /// The id and the rank of each float parameter.
    pub floats: Arc<[(ParamId, usize)]>,
    pub ids: Vec<Option<TensorId>>,
    /// It is set by the first replay, and used from the second on. A model in training is mapped before then.
    pub pinned: Option<Arc<Pinned>>,
}

impl Seen {
    pub fn new(weights: &Weights) -> Self {
        let key = ModelKey::new(weights).map(Arc::new);
        Self { key, floats: weights.floats[..].into(), ids: weights.ids(), pinned: None }
    }
}
