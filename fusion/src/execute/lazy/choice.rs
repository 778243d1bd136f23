//! Which of a window's results are lazy, and their recipes.
//!
//! A result is lazy if the window has read it, no kernel needs it in memory, and the anchors that it adds are smaller
//! than it is.
//!
//! In mixed precision a product needs only the rounding of an f32 operand, so that operand can be lazy too. So can the
//! window's last result, which is such an operand when a weight's first use has ended the window.

use super::scores::scores;
use crate::{
    operation::{Function, Indexing, Meaning, Note, ViewKind, is_computed, is_integer, meaning},
    trace::Trace,
    window::Window,
};
use burn_ir::{OperationIr, TensorId, TensorIr};
use burn_std::{DType, Distribution};
use kerf_compiler::ops::Fold;
use kerf_nn::attention::MAX_HEAD_SIZE;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

/// The most operations of a recipe, unless it has attention's, and the most anchors as large as its result.
const MAX_OPERATIONS: usize = 24;
const MAX_ATTENTION_OPERATIONS: usize = 96;
const MAX_LARGE_ANCHORS: usize = 2;

pub struct Choice {
    pub trace: Arc<Trace>,
    pub lazies: Vec<(TensorIr, Recipe)>,
    /// The lazy tensors that are read as they would be stored. Attention keeps more bits than its weights have.
    pub rounded: HashSet<TensorId>,
}

#[derive(Clone, Default)]
pub struct Recipe {
    pub positions: BTreeSet<usize>,
    pub anchors: BTreeMap<TensorId, TensorIr>,
    /// The position of attention's second matmul, whose operands it makes or has.
    pub attention: Option<usize>,
    /// Whether no operation has read its result, so that the host may be about to.
    pub is_unread: bool,
}

/// What a choice knows of a call.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub extents: &'a [usize],
    pub is_mixed: bool,
}

struct Chooser<'a> {
    trace: &'a Trace,
    extents: &'a [usize],
    makers: HashMap<TensorId, usize>,
    scores: HashMap<TensorId, usize>,
    /// The inputs that are lazy themselves. A recipe that held one could start a chain with no end.
    lazy_inputs: &'a HashSet<TensorId>,
    /// These three have the tensors that are no views: those that an operation has read, those that it needs in memory, and
    /// those whose maximum or minimum it takes.
    read: HashSet<TensorId>,
    required: HashSet<TensorId>,
    pinned: HashSet<TensorId>,
    /// The last result, if a product may be about to round it.
    next_operand: Option<TensorId>,
    /// The tensors that stay in memory so far.
    stored: HashSet<TensorId>,
    recipes: HashMap<TensorId, Recipe>,
}

/// One search for a recipe.
struct Search {
    /// The operations that it may yet visit.
    budget: usize,
    found: HashMap<TensorId, Option<Recipe>>,
}

impl Search {
    fn new(budget: usize) -> Self {
        Self { budget, found: HashMap::new() }
    }
}

impl Choice {
    /// `None` if nothing is lazy, as in a window that has a whole step.
    pub fn of(trace: &Arc<Trace>, conditions: Conditions, lazy_inputs: &HashSet<TensorId>) -> Option<Self> {
        let mut window = Window::new(true);
        trace.operations.iter().for_each(|operation| _ = window.push(operation, &meaning(operation)));
        let resumes_mixed = conditions.is_mixed && !lazy_inputs.is_empty();
        if !window.is_in_mid_step() && !resumes_mixed {
            return None;
        }
        let mut chooser = Chooser::new(trace, conditions, lazy_inputs);
        let results = trace
            .operations
            .iter()
            .flat_map(OperationIr::outputs)
            .filter(|result| !trace.consumed.contains(&result.id));
        let lazies =
            Vec::from_iter(results.filter_map(|result| Some((result.clone(), chooser.decide(result)?))));
        let rounded = lazies
            .iter()
            .map(|(tensor, _)| tensor.id)
            .filter(|&id| !chooser.scores.contains_key(&id) && !chooser.is_drawn(id))
            .collect();
        (!lazies.is_empty()).then(|| Self { trace: trace.clone(), lazies, rounded })
    }

    /// The positions of all recipes' operations.
    pub fn positions(&self) -> BTreeSet<usize> {
        self.lazies.iter().flat_map(|(_, recipe)| recipe.positions.iter().copied()).collect()
    }

    /// The results of the random operations among those.
    pub fn draws(&self) -> Vec<&TensorIr> {
        let draw = |position: usize| {
            if let Meaning::Random(out, _) = &self.trace.meanings[position] { Some(out) } else { None }
        };
        self.positions().into_iter().filter_map(draw).collect()
    }

