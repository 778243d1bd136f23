//! The rows kernel: any element-wise expression, around reductions along rows and down columns.

use super::{
    expression::{Expression, Line},
    refusal::Refusal,
};
use crate::{
    ir::{Op, View, strides::elements},
    precision,
    region::{Role, Term},
    target::Target,
};
use kerf_core::{DType, Device, Dims};
use kerf_nn::{Error, Problem, Reduction, Tensor, holds_rows, suits_whole_rows};

pub fn accepts(expression: &Expression, target: &Target) -> Result<(), Refusal> {
    suits_reductions(expression, &target.device)?;
    Ok(lower(expression).check(&target.device)?)
}

fn suits_reductions(Expression { graph, region, .. }: &Expression, device: &Device) -> Result<(), Refusal> {
    let [rows, columns] = [false, true].map(|of_columns| region.extents(of_columns));
    let holds = holds_rows(device, &columns);
    let mut has_direction = [false; 2];
    for (place, term) in region.terms.iter().enumerate() {
        let Role::Reduce(operand) = term.role else { continue };
        let is_along_rows = region.is_row_shaped(&term.map);
        has_direction[usize::from(is_along_rows)] = true;
        // The next term is the reduction's result.
        if !region.terms[place + 2..].iter().any(|reader| reader.reads(place + 1)) {
            continue;
        }
        if !is_along_rows {
            return Err(Refusal::Unsuited("a total down the columns is known only when the launch ends"));
        }
        if !suits_whole_rows(device, elements(&rows), elements(&columns)) {
            return Err(Refusal::Unsuited("a few long rows are reduced faster in parts"));
        }
        let is_sum = matches!(graph[term.value].op, Op::Reduce(Reduction::Sum));
        if !is_sum && !holds && matches!(region.terms[operand].role, Role::Materialized(_)) {
            return Err(Refusal::Unsuited(
                "a long row is computed twice, perhaps to other bits than its maximum has",
            ));
        }
    }
    if has_direction == [true; 2] && !holds {
        return Err(Error::LongRows.into());
    }
    Ok(())
}

pub fn lower(expression: &Expression) -> Problem {
    let Expression { graph, region, lines, stores, .. } = expression;
    let axes: Dims = region.axes(false).chain(region.axes(true)).collect();
    let layout = |term: &Term, dtype| {
        let view =
            View { value: term.value, shape: region.domain.clone(), map: term.map.clone() }.permute(&axes);
        view.map.layout(dtype, &view.shape)
    };
    let tensor = |term: &Term, dtype| Tensor::new(&layout(term, dtype), graph[term.value].bytes(dtype));
    let reads = lines
        .iter()
        .filter_map(|line| if let &Line::Read(term, dtype) = line { Some((term, dtype)) } else { None });
    let also_approximates =
        precision::also_approximates(region, reads, stores.iter().map(|store| store.dtype));

    let shape = [region.extents(false), region.extents(true)].concat();
    let mut problem = Problem::new(&shape, region.axes(false).count());
    for line in lines {
        match *line {
            Line::Read(term, dtype) => problem.read(tensor(term, dtype)),
            Line::Position(term) => problem.position(&layout(term, DType::F32)),
            Line::Random(term) => problem.random(&layout(term, DType::F32)),
            Line::Scalar(_) => problem.scalar(),
            Line::Node { node, is_approximate } if is_approximate || also_approximates(node) => {
                problem.push_approximate(node)
            }
            Line::Node { node, .. } => problem.push(node),
            Line::Reduce(reduction, operand) => problem.reduce(reduction, operand),
            Line::Accumulator => unreachable!("only a product has an accumulator"),
        };
    }
    for store in stores {
        let extent = match store.total {
            Some(reduction) => kerf_nn::Target::Columns(reduction),
            None if region.is_row_shaped(&store.term.map) => kerf_nn::Target::Rows,
            None => kerf_nn::Target::Elements,
        };
        problem.store(store.line, extent, tensor(store.term, store.dtype));
    }
    problem
}
