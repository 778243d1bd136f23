//! Finding a window's gradients, and the updates that an optimizer makes of them.
//!
//! Autodiff starts backward from a tensor of one element that is 1: the *seed*. Whatever is computed from that is a
//! gradient. Backward is linear in the seed, so it never adds a gradient to anything else. An optimizer does: it subtracts one
//! from a weight, and adds one to its state.

use crate::{
    operation::{ElementWise, Function, Meaning, ONE},
    trace::Trace,
};
use burn_ir::{OperationIr, TensorId, TensorIr, TensorStatus};
use kerf_core::expr::Binary;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

/// A window is analysed for this many situations before the oldest is forgotten.
const KEPT_ANALYSES: usize = 4;

/// What earlier windows have left, as far as it decides the analysis.
#[derive(Clone, Default, PartialEq)]
pub struct Situation {
    /// The window's inputs that are gradients.
    pub gradients: Vec<TensorId>,
    pub stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Stage {
    /// Whether there is a tensor of one element that backward could start from.
    pub has_loss: bool,
    /// Whether a seed has come, and no product since. A loss's own derivative may make ones too.
    pub is_near_seed: bool,
    /// Whether a weight has been updated since the last seed.
    pub has_updated: bool,
}

#[derive(Default)]
pub struct Analysis {
    /// Whether a backward pass starts in the window.
    pub has_seed: bool,
    /// Whether the gradients of earlier windows are finished with by then.
    pub ends_step: bool,
    /// What backward starts from. `None` stands for the last scalar of an earlier window.
    pub losses: Vec<Option<TensorId>>,
    /// The window's last tensor of one element, if backward could start from it.
    pub scalar: Option<TensorId>,
    pub stage: Stage,
    /// The results that are gradients, or an optimizer's state.
    pub gradients: Vec<TensorId>,
    /// The gradients that outlive their update. SGD's first velocity is one.
    pub survivors: Vec<TensorId>,
    pub replacements: Vec<Replacement>,
    /// Whether it only updates, so that all of its gradients are inputs.
    pub only_updates: bool,
}

/// A result that takes the place of an input.
#[derive(Clone, Copy)]
pub struct Replacement {
    pub new: TensorId,
    /// `None` for state that this step creates.
    pub old: Option<TensorId>,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Weight,
    State,
    /// A running average of a statistic, as a batch norm has.
    Average,
}

/// A window's analyses.
#[derive(Default)]
pub struct Updates(Vec<(Situation, Arc<Analysis>)>);

impl Updates {
    pub fn analysis(&mut self, trace: &Trace, situation: &Situation) -> Arc<Analysis> {
        if let Some((_, known)) = self.0.iter().find(|(known, _)| known == situation) {
            return known.clone();
        }
        if self.0.len() == KEPT_ANALYSES {
            self.0.remove(0);
        }
        let analysis = Arc::new(Reader::new(trace, situation).read());
        self.0.push((situation.clone(), analysis.clone()));
        analysis
    }
}

/// What a tensor is to training.
#[derive(Clone, Copy, Default)]
enum Role {
    #[default]
    Other,
    /// This input, or a function of it element by element.
    Of(TensorId),
    /// A reduction along some axes, or a function of one.
    Statistic,
    Gradient,
    /// What replaces this input.
    New(Kind, TensorId),
}

impl Role {
    fn is_gradient(self) -> bool {
        matches!(self, Self::Gradient | Self::New(Kind::State, _))
    }
}

struct Reader<'a> {
    trace: &'a Trace,
    roles: HashMap<TensorId, Role>,
    analysis: Analysis,
    /// The element-wise functions of gradients since the last update or product, and those of them that have been read.
    recent: Vec<&'a TensorIr>,
    read: HashSet<TensorId>,
    /// The first values of an optimizer's state.
    created: HashSet<TensorId>,
    has_products: bool,
}

impl<'a> Reader<'a> {
    fn new(trace: &'a Trace, situation: &Situation) -> Self {
        let mut roles: HashMap<_, _> =
            trace.inputs.iter().map(|input| (input.id, Role::Of(input.id))).collect();
        roles.extend(situation.gradients.iter().map(|&id| (id, Role::Gradient)));
        let analysis = Analysis { stage: situation.stage, ..Analysis::default() };
        let (recent, read, created) = Default::default();
        Self { trace, roles, analysis, recent, read, created, has_products: false }
    }