    /// What follows the window's own operations.
    pub fn notes(&self) -> [OperationIr; 5] {
        let (lazies, recipes) = (
            || self.lazies.iter().map(|(tensor, _)| tensor),
            || self.lazies.iter().map(|(_, recipe)| recipe),
        );
        let inputs: HashSet<_> = self.trace.inputs.iter().map(|input| input.id).collect();
        let anchors = BTreeMap::from_iter(
            recipes().flat_map(|recipe| &recipe.anchors).filter(|(id, _)| !inputs.contains(id)),
        );
        let attentions = BTreeSet::from_iter(recipes().filter_map(|recipe| recipe.attention));
        [
            Note::Round.on(lazies().filter(|tensor| self.rounded.contains(&tensor.id))),
            Note::Omit.on(lazies()),
            Note::Keep.on(anchors.into_values()),
            Note::KeepKeys.on(self.draws()),
            Note::Remember
                .on(attentions.into_iter().flat_map(|position| self.trace.operations[position].outputs())),
        ]
    }
}

impl Recipe {
    fn merge(&mut self, other: Self) {
        self.positions.extend(other.positions);
        self.anchors.extend(other.anchors);
    }
}

impl<'a> Chooser<'a> {
    fn new(trace: &'a Trace, conditions: Conditions<'a>, lazy_inputs: &'a HashSet<TensorId>) -> Self {
        let Conditions { extents, is_mixed } = conditions;
        let made = trace.operations.iter().enumerate();
        let makers = made
            .flat_map(|(position, operation)| operation.outputs().map(move |out| (out.id, position)))
            .collect();
        let (scores, (read, required, pinned, next_operand, recipes)) =
            (scores(trace, extents), Default::default());
        let stored = trace
            .inputs
            .iter()
            .map(|input| input.id)
            .filter(|id| !trace.consumed.contains(id) && !lazy_inputs.contains(id))
            .collect();
        let mut chooser = Self {
            trace,
            extents,
            makers,
            scores,
            lazy_inputs,
            read,
            required,
            pinned,
            next_operand,
            stored,
            recipes,
        };
        for (position, (operation, meaning)) in trace.operations.iter().zip(&trace.meanings).enumerate() {
            let bases = Vec::from_iter(operation.inputs().map(|input| chooser.base(input.id)));
            let is_f32 = is_mixed && operation.outputs().all(|output| output.dtype == DType::F32);
            match meaning {
                Meaning::View(_) | Meaning::Drop => continue,
                Meaning::Matmul(_) | Meaning::Convolution(_) if is_f32 && !chooser.is_attention(position) => {
                }
                Meaning::Reduce(reduce) if matches!(reduce.fold, Fold::Max | Fold::Min) => {
                    chooser.pinned.extend(&bases)
                }
                Meaning::ElementWise(_) | Meaning::Reduce(_) => {}
                _ if counts(meaning) => {}
                _ => chooser.required.extend(&bases),
            }
            chooser.read.extend(bases);
            // Attention's recipes need its operands in memory, and those have narrow heads.
            let is_wide =
                |output: &&TensorIr| output.shape.last().is_some_and(|&last| extents[last] > MAX_HEAD_SIZE);
            chooser.next_operand =
                operation.outputs().find(is_wide).filter(|_| is_f32).map(|output| output.id);
        }
        chooser
    }

    /// Whether the operation at `position` is one of attention's two matmuls.
    fn is_attention(&self, position: usize) -> bool {
        self.trace.operations[position].nodes().iter().any(|tensor| self.scores.contains_key(&tensor.id))
    }

    /// The tensor that `id` is a view of, or itself.
    fn base(&self, mut id: TensorId) -> TensorId {
        while let Some(Meaning::View(view)) =
            self.makers.get(&id).map(|&position| &self.trace.meanings[position])
        {
            id = view.input.id;
        }
        id
    }

    /// Whether it is a dropout mask, whose 0 and 1 need no rounding.
    fn is_drawn(&self, id: TensorId) -> bool {
        matches!(self.trace.meanings[self.makers[&self.base(id)]], Meaning::Random(..))
    }

    fn bytes(&self, tensor: &TensorIr) -> usize {
        tensor
            .shape
            .iter()
            .fold(tensor.dtype.size(), |bytes, &relative| bytes.saturating_mul(self.extents[relative]))
    }

    /// The bytes that the anchors of `recipe` add to what is stored.
    fn cost(&self, recipe: &Recipe) -> usize {
        let new = recipe.anchors.values().filter(|anchor| !self.stored.contains(&self.base(anchor.id)));
        new.fold(0, |cost, anchor| cost.saturating_add(self.bytes(anchor)))
    }

    /// The recipe of `result`, if it is to be lazy. Results come in order.
    fn decide(&mut self, result: &TensorIr) -> Option<Recipe> {
        let base = self.base(result.id);
        let recipe = self.lazy_recipe(result, base).filter(|_| !self.stored.contains(&base));
        match &recipe {
            Some(recipe) => {
                let anchors = Vec::from_iter(recipe.anchors.keys().map(|&anchor| self.base(anchor)));
                self.stored.extend(anchors);
                self.recipes.insert(result.id, recipe.clone());
            }
            None => _ = self.stored.insert(base),
        }
        recipe
    }

