//! What a graph means, on the host.
//!
//! Each element is computed in f64, and rounded where a device must round it: at a `round`, in a kept or a pinned value,
//! and where it is read from memory. Its bound covers all else that a device may do, such as storing any value in its type.

use crate::{
    ir::{
        Graph, Op, Product, Scalar, Value, ValueId, View,
        strides::{Map, elements},
    },
    kernels,
};
use index_vec::IndexVec;
use kerf_core::{
    DType, TensorLayout,
    expr::{Binary, Bounded, Node},
    host::{decode, encode, epsilon, round},
    launch::{Buffers, Planned},
};
use kerf_gemm::{Gemm, reference::Reference};
use kerf_nn::{Reduction, random};

/// The elements of a tensor, in row-major order.
pub type Tensor = Vec<Bounded>;

/// The index that `map` gives each position of `shape`, in row-major order.
pub fn indices(shape: &[usize], map: &Map) -> Vec<usize> {
    shape.iter().zip(&map.strides).fold(vec![map.offset], |outer, (&extent, &stride)| {
        outer.into_iter().flat_map(|start| (0..extent).map(move |step| start + step * stride)).collect()
    })
}

struct Interpreter<'a> {
    graph: &'a Graph,
    /// The elements of each value, where its layout puts them.
    memory: IndexVec<ValueId, Vec<Bounded>>,
    /// The results of the last external work or attention.
    results: Vec<Tensor>,
}

/// The graph's outputs. External work negates its operand.
pub fn interpret(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    let (mut interpreter, mut outputs) =
        (Interpreter { graph, memory: IndexVec::new(), results: Vec::new() }, Vec::new());
    for ((id, value), is_needed) in graph.values.iter_enumerated().zip(graph.needed()) {
        let operands = || {
            Vec::from_iter(
                value.operands.iter().map(|operand| interpreter.read(operand, !value.is_fusible())),
            )
        };
        let tensor = match &value.op {
            _ if !is_needed => Vec::new(),
            Op::Input(_) => inputs[id.index()].clone(),
            Op::Output { .. } => {
                outputs.extend(operands());
                Vec::new()
            }
            Op::External(_) => {
                interpreter.results = vec![operands()[0].iter().map(|&(x, bound)| (-x, bound)).collect()];
                Vec::new()
            }
            Op::Attention(_) => {
                interpreter.results = interpreter.attention(id);
                Vec::new()
            }
            Op::Result { number, .. } => interpreter.results[*number].clone(),
            _ => interpreter
                .compute(value, &operands())
                .into_iter()
                .map(|element| as_computed(value, element))
                .collect(),
        };
        let mut buffer = vec![(f64::NAN, 0.0); value.layout.span(&value.shape)];
        indices(&value.shape, &value.layout)
            .into_iter()
            .zip(tensor)
            .for_each(|(index, element)| buffer[index] = element);
        interpreter.memory.push(buffer);
    }
    outputs
}

fn as_computed(value: &Value, (x, bound): Bounded) -> Bounded {
    if value.is_virtual() || !value.dtype.is_float() {
        return (x, bound);
    }
    let rounded = round(value.dtype, x);
    let bound = match value.dtype {
        _ if bound == 0.0 && rounded == x => 0.0,
        DType::F16 if x.abs() + bound > 65_000.0 => f64::INFINITY,
        // Another rounding of a number within the bound may go the other way. The last term is f16's smallest step.
        dtype => bound + epsilon(dtype) * (x.abs() + bound) + if dtype == DType::F16 { 6e-8 } else { 1e-37 },
    };
    (if value.is_kept || value.is_pinned { rounded } else { x }, bound)
}

fn combine(function: Binary, x: Bounded, y: Bounded) -> Bounded {
    Node::Binary(function, 0, 1).interpret(&[x, y], true)
}

/// A number that is not finite may come of an overflow that a device does not have.
fn size((x, bound): Bounded) -> f64 {
    if x.is_finite() { x.abs() + bound } else { f64::INFINITY }
}

fn reduce(reduction: Reduction, terms: &[Bounded]) -> Bounded {
    let (values, bounds) = (terms.iter().map(|term| term.0), terms.iter().map(|term| term.1));
    if terms.iter().any(|&term| size(term).is_infinite() && term.1 > 0.0) || values.clone().any(f64::is_nan) {
        return (values.sum(), f64::INFINITY);
    }
    match reduction {
        Reduction::Sum => {
            let rounding =
                terms.len() as f64 * epsilon(DType::F32) * terms.iter().copied().map(size).sum::<f64>();
            (values.sum(), bounds.sum::<f64>() + rounding)
        }
        Reduction::Product => {
            terms.iter().fold((1.0, 0.0), |product, &term| combine(Binary::Mul, product, term))
        }
        Reduction::Max => (values.fold(f64::NEG_INFINITY, f64::max), bounds.fold(0.0, f64::max)),
        Reduction::Min => (values.fold(f64::INFINITY, f64::min), bounds.fold(0.0, f64::max)),
    }
}

fn to_bytes(dtype: DType, numbers: impl ExactSizeIterator<Item = f64>) -> Vec<u8> {
    let mut bytes = vec![0; numbers.len() * dtype.size()];
    numbers.enumerate().for_each(|(index, number)| encode(dtype, &mut bytes, index, number));
    bytes
}