    fn role(&self, tensor: &TensorIr) -> Role {
        self.roles.get(&tensor.id).copied().unwrap_or_default()
    }

    fn read(mut self) -> Analysis {
        let trace = self.trace;
        for (position, (operation, meaning)) in trace.operations.iter().zip(&trace.meanings).enumerate() {
            self.read.extend(operation.inputs().map(|input| input.id));
            self.operation(position, operation, meaning);
        }
        let is_result = |id: &TensorId| !trace.consumed.contains(id);
        let [weights, averages]: [HashSet<_>; 2] = [Kind::Weight, Kind::Average].map(|wanted| {
            let replaced = |role: &Role| match *role {
                Role::New(kind, old) if kind == wanted => Some(old),
                _ => None,
            };
            self.roles.values().filter_map(replaced).collect()
        });
        let inputs: HashMap<_, _> = trace.inputs.iter().map(|input| (input.id, input)).collect();
        for result in
            trace.operations.iter().flat_map(OperationIr::outputs).filter(|result| is_result(&result.id))
        {
            let role = self.role(result);
            let replaced = match role {
                Role::New(Kind::State, _) if !self.analysis.stage.has_updated => None,
                // Weight decay adds the weight to a gradient.
                Role::New(Kind::State, old) if weights.contains(&old) => Some((Kind::State, None)),
                // Burn keeps a copy of the last average, which may come from the kernel that fails to make the next.
                Role::Of(old) if averages.contains(&old) => Some((Kind::Average, Some(old))),
                Role::New(kind, old) => (inputs[&old].dtype == result.dtype).then_some((kind, Some(old))),
                _ => self.created.contains(&result.id).then_some((Kind::State, None)),
            };
            self.analysis.replacements.extend(replaced.map(|(kind, old)| Replacement {
                new: result.id,
                old,
                kind,
            }));
            self.analysis.gradients.extend(role.is_gradient().then_some(result.id));
        }
        self.analysis.survivors.retain(|id| is_result(id) && !self.created.contains(id));
        self.analysis.only_updates = weights.len() > 1 && !self.analysis.has_seed && !self.has_products;
        self.analysis
    }

    fn operation(&mut self, position: usize, operation: &'a OperationIr, meaning: &'a Meaning) {
        let has_gradient = operation.inputs().any(|input| self.role(input).is_gradient());
        let role = match meaning {
            Meaning::Upload | Meaning::Drop => return,
            Meaning::ElementWise(step) if self.is_seed(step) => return self.start_backward(&step.out),
            Meaning::Update(update) if has_gradient => {
                let olds = update.inputs[..1].iter().chain(&update.inputs[2..]);
                for (place, (old, new)) in olds.zip(&update.outputs).enumerate() {
                    let kind = if place == 0 { Kind::Weight } else { Kind::State };
                    let role = match self.role(old) {
                        Role::Of(old) => Role::New(kind, old),
                        _ if kind == Kind::Weight => Role::Other,
                        _ => Role::Gradient,
                    };
                    self.created.extend(matches!(role, Role::Gradient).then_some(new.id));
                    self.roles.insert(new.id, role);
                }
                self.analysis.stage.has_updated = true;
                return;
            }
            Meaning::ElementWise(step) => self.element_wise(position, step, has_gradient),
            Meaning::Matmul(_) | Meaning::Convolution(_) | Meaning::Attention(_) => {
                (self.has_products, self.analysis.stage.is_near_seed) = (true, false);
                self.recent.clear();
                if has_gradient { Role::Gradient } else { Role::Other }
            }
            _ if has_gradient => Role::Gradient,
            Meaning::Reduce(reduce) if reduce.axes.is_some() => Role::Statistic,
            Meaning::View(view) if matches!(self.role(&view.input), Role::Statistic) => Role::Statistic,
            _ => Role::Other,
        };
        for output in operation.outputs() {
            self.roles.insert(output.id, role);
            if is_scalar(output) && !role.is_gradient() && operation.inputs().next().is_some() {
                (self.analysis.scalar, self.analysis.stage.has_loss) = (Some(output.id), true);
            }
        }
    }

    fn is_seed(&self, step: &ElementWise) -> bool {
        let Stage { has_loss, is_near_seed, .. } = self.analysis.stage;
        // A second loss's backward pass follows the first one's with no new scalar. Losses have one axis.
        let follows_loss = has_loss || (!is_near_seed && step.out.shape.len() == 1);
        step.function == Function::Constant(1.0) && is_scalar(&step.out) && follows_loss
    }