    fn lazy_recipe(&self, result: &TensorIr, base: TensorId) -> Option<Recipe> {
        let maker = &self.trace.operations[*self.makers.get(&base)?];
        let is_read = maker.outputs().any(|output| self.read.contains(&output.id));
        let may_be_read = is_read || self.next_operand == Some(base);
        (may_be_read && is_computed(result.dtype) && self.bytes(result) > result.dtype.size())
            .then_some(())?;
        let Some(&second) = self.scores.get(&base) else {
            let recipe = self.computed(result, &mut Search::new(MAX_OPERATIONS))?;
            let large = recipe.anchors.values().filter(|anchor| 4 * self.bytes(anchor) > self.bytes(result));
            let is_cheap = recipe.positions.len() <= MAX_OPERATIONS && large.count() <= MAX_LARGE_ANCHORS;
            let most = if is_read { self.bytes(result) } else { 1 };
            return (is_cheap && self.cost(&recipe) < most)
                .then_some(Recipe { is_unread: !is_read, ..recipe });
        };
        let (mut recipe, mut search) =
            (Recipe { attention: Some(second), ..Recipe::default() }, Search::new(MAX_ATTENTION_OPERATIONS));
        for tensor in self.trace.operations[second].inputs().chain([result]) {
            recipe.merge(self.cheapest(tensor, &mut search)?);
        }
        Some(recipe)
    }

    /// The recipe that adds the least memory, which may be to keep `tensor`.
    fn cheapest(&self, tensor: &TensorIr, search: &mut Search) -> Option<Recipe> {
        let base = self.base(tensor.id);
        if let Some(recipe) = self.recipes.get(&tensor.id) {
            return Some(Recipe { attention: None, ..recipe.clone() });
        }
        if self.scores.contains_key(&base) {
            return self.computed(tensor, search);
        }
        if self.lazy_inputs.contains(&tensor.id) || !is_computed(tensor.dtype) {
            return None;
        }
        let kept = Recipe { anchors: [(tensor.id, tensor.clone())].into(), ..Recipe::default() };
        let is_alive = !self.trace.consumed.contains(&tensor.id);
        // A view that the program has dropped would be stored as a copy, and so would one of a lazy tensor.
        let is_view = base != tensor.id && !(is_alive && self.stored.contains(&base));
        if is_view && let Some(recipe) = self.computed(tensor, search) {
            return Some(recipe);
        }
        let other = (self.cost(&kept) > 0).then(|| self.computed(tensor, search)).flatten();
        Some(other.filter(|other| self.cost(other) < self.cost(&kept)).unwrap_or(kept))
    }

    /// The cheapest recipe that has the operation which makes `tensor`, if that can run again.
    fn computed(&self, tensor: &TensorIr, search: &mut Search) -> Option<Recipe> {
        let position = *self.makers.get(&tensor.id)?;
        let (meaning, is_of_scores) = (&self.trace.meanings[position], self.scores.contains_key(&tensor.id));
        let can_repeat = match meaning {
            _ if is_of_scores => true,
            Meaning::View(view) => !matches!(view.kind, ViewKind::Slice(_) | ViewKind::Unfold { .. }),
            _ if self.required.contains(&tensor.id) => false,
            // Its maximum must be one of the bits that are computed again.
            Meaning::ElementWise(step) => {
                step.function == Function::Cast || !self.pinned.contains(&tensor.id)
            }
            Meaning::Random(out, Distribution::Bernoulli(_)) => !is_integer(out.dtype),
            Meaning::Reduce(reduce) => reduce.input.dtype.is_bool(),
            _ => counts(meaning),
        };
        if let Some(known) = search.found.get(&tensor.id) {
            return known.clone();
        }
        search.budget = search.budget.checked_sub(1).filter(|_| can_repeat)?;
        search.found.insert(tensor.id, None);
        let mut recipe = Recipe { positions: [position].into(), ..Recipe::default() };
        for input in self.trace.operations[position].inputs() {
            let part = self.cheapest(input, search)?;
            // Another kernel may give a float other last bits, which a jump would magnify.
            let is_exact = || {
                part.positions.iter().all(|&earlier| matches!(self.trace.meanings[earlier], Meaning::View(_)))
            };
            (is_of_scores || !input.dtype.is_float() || !jumps(meaning) || is_exact()).then_some(())?;
            recipe.merge(part);
        }
        search.found.insert(tensor.id, Some(recipe.clone()));
        Some(recipe)
    }
}

/// Whether it is a running total of integers, as `arange` has.
fn counts(meaning: &Meaning) -> bool {
    matches!(meaning, Meaning::Indexing(indexing) if matches!(&**indexing, Indexing::Scan(_, scan) if is_integer(scan.out.dtype)))
}

fn jumps(meaning: &Meaning) -> bool {
    matches!(meaning, Meaning::ElementWise(step) if !step.out.dtype.is_float() || matches!(step.function, Function::Rounding(_)))
}