impl Interpreter<'_> {
    fn read(&self, view: &View, is_stored: bool) -> Tensor {
        let (dtype, buffer) = (self.graph[view].dtype, &self.memory[view.value]);
        let element = |index: usize| {
            (if is_stored { round(dtype, buffer[index].0) } else { buffer[index].0 }, buffer[index].1)
        };
        indices(&view.shape, &view.map).into_iter().map(element).collect()
    }

    fn compute(&self, value: &Value, operands: &[Tensor]) -> Tensor {
        let (all, exact) = (0..value.elements(), |number: f64| (number, 0.0));
        match &value.op {
            Op::Conform | Op::Copy => operands[0].clone(),
            &Op::Scalar(Scalar::Given { place, .. }) => vec![exact(self.graph.scalars[place].into())],
            &Op::Scalar(Scalar::Known(number)) => vec![exact(number.into())],
            Op::Position => all.map(|index| exact(index as f64)).collect(),
            Op::Random => {
                let key = std::array::from_fn(|word| (operands[0][word].0 as f32).to_bits());
                all.map(|index| exact(random::on_host(key, index as u64).into())).collect()
            }
            Op::Apply(node) => {
                let element = |index: usize| {
                    let arguments: [_; 3] =
                        std::array::from_fn(|place| operands.get(place).map_or(exact(0.0), |x| x[index]));
                    let (result, bound) = node.interpret(&arguments, true);
                    let is_open = arguments
                        .iter()
                        .any(|&(x, bound)| bound.is_infinite() || (x.is_nan() && bound > 0.0));
                    (result, if is_open { f64::INFINITY } else { bound })
                };
                all.map(element).collect()
            }
            &Op::Reduce(reduction) => {
                let mut terms = vec![Vec::new(); value.elements()];
                let results = indices(&value.operands[0].shape, &Map::dense(&value.shape));
                results.into_iter().zip(&operands[0]).for_each(|(result, &term)| terms[result].push(term));
                terms.iter().map(|terms| reduce(reduction, terms)).collect()
            }
            &Op::Load { axis } => {
                let mut lines = Map::dense(&value.operands[0].shape);
                let step = std::mem::take(&mut lines.strides[axis]);
                let starts = indices(&value.shape, &lines).into_iter();
                starts
                    .zip(&operands[1])
                    .map(|(start, index)| operands[0][start + index.0 as usize * step])
                    .collect()
            }
            Op::ScatterRows => {
                let columns = value.shape[1];
                let terms = |index: usize| {
                    let rows = operands[0].iter().zip(operands[1].chunks(columns));
                    Vec::from_iter(
                        rows.filter(|(row, _)| row.0 as usize == index / columns)
                            .map(|(_, terms)| terms[index % columns]),
                    )
                };
                all.map(|index| reduce(Reduction::Sum, &terms(index))).collect()
            }
            Op::Product { kind, .. } => product(kind, value, operands),
            op => unreachable!("{op:?} computes nothing"),
        }
    }

    /// Attention has no bounds. It appears only after a pass, whose results are compared with the first graph's.
    fn attention(&self, id: ValueId) -> Vec<Tensor> {
        let (graph, Value { op: Op::Attention(options), operands, .. }) = (self.graph, &self.graph[id])
        else {
            unreachable!()
        };
        let plan = kernels::attention::lower(graph, &super::h100(), options, id).unwrap();
        let buffer = |view: &View| {
            to_bytes(graph[view].dtype, self.memory[view.value].iter().map(|element| element.0))
        };
        let inputs: Vec<_> = operands.iter().map(buffer).collect();
        let outputs = plan.on_host(&Buffers {
            inputs: &Vec::from_iter(inputs.iter().map(Vec::as_slice)),
            outputs: &[],
            scalars: &[],
        });
        let tensor = |(result, bytes): (ValueId, Vec<u8>)| {
            let Value { shape, layout, dtype, .. } = &graph[result];
            indices(shape, layout).into_iter().map(|index| (decode(*dtype, &bytes, index), 0.0)).collect()
        };
        graph.results(id).zip(outputs).map(tensor).collect()
    }
}

/// The bound is what the products of the operands' sizes gain when each size grows by its own bound.
fn product(kind: &Product, value: &Value, operands: &[Tensor]) -> Tensor {
    let [a, b, output] = [&value.operands[0].shape, &value.operands[1].shape, &value.shape]
        .map(|shape| TensorLayout::new(DType::F64, shape));
    let [numbers, sizes] = [|(x, _)| x, size as fn(Bounded) -> f64]
        .map(|number| [0, 1].map(|side| to_bytes(DType::F64, operands[side].iter().copied().map(number))));
    let gemm = Gemm::new(a.clone(), b.clone(), [output.clone()]).summing_batches();
    let element = |[of_a, of_b]: &[Vec<u8>; 2], at: &[usize]| match kind {
        Product::Convolution(geometry) => {
            kerf_gemm::Convolution::of((**geometry).clone(), [a.clone(), b.clone()], vec![output.clone()])
                .product([of_a, of_b], at)
        }
        _ => Reference { gemm: &gemm, a: of_a, b: of_b, inputs: Vec::new(), scalars: &[] }.product(at),
    };
    let bounded = |index: usize| {
        let at = kerf_core::host::position(&value.shape, index);
        let (exact, widened) = (element(&numbers, &at), element(&sizes, &at).magnitude);
        let bound = widened - exact.magnitude + (8 + exact.terms) as f64 * epsilon(DType::F32) * widened;
        (exact.sum, if bound.is_nan() { f64::INFINITY } else { bound })
    };
    (0..elements(&value.shape)).map(bounded).collect()
}
