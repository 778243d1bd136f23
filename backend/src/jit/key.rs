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
use std::{any::TypeId, collections::HashMap};

/// Its address, and the types of its arguments and results.
pub type Function = (usize, TypeId);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub function: Function,
    pub device: cubecl::Device,
    /// Burn's own operations remember theirs.
    stream: StreamId,
    parameters: Vec<(ParamId, Signature)>,
    flags: Vec<bool>,
    arguments: Vec<Signature>,
    words: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Signature {
    shape: Shape,
    dtype: DType,
    autodiff: Option<u8>,
    /// If autodiff tracks it, how many other nodes came before its own.
    node: Option<usize>,
}

impl Key {
    /// The error is why the call cannot be replayed. It is `None` where Kerf does not run.
    pub fn new(function: Function, weights: &Weights, arguments: &Parts) -> Result<Self, Option<&'static str>> {
        let mut leaves = weights.tensors.iter().map(|(_, leaf)| leaf).chain(&arguments.leaves);
        let first = leaves.next().ok_or("neither its model nor its arguments have a tensor")?;
        let device = first.primitive().map(|(tensor, _)| tensor.client.device());
        let device = device.filter(|device| kerf_fusion::can_trace(device)).ok_or(None)?;
        let mut nodes = HashMap::new();
        let mut signature = |leaf: &Leaf| {
            let tensor = leaf.primitive().filter(|(tensor, _)| tensor.client.device() == device);
            let ((tensor, node), count) = (tensor.ok_or("its tensors are on several devices")?, nodes.len());
            let (node, autodiff) = (node.map(|node| *nodes.entry(node).or_insert(count)), leaf.autodiff.map(|kind| kind as u8));
            Ok(Signature { shape: tensor.shape.clone(), dtype: tensor.dtype, autodiff, node })
        };
        let parameters = weights.tensors.iter().map(|(id, leaf)| Ok((*id, signature(leaf)?)));
        let key = Self {
            function,
            device: device.clone(),
            stream: StreamId::current(),
            parameters: parameters.collect::<Result<_, &str>>()?,
            flags: weights.flags.clone(),
            arguments: arguments.leaves.iter().map(signature).collect::<Result<_, &str>>()?,
            words: arguments.words.iter().copied().collect(),
        };
        if weights.has_outside_gradients {
            Err("a parameter's gradient goes to other devices, or to other tensors".into())
        } else if key.arguments.iter().any(|argument| argument.node.is_some()) {
            Err("autodiff tracks one of its arguments".into())
        } else if !arguments.foreign.is_empty() {
            Err("it takes another model's gradients".into())
        } else {
            Ok(key)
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
