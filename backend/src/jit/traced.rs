//! Taking arguments and results apart into tensors and host values.

use burn::{
    module::ParamId,
    optim::GradientsParams,
    tensor::{Bool, Float, GradientCheckpointingStrategy, Int, Tensor},
};
use burn_dispatch::DispatchTensor;
use std::{collections::VecDeque, sync::Arc};

/// What a [`Jit`](crate::Jit)'s function can take and return: tensors, gradients, numbers, strings, and tuples, arrays, vectors
/// and options of those. Derive it for a struct of such fields.
///
/// ```
/// use burn::prelude::*;
///
/// #[derive(burn_kerf::Traced)]
/// struct Batch {
///     images: Tensor<4>,
///     labels: Tensor<1, Int>,
/// }
/// ```
///
/// A tensor's values may differ from call to call. Each other value, and each shape, gets a trace of its own.
pub trait Traced: 'static {
    /// Calls this method on each of its fields in turn. A field that is left out would be stale in a replay.
    fn take_apart(self, parts: &mut Parts);

    /// Calls this function for each of its fields, in the same order.
    fn put_together(parts: &mut Parts) -> Self;
}

/// The tensors and the host values of something that is [`Traced`].
#[derive(Default)]
pub struct Parts {
    pub(super) leaves: VecDeque<Leaf>,
    pub(super) words: VecDeque<u64>,
    /// The id and the rank of each of the model's float parameters.
    pub(super) parameters: Arc<[(ParamId, usize)]>,
    /// Gradients of other parameters. Burn does not list those, so they stay together.
    pub(super) foreign: VecDeque<GradientsParams>,
}

/// A tensor of any rank and kind.
#[derive(Clone)]
pub(super) struct Leaf {
    pub tensor: DispatchTensor,
    /// If this is set and `tensor` has no autodiff, it is yet to get it.
    pub autodiff: Option<GradientCheckpointingStrategy>,
}

macro_rules! tensors {
    ($($kind:ty),*) => {$(
        impl<const D: usize> From<Tensor<D, $kind>> for Leaf {
            fn from(tensor: Tensor<D, $kind>) -> Self {
                Self { autodiff: tensor.gradient_checkpointing_strategy(), tensor: tensor.into_dispatch() }
            }
        }

        impl<const D: usize> From<Leaf> for Tensor<D, $kind> {
            fn from(leaf: Leaf) -> Self {
                let tensor = Self::from_dispatch(leaf.tensor);
                match leaf.autodiff.filter(|_| !tensor.is_autodiff()) {
                    Some(strategy) => tensor.autodiff().with_gradient_checkpointing_strategy(strategy),
                    None => tensor,
                }
            }
        }

        impl<const D: usize> Traced for Tensor<D, $kind> {
            fn take_apart(self, parts: &mut Parts) {
                parts.leaves.push_back(self.into());
            }

            fn put_together(parts: &mut Parts) -> Self {
                parts.leaves.pop_front().expect(MISMATCH).into()
            }
        }
    )*};
}
tensors!(Float, Int, Bool);

const MISMATCH: &str = "`put_together` must take the fields that `take_apart` gave, in their order";

macro_rules! numbers {
    ($($type:ty: $to_word:expr, $from_word:expr;)*) => {$(
        impl Traced for $type {
            fn take_apart(self, parts: &mut Parts) {
                parts.words.push_back($to_word(self));
            }

            fn put_together(parts: &mut Parts) -> Self {
                $from_word(parts.words.pop_front().expect(MISMATCH))
            }
        }
    )*};
    ($($type:ty),*) => { numbers!($($type: |number| number as u64, |word| word as $type;)*); };
}
numbers!(u8, u16, u32, usize, i8, i16, i32, i64, isize);
numbers! {
    u64: u64::from, u64::from;
    bool: u64::from, |word| word != 0;
    f32: |number: f32| number.to_bits().into(), |word| f32::from_bits(word as u32);
    f64: f64::to_bits, f64::from_bits;
}

macro_rules! tuples {
    ($($item:ident)*) => {
        #[allow(non_snake_case, unused_variables, clippy::unused_unit)]
        impl<$($item: Traced),*> Traced for ($($item,)*) {
            fn take_apart(self, parts: &mut Parts) {
                let ($($item,)*) = self;
                $($item.take_apart(parts);)*
            }

            fn put_together(parts: &mut Parts) -> Self {
                ($($item::put_together(parts),)*)
            }
        }
        tuples!(@shorter $($item)*);
    };
    (@shorter) => {};
    (@shorter $first:ident $($rest:ident)*) => { tuples!($($rest)*); };
}
tuples!(A B C D E F G H);

impl<T: Traced, const N: usize> Traced for [T; N] {
    fn take_apart(self, parts: &mut Parts) {
        self.into_iter().for_each(|item| item.take_apart(parts));
    }

    fn put_together(parts: &mut Parts) -> Self {
        std::array::from_fn(|_| T::put_together(parts))
    }
}

impl<T: Traced> Traced for Vec<T> {
    fn take_apart(self, parts: &mut Parts) {
        self.len().take_apart(parts);
        self.into_iter().for_each(|item| item.take_apart(parts));
    }

    fn put_together(parts: &mut Parts) -> Self {
        (0..usize::put_together(parts)).map(|_| T::put_together(parts)).collect()
    }
}

impl<T: Traced> Traced for Option<T> {
    fn take_apart(self, parts: &mut Parts) {
        self.is_some().take_apart(parts);
        self.into_iter().for_each(|item| item.take_apart(parts));
    }

    fn put_together(parts: &mut Parts) -> Self {
        bool::put_together(parts).then(|| T::put_together(parts))
    }
}

impl Traced for String {
    fn take_apart(self, parts: &mut Parts) {
        self.into_bytes().take_apart(parts);
    }

    fn put_together(parts: &mut Parts) -> Self {
        Self::from_utf8(Vec::put_together(parts)).expect(MISMATCH)
    }
}

/// Evaluates `$body` with the constant `$name` as `$rank`. A parameter of more axes counts as another model's.
macro_rules! with_rank {
    ($rank:expr, $name:ident => $body:expr) => { with_rank!($rank, $name => $body; 1 2 3 4 5 6 7 8) };
    ($rank:expr, $name:ident => $body:expr; $($each:literal)*) => {
        match $rank {
            $($each => { const $name: usize = $each; $body })*
            _ => Default::default(),
        }
    };
}

impl Traced for GradientsParams {
    fn take_apart(mut self, parts: &mut Parts) {
        for &(id, rank) in parts.parameters.clone().iter() {
            let gradient: Option<Leaf> = with_rank!(rank, D => self.remove::<D>(id).map(Leaf::from));
            gradient.is_some().take_apart(parts);
            parts.leaves.extend(gradient);
        }
        (!self.is_empty()).take_apart(parts);
        parts.foreign.extend((!self.is_empty()).then_some(self));
    }

    fn put_together(parts: &mut Parts) -> Self {
        let parameters = parts.parameters.clone();
        let next = |&(id, rank): &(ParamId, usize)| {
            bool::put_together(parts).then(|| (id, rank, parts.leaves.pop_front().expect(MISMATCH)))
        };
        let known = Vec::from_iter(parameters.iter().filter_map(next));
        let foreign = bool::put_together(parts).then(|| parts.foreign.pop_front().expect(MISMATCH));
        let mut gradients = foreign.unwrap_or_default();
        for (id, rank, gradient) in known {
            with_rank!(rank, D => gradients.register::<D>(id, gradient.into()));
        }
        gradients
    }
}
