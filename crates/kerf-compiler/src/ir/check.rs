//! The rules that every graph keeps.

use super::{
    graph::{Graph, Value},
    op::{Op, Product, Scalar},
    strides::elements,
    view::{ValueId, View},
};
use kerf_core::expr::Node;
use kerf_size::{Size, Sizes};

impl Graph {
    /// Names the first value that breaks a rule in the recorded call, and the rule.
    pub fn check(&self) -> Result<(), String> {
        let graph = self.at(Sizes::HINTS);
        graph.values.iter_enumerated().try_for_each(|(id, value)| {
            graph.check_value(id, value).map_err(|rule| format!("{id} breaks the rule that {rule}"))
        })
    }

    fn check_value(&self, id: ValueId, value: &Value) -> Result<(), &'static str> {
        let rule = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
        let (operands, shape) = (&value.operands[..], &value.shape);
        rule(operands.iter().all(|operand| operand.value < id), "operands come first")?;
        rule(operands.iter().all(|operand| self.is_inside(operand)), "a view stays inside its value")?;
        let is_stored = |operand: &View| !self[operand].is_virtual();
        rule(value.stored_operands().iter().all(is_stored), "only an expression reads a virtual value")?;
        let has_places = value.layout.reach(shape) == value.elements() && value.layout.is_nested(shape);
        rule(
            has_places || value.is_foreign() || shape.contains(&Size::ZERO),
            "each element has a place of its own",
        )?;
        rule(
            !value.is_integer() || value.dtype.accumulator() == value.arithmetic,
            "an integer is stored as one",
        )?;
        rule(!value.is_kept || value.dtype.is_half(), "a kept value has 16 bits")?;

        let reduces = |from: &[Size], to: &[Size]| {
            from.len() == to.len() && from.iter().zip(to).all(|(from, to)| from == to || *to == 1)
        };
        let fits = match (&value.op, operands) {
            (Op::Input(_), []) => id == 0 || matches!(self[id - 1].op, Op::Input(_)),
            (Op::Scalar(Scalar::Given { place, .. }), []) => *place < self.scalars.len(),
            (Op::Scalar(_) | Op::Position, []) | (Op::Output { .. } | Op::Random | Op::Remember, [_]) => true,
            (Op::Recall, [_, _, _, _]) => true,
            (Op::External(external), _) => external.handovers.len() == operands.len(),
            (Op::Attention(_), [query, key, value, ..]) => {
                [query, key, value].iter().all(|x| x.shape.len() == 4)
            }
            (Op::Result { number, .. }, [of]) => self.results(of.value).nth(*number) == Some(id),
            (Op::Copy | Op::Conform | Op::Take { .. } | Op::Part { .. } | Op::Scan(_), [x]) => {
                x.shape == *shape
            }
            (Op::Apply(node), _) => {
                let types = Vec::from_iter(
                    node.operands().filter_map(|place| Some(self[operands.get(place)?].arithmetic)),
                );
                let agree = match (node, &types[..]) {
                    (Node::Select(..), [condition, x, y]) => condition.is_float() && x == y,
                    (Node::Binary(..), [x, y]) => x == y,
                    (Node::Integral(..), [x, y]) => x == y && !x.is_float(),
                    (Node::Round(..) | Node::Rank(_), [x]) => x.is_float(),
                    _ => true,
                };
                rule(agree, "the operands' arithmetic suits the function")?;
                node.operands().all(|place| place < operands.len())
                    && operands.iter().all(|x| x.shape == *shape)
            }
            (Op::Reduce(_), [x]) => reduces(&x.shape, shape) && elements(&x.shape) > value.elements(),
            (Op::Load { .. }, [source, indices @ ..]) => {
                (source.shape.len() == shape.len() + indices.len() && source.shape.starts_with(shape))
                    && indices.iter().all(|index| index.shape == *shape && self[index].is_integer())
            }
            (Op::Sort { .. }, [keys]) => {
                self[keys].is_integer() && shape[..] == [Size::new(2), elements(&keys.shape)]
            }
            (Op::Scatter(_), [sorted, terms, initial @ ..]) => {
                terms.shape[..] == [shape[0], sorted.shape[1], shape[2]]
                    && initial.iter().all(|x| x.shape == *shape)
            }
            (&Op::Cat { axis }, pieces) => {
                pieces.iter().map(|piece| piece.shape[axis]).sum::<Size>() == shape[axis]
            }
            (Op::Assign(spans), [base, _] | [base, _, _]) => {
                *base == self.whole(base.value) && spans.len() == shape.len()
            }
            (Op::Join { .. }, parts) => {
                parts.iter().all(|part| matches!(self[part].op, Op::Part { .. } | Op::Take { .. }))
            }
            (Op::Product { kind: Product::Matmul, .. }, [a, b]) => {
                matches!((&a.shape[..], &b.shape[..]), (&[.., m, k], &[.., depth, n]) if k == depth && shape.ends_with(&[m, n]))
            }
            (Op::Product { kind: Product::Convolution(_), .. }, [_, _])
            | (Op::Product { kind: Product::Quantized(_), .. }, [_, _, _]) => true,
            _ => false,
        };
        rule(fits, "the operands fit the operation")
    }

    fn is_inside(&self, view: &View) -> bool {
        let whole = self.whole(view.value);
        let last = |view: &View| {
            let steps =
                view.shape.iter().zip(&view.map.strides).map(|(&extent, &stride)| (extent - 1) * stride);
            view.map.offset + steps.sum::<Size>()
        };
        view.shape.len() == view.map.strides.len()
            && (view.shape.contains(&Size::ZERO) || last(view) <= last(&whole))
    }
}
