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
    // Whether a term is a function of one that this kernel has pinned, for each element of a row.
    let mut is_of_pinned: Vec<bool> = Vec::new();
    for term in &region.terms {
        is_of_pinned.push(match term.role {
            _ if region.is_row_shaped(&term.map) => false,
            Role::Materialized(_) if graph[term.value].is_pinned => true,
            Role::Materialized(operand) => is_of_pinned[operand],
            Role::Apply(node) => node.operands().any(|operand| is_of_pinned[operand]),
            _ => false,
        });
    }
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
        if !is_sum && !holds && is_of_pinned[operand] {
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
    // The problem's number for each line: that of an input for a source, and otherwise that of a node.
    let mut numbers: Vec<usize> = Vec::with_capacity(lines.len());
    for line in lines {
        numbers.push(match *line {
            Line::Read(term, dtype) => problem.read_as(tensor(term, dtype), graph[term.value].arithmetic),
            Line::Source(term, dtype, ref axes) => {
                problem.source(tensor(term, dtype).with_indexed(axes.clone()))
            }
            Line::Load(fill, ref operands) => {
                let Line::Source(source, ..) = lines[operands[0]] else {
                    unreachable!("a load starts with its source")
                };
                let indices = Vec::from_iter(operands[1..].iter().map(|&index| numbers[index]));
                problem.load(
                    numbers[operands[0]],
                    &indices,
                    f32::from_bits(fill),
                    graph[source.value].arithmetic,
                )
            }
            Line::Position(term) => problem.position(&layout(term, graph[term.value].arithmetic)),
            Line::Random(term) => problem.random(&layout(term, DType::F32)),
            Line::Scalar(_, DType::F32) => problem.scalar(),
            Line::Scalar(_, arithmetic) => problem.integer_scalar(arithmetic),
            Line::Node { node, is_approximate } if is_approximate || also_approximates(node) => {
                problem.push_approximate(node.map(|operand| numbers[operand]))
            }
            Line::Node { node, .. } => problem.push(node.map(|operand| numbers[operand])),
            Line::Reduce(reduction, operand) => problem.reduce(reduction, numbers[operand]),
            Line::Accumulator => unreachable!("only a product has an accumulator"),
        });
    }
    for store in stores {
        let extent = match store.total {
            Some(reduction) => kerf_nn::Target::Columns(reduction),
            None if region.is_row_shaped(&store.term.map) => kerf_nn::Target::Rows,
            None => kerf_nn::Target::Elements,
        };
        let (output, is_part) =
            (tensor(store.term, store.dtype), matches!(graph[store.term.value].op, Op::Part { .. }));
        problem.store(numbers[store.line], extent, if is_part { output.without_padding() } else { output });
    }
    problem
}
