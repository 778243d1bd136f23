//! A model's tensors, in the order in which it visits them.

use super::traced::Leaf;
use burn::{
    module::{Flag, Module, ModuleMapper, ModuleVisitor, Param, ParamId},
    tensor::{Bool, Int, Tensor},
};
use burn_fusion::custom::TensorId;
use std::collections::HashMap;

#[derive(Default)]
pub struct Weights {
    /// Running statistics are among them.
    pub tensors: Vec<(ParamId, Leaf)>,
    /// The id and the rank of each float one.
    pub floats: Vec<(ParamId, usize)>,
    pub flags: Vec<bool>,
    /// Whether a gradient would go where a trace does not follow it.
    pub has_outside_gradients: bool,
}

impl Weights {
    pub fn of(model: &impl Module) -> Self {
        let mut weights = Self::default();
        model.visit(&mut weights);
        weights
    }

    pub fn ids(&self) -> Vec<Option<TensorId>> {
        self.tensors.iter().map(|(_, leaf)| Some(leaf.primitive()?.0.id)).collect()
    }
}

impl ModuleVisitor for Weights {
    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
        let tensor = parameter.val();
        self.has_outside_gradients |=
            tensor.is_autodiff() && (tensor.is_distributed() || tensor.is_tracked() != tensor.is_require_grad());
        self.floats.push((parameter.id, D));
        self.tensors.push((parameter.id, tensor.into()));
    }

    fn visit_int<const D: usize>(&mut self, parameter: &Param<Tensor<D, Int>>) {
        self.tensors.push((parameter.id, parameter.val().into()));
    }

    fn visit_bool<const D: usize>(&mut self, parameter: &Param<Tensor<D, Bool>>) {
        self.tensors.push((parameter.id, parameter.val().into()));
    }

    fn visit_flag(&mut self, flag: &Param<Flag>) {
        self.flags.push(flag.is_enabled());
    }
}

/// Whether Burn is yet to make one of its float parameters.
pub fn is_lazy(model: &impl Module) -> bool {
    struct Finder(bool);
    impl ModuleVisitor for Finder {
        fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
            self.0 |= !parameter.is_initialized();
        }
    }
    let mut finder = Finder(false);
    model.visit(&mut finder);
    finder.0
}

/// `model` with other tensors at some places. Clones share running statistics, so those change in every clone.
pub fn replace<M: Module>(model: M, leaves: impl IntoIterator<Item = Option<Leaf>>) -> M {
    model.map(&mut Replacer { leaves: leaves.into_iter(), tracked: HashMap::new() })
}

struct Replacer<I> {
    leaves: I,
    /// By the node of the tensor that each replaces, so that tied weights stay tied.
    tracked: HashMap<u64, Leaf>,
}

impl<I: Iterator<Item = Option<Leaf>>> ModuleMapper for Replacer<I> {
    fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let Some(leaf) = self.leaves.next().flatten() else { return parameter };
        parameter.map(|old| match Leaf::from(old).primitive().and_then(|(_, node)| node) {
            Some(node) => {
                let track = || Tensor::<D>::from(leaf).require_grad().into();
                self.tracked.entry(node).or_insert_with(track).clone().into()
            }
            None => leaf.into(),
        })
    }

    fn map_int<const D: usize>(&mut self, parameter: Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>> {
        self.leaves.next().flatten().into_iter().fold(parameter, |old, leaf| old.map(|_| leaf.into()))
    }

    fn map_bool<const D: usize>(&mut self, parameter: Param<Tensor<D, Bool>>) -> Param<Tensor<D, Bool>> {
        self.leaves.next().flatten().into_iter().fold(parameter, |old, leaf| old.map(|_| leaf.into()))
    }
}
