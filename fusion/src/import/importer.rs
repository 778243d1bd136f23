//! What is known of a window's tensors while its graph is built.

use super::{sizes::Sizes, work::BurnsWork};
use crate::{
    operation::{is_integer, kerf_dtype, quantized::Packed},
    trace::{Form, Trace},
};
use burn_ir::{TensorId, TensorIr};
use kerf_compiler::{
    Target,
    ir::{Builder, Shape, Size, View},
};
use kerf_core::DType;
use std::collections::{HashMap, HashSet};

pub struct Importer<'a> {
    pub trace: &'a Trace,
    pub sizes: &'a Sizes<'a>,
    pub target: &'a Target,
    pub builder: Builder,
    pub entries: HashMap<TensorId, Entry>,
    /// The tensors that the program keeps, and those that it keeps a view of.
    pub kept: HashSet<TensorId>,
    pub burns: Vec<BurnsWork>,
    /// The key of each random tensor, and that of the next if it is given.
    pub keys: HashMap<TensorId, View>,
    pub next_key: Option<View>,
}

/// One of Burn's tensors.
pub struct Entry {
    pub view: View,
    /// The same elements in a value of the tensor's type, once Burn has needed that.
    pub stored: Option<View>,
    /// Whether it came from Burn.
    pub is_burns: bool,
    /// Whether Burn's own tensor could be broadcast too.
    pub is_expanded: bool,
    /// Whether it is an input that is packed into tiles.
    pub is_tiled: bool,
    /// The tensor that it is a view of, whose memory Burn's own would share.
    pub base: Option<TensorId>,
    /// The quantized input that it is, or whose floats it is.
    pub packed: Option<(View, Packed)>,
}

impl Entry {
    fn new(view: View) -> Self {
        let (stored, is_burns, is_expanded, is_tiled, base, packed) = Default::default();
        Self { view, stored, is_burns, is_expanded, is_tiled, base, packed }
    }
}

impl Importer<'_> {
    /// Whether Kerf's kernels can read and write `tensor`.
    pub fn takes(&self, tensor: &TensorIr) -> bool {
        kerf_dtype(tensor.dtype).is_some_and(|dtype| self.target.device.supports(dtype))
            && !self.sizes.shape(tensor).contains(&Size::ZERO)
    }

    /// The form of the present operation, and the place of its first scalar.
    pub fn form(&self) -> (Form, usize) {
        let found = self.trace.scalars_at(self.builder.origin);
        found.map_or((Form::Plain, 0), |(form, places)| (self.sizes.key.forms[form], places.start))
    }

    pub fn view(&self, tensor: &TensorIr) -> View {
        self.entries[&tensor.id].view.clone()
    }

    /// The entry of `tensor`, which Burn has made and `view` is all of.
    pub fn of_burns(&mut self, tensor: &TensorIr, view: View) -> Entry {
        if is_integer(tensor.dtype) {
            self.builder.mark_integers(&view);
        }
        Entry { is_burns: true, is_expanded: true, ..Entry::new(view) }
    }

    /// Makes `tensor` what `lower` returns. That gets the tensor's shape, and a builder of values of its type. An integer
    /// is converted to that type.
    pub fn define(
        &mut self,
        tensor: &TensorIr,
        lower: impl FnOnce(&mut Builder, &Shape) -> View,
    ) -> &mut Entry {
        self.builder.dtype = dtype(tensor);
        let view = lower(&mut self.builder, &self.sizes.shape(tensor));
        let view = if is_integer(tensor.dtype) { self.builder.convert(&view, dtype(tensor)) } else { view };
        let view = if self.kept.contains(&tensor.id) { self.builder.keep(&view) } else { view };
        self.entries.entry(tensor.id).insert_entry(Entry::new(view)).into_mut()
    }
}

/// A quantized tensor is read as words.
pub fn dtype(tensor: &TensorIr) -> DType {
    kerf_dtype(tensor.dtype).unwrap_or(DType::U32)
}
