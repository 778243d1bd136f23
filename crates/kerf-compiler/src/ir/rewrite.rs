//! Making a new graph from an old one, a value at a time. This is the frame of a pass.

use super::{
    builder::Builder,
    graph::{Graph, Operands, Value},
    op::Op,
    strides::{Map, Obstacle},
    view::{ValueId, View},
};
use index_vec::IndexVec;
use std::collections::HashMap;

pub struct Rewriter<'a> {
    pub old: &'a Graph,
    pub new: Builder,
    /// For each old value that is needed, a view of the new graph with the same elements in row-major order.
    pub replacements: IndexVec<ValueId, Option<View>>,
    /// Row-major copies of the replacements that strides could not read.
    copies: HashMap<ValueId, ValueId>,
}

/// `rule` gives the replacement of each value that is needed. The old graph's layouts must be row-major.
pub fn rewrite(old: &Graph, mut rule: impl FnMut(&mut Rewriter, &Value) -> View) -> Graph {
    let new = Builder::new(Graph {
        values: IndexVec::with_capacity(old.values.len()),
        names: old.names.clone(),
        repeated: old.repeated,
        scalars: old.scalars.clone(),
        guards: old.guards.clone(),
        outputs_share_allocations: old.outputs_share_allocations,
        remembered: old.remembered.clone(),
        stored_attention: old.stored_attention.clone(),
    });
    let mut rewriter = Rewriter { old, new, replacements: IndexVec::new(), copies: HashMap::new() };
    for (value, is_needed) in old.values.iter().zip(old.needed()) {
        let replacement = is_needed.then(|| {
            (rewriter.new.origin, rewriter.new.dtype) = (value.origin, value.dtype);
            let mut view = rule(&mut rewriter, value);
            if value.is_kept {
                view = rewriter.new.keep(&view);
            }
            if value.is_pinned {
                if rewriter.new.graph[&view].dtype != value.dtype {
                    view = rewriter.new.round(&view, value.dtype);
                }
                rewriter.new.pin(&view);
            }
            view
        });
        rewriter.replacements.push(replacement);
    }
    rewriter.new.graph
}

impl Rewriter<'_> {
    pub fn replacement(&self, old: ValueId) -> &View {
        self.replacements[old].as_ref().expect("an operand of a needed value is needed")
    }

    /// An old view as a new one, if strides can express that.
    pub fn try_follow(&self, old: &View) -> Result<View, Obstacle> {
        let new = self.replacement(old.value);
        let dense = Map::dense(&new.shape);
        let map = if new.map == dense {
            old.map.clone()
        } else if (&old.shape, &old.map) == (&new.shape, &dense) {
            new.map.clone()
        } else {
            old.map.compose(&old.shape, &new.shape, &dense, &new.map)?
        };
        Ok(View { value: new.value, shape: old.shape.clone(), map })
    }

    /// An old view as a new one, which reads a copy if it must.
    pub fn follow(&mut self, old: &View) -> View {
        self.try_follow(old).unwrap_or_else(|_| {
            let replacement = self.replacement(old.value).clone();
            let copy = self.copies.entry(old.value).or_insert_with(|| self.new.copy(&replacement).value);
            View { value: *copy, ..old.clone() }
        })
    }

    /// The operands of an old value. Those that must lie in memory keep their types.
    pub fn operands(&mut self, value: &Value) -> Operands {
        let follow = |(place, old)| {
            let new = self.follow(old);
            if place < value.stored_operands().len() {
                self.new.storable(&new, self.old[old].dtype)
            } else {
                new
            }
        };
        value.operands.iter().enumerate().map(follow).collect()
    }

    /// The operation of an old value, on new operands.
    pub fn rebuild(&mut self, value: &Value, operands: Operands) -> View {
        let view = match &value.op {
            &Op::Apply(node) => self.new.apply(node, &operands),
            op => self.new.add(op.clone(), operands, &value.shape),
        };
        let new = &mut self.new.graph.values[view.value];
        (new.accuracy, new.arithmetic) = (value.accuracy, value.arithmetic);
        view
    }
}
