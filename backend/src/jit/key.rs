//! All that decides what a pure function records.

use super::{
    traced::{Leaf, Parts},
    weights::Weights,
};
use burn::{
    module::ParamId,
    tensor::{DType, Shape},
};
use cubecl_environment::stream::StreamId;
use std::{
    any::TypeId,
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher},
    sync::Arc,
};

/// Its address, and the types of its arguments and results.
pub type Function = (usize, TypeId);

/// Why a call cannot be replayed. It is `None` where Kerf does not run.
pub type Refusal = Option<&'static str>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub function: Function,
    pub device: cubecl::Device,
    /// Burn's own operations remember theirs.
    stream: StreamId,
    model: Arc<ModelKey>,
    arguments: Vec<Signature>,
    words: Vec<u64>,
}

/// The part that a model's tensors and flags decide.
#[derive(PartialEq, Eq)]
pub struct ModelKey {
    hash: u64,
    device: Option<cubecl::Device>,
    parameters: Vec<(ParamId, Signature)>,
    flags: Vec<bool>,
}

impl Hash for ModelKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Signature {
    shape: Shape,
    dtype: DType,
    autodiff: Option<u8>,
    /// If autodiff tracks it, how many other nodes came before its own.
    node: Option<usize>,
}

/// The first tensor decides `device`, unless that is known.
fn signatures<'a>(leaves: impl Iterator<Item = &'a Leaf>, device: &mut Option<cubecl::Device>) -> Result<Vec<Signature>, Refusal> {
    let mut nodes = HashMap::new();
    let signature = |leaf: &Leaf| {
        let (tensor, node) = leaf.primitive().ok_or(device.as_ref().map(|_| SEVERAL_DEVICES))?;
        if device.get_or_insert_with(|| tensor.client.device().clone()) != tensor.client.device() {
            return Err(Some(SEVERAL_DEVICES));
        }
        let count = nodes.len();
        let (node, autodiff) = (node.map(|node| *nodes.entry(node).or_insert(count)), leaf.autodiff.map(|kind| kind as u8));
        Ok(Signature { shape: tensor.shape.clone(), dtype: tensor.dtype, autodiff, node })
    };
    leaves.map(signature).collect()
}

const SEVERAL_DEVICES: &str = "its tensors are on several devices";

impl ModelKey {
    pub fn new(weights: &Weights) -> Result<Self, Refusal> {
        let mut device = None;
        let signatures = signatures(weights.tensors.iter().map(|(_, leaf)| leaf), &mut device)?;
        if weights.has_outside_gradients {
            return Err(Some("a parameter's gradient goes to other devices, or to other tensors"));
        }
        let parameters = Vec::from_iter(weights.tensors.iter().map(|(id, _)| *id).zip(signatures));
        let ids = Vec::from_iter(parameters.iter().map(|(id, _)| id.val()));
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((ids, &weights.flags));
        Ok(Self { hash, device, parameters, flags: weights.flags.clone() })
    }
}

impl Key {
    pub fn new(function: Function, model: Arc<ModelKey>, parts: &Parts) -> Result<Self, Refusal> {
        let mut device = model.device.clone();
        let arguments = signatures(parts.leaves.iter(), &mut device)?;
        let device = device.ok_or("neither its model nor its arguments have a tensor")?;
        if !kerf_fusion::can_trace(&device) {
            Err(None)
        } else if arguments.iter().any(|argument| argument.node.is_some()) {
            Err(Some("autodiff tracks one of its arguments"))
        } else if !parts.foreign.is_empty() {
            Err(Some("it takes another model's gradients"))
        } else {
            let words = parts.words.iter().copied().collect();
            Ok(Self { function, device, stream: StreamId::current(), model, arguments, words })
        }
    }

    /// What differs from `old`, and how.
    pub fn change(&self, old: &Self) -> (String, String) {
        fn first<'a, T: PartialEq>(old: &'a [T], new: &'a [T]) -> Option<(usize, (&'a T, &'a T))> {
            old.iter().zip(new).enumerate().find(|(_, (old, new))| old != new)
        }
        let text = |tensor: &Signature| format!("{:?} of {}", &tensor.shape[..], tensor.dtype.name());
        if let Some((place, (old, new))) = first(&old.words, &self.words) {
            (format!("host value {place} of its arguments"), format!("bits {old:#x} became {new:#x}"))
        } else if let Some((place, (old, new))) = first(&old.arguments, &self.arguments) {
            (format!("tensor {place} of its arguments"), format!("{} became {}", text(old), text(new)))
        } else if old.stream != self.stream {
            ("its thread".to_owned(), format!("{} became {}", old.stream, self.stream))
        } else {
            ("its model".to_owned(), "a parameter, a flag or the device".to_owned())
        }
    }
}
