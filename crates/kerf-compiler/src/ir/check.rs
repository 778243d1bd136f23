//! The rules that every graph keeps.

use super::{
    graph::{Graph, Value},
    op::{Op, Product, Scalar},
    strides::elements,
    view::{ValueId, View},
};

impl Graph {
    /// Names the first value that breaks a rule, and the rule.
    pub fn check(&self) -> Result<(), String> {
        self.values.iter_enumerated().try_for_each(|(id, value)| {
            self.check_value(id, value).map_err(|rule| format!("{id} breaks the rule that {rule}"))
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
        rule(has_places || value.is_foreign() || shape.contains(&0), "each element has a place of its own")?;
        rule(!value.is_kept || value.dtype.is_half(), "a kept value has 16 bits")?;

        let reduces = |from: &[usize], to: &[usize]| {
            from.len() == to.len() && from.iter().zip(to).all(|(from, to)| from == to || *to == 1)
        };
        let fits = match (&value.op, operands) {
            (Op::Input(_), []) => id == 0 || matches!(self[id - 1].op, Op::Input(_)),
            (Op::Scalar(Scalar::Given { place, .. }), []) => *place < self.scalars.len(),
            (Op::Scalar(_) | Op::Position, []) | (Op::Output { .. } | Op::Random, [_]) => true,
            (Op::External(external), _) => external.handovers.len() == operands.len(),
            (Op::Attention(_), [query, key, value, ..]) => {
                [query, key, value].iter().all(|x| x.shape.len() == 4)
            }
            (Op::Result { number, .. }, [of]) => self.results(of.value).nth(*number) == Some(id),
            (Op::Copy | Op::Conform, [x]) => x.shape == *shape,
            (Op::Apply(node), _) => {
                node.operands().all(|place| place < operands.len())
                    && operands.iter().all(|x| x.shape == *shape)
            }
            (Op::Reduce(_), [x]) => reduces(&x.shape, shape) && elements(&x.shape) > value.elements(),
            (&Op::Load { axis }, [source, index]) => {
                let agrees = |other: usize| other == axis || source.shape[other] == shape[other];
                index.shape == *shape && !self[index].dtype.is_float() && (0..shape.len()).all(agrees)
            }
            (Op::ScatterRows, [indices, terms]) => terms.shape[..] == [indices.shape[0], shape[1]],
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
                view.shape.iter().zip(&view.map.strides).map(|(extent, stride)| (extent - 1) * stride);
            view.map.offset + steps.sum::<usize>()
        };
        view.shape.len() == view.map.strides.len() && (view.shape.contains(&0) || last(view) <= last(&whole))
    }
}