    fn start_backward(&mut self, seed: &TensorIr) {
        let analysis = &mut self.analysis;
        if analysis.stage.has_updated {
            analysis.ends_step = true;
            analysis.survivors.clear();
            self.created.clear();
            // The last step's state is now an input like any other.
            let inputs: HashSet<_> = self.trace.inputs.iter().map(|input| input.id).collect();
            for (id, role) in &mut self.roles {
                if role.is_gradient() || matches!(role, Role::New(Kind::Weight, _)) {
                    *role = if inputs.contains(id) { Role::Of(*id) } else { Role::Other };
                }
            }
        }
        let loss = analysis.scalar.take();
        analysis.losses.extend(analysis.stage.has_loss.then_some(loss));
        analysis.has_seed = true;
        analysis.stage = Stage { has_loss: false, is_near_seed: true, has_updated: false };
        self.recent.clear();
        self.roles.insert(seed.id, Role::Gradient);
    }

    fn element_wise(&mut self, position: usize, step: &'a ElementWise, has_gradient: bool) -> Role {
        let roles: Vec<_> = step.tensors.iter().map(|tensor| self.role(tensor)).collect();
        let input = |place: usize| match roles.get(place) {
            Some(&Role::Of(input)) if step.tensors[place].shape == step.out.shape => Some(input),
            _ => None,
        };
        let is_last_use = step.tensors.first().is_some_and(|tensor| tensor.status == TensorStatus::ReadWrite);
        let role = match (step.function, &roles[..], input(0), input(1)) {
            (Function::Cast | Function::Clamp, &[new @ Role::New(..)], ..) if is_last_use => new,
            (Function::Arithmetic(Binary::Sub), _, Some(old), _) if has_gradient => {
                self.end_update(position, step);
                return Role::New(Kind::Weight, old);
            }
            (Function::Arithmetic(Binary::Add) | Function::Replace, _, Some(old), _)
            | (Function::Arithmetic(Binary::Add), _, _, Some(old))
                if has_gradient =>
            {
                Role::New(Kind::State, old)
            }
            _ if has_gradient => Role::Gradient,
            (Function::Arithmetic(Binary::Add), [_, Role::Statistic], Some(old), _)
                if self.is_average(position, step) =>
            {
                Role::New(Kind::Average, old)
            }
            (.., Some(old), _) => Role::Of(old),
            _ if !roles.is_empty() && roles.iter().all(|role| matches!(role, Role::Statistic)) => {
                Role::Statistic
            }
            _ => Role::Other,
        };
        self.recent.extend(matches!(role, Role::Gradient).then_some(&step.out));
        role
    }

    /// The operation just before `position`, if that multiplies by a scalar.
    fn scaling(&self, position: usize) -> Option<&'a ElementWise> {
        match self.trace.meanings[..position].last() {
            Some(Meaning::ElementWise(step)) if step.name == "mul_scalar" => Some(step),
            _ => None,
        }
    }

    /// Whether `sum` adds two vectors that were both just scaled.
    fn is_average(&self, position: usize, sum: &ElementWise) -> bool {
        let is_scaled = |back: usize, term: &TensorIr| {
            position
                .checked_sub(back)
                .and_then(|at| self.scaling(at))
                .is_some_and(|step| step.out.id == term.id)
        };
        sum.out.shape.len() == 1
            && !is_scalar(&sum.out)
            && is_scaled(0, &sum.tensors[1])
            && is_scaled(1, &sum.tensors[0])
    }

    fn end_update(&mut self, position: usize, update: &ElementWise) {
        let direction = self.scaling(position).map(|step| step.tensors[0].id);
        let is_state = |tensor: &&TensorIr| {
            (tensor.shape == update.out.shape || self.read.contains(&tensor.id))
                && Some(tensor.id) != direction
        };
        self.created.extend(self.recent.drain(..).filter(is_state).map(|tensor| tensor.id));
        let is_gradient = |id: &TensorId| matches!(self.roles.get(id), Some(Role::Gradient));
        self.analysis.survivors.extend(direction.filter(is_gradient));
        self.analysis.stage.has_updated = true;
    }
}

fn is_scalar(tensor: &TensorIr) -> bool {
    tensor.dtype.is_float() && tensor.shape.iter().all(|&extent| extent == ONE)
}
