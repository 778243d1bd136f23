//! A problem on the host, in f64, to check the kernel against.

use crate::{
    problem::{Leaf, Problem, Reduction, Target},
    random,
};
use kerf_core::{
    DType,
    expr::Graph,
    host::{decode, encode, position, round, samples},
};
use std::collections::HashMap;

/// A value, and how far from it a correct kernel's may be.
type Bounded = (f64, f64);

/// The elements of each output that are samples, and the most terms that are added up for one of them.
const SAMPLES: usize = 8;
const MAX_TERMS: usize = 1 << 20;

/// A problem with its data on the host.
pub struct Reference<'a> {
    problem: &'a Problem,
    inputs: &'a [&'a [u8]],
    scalars: &'a [f32],
    /// The results of the reductions along each row that has been asked for.
    reduced: HashMap<usize, Vec<Bounded>>,
}

impl<'a> Reference<'a> {
    /// `inputs` are the bytes of the buffers.
    pub fn new(problem: &'a Problem, inputs: &'a [&'a [u8]], scalars: &'a [f32]) -> Self {
        Self { problem, inputs, scalars, reduced: HashMap::new() }
    }

    /// The rows and the columns that output number `output` has.
    pub fn extent(&self, output: usize) -> [usize; 2] {
        let [rows, columns] = self.whole();
        match self.problem.outputs[output].0 {
            Target::Elements => [rows, columns],
            Target::Rows => [rows, 1],
            Target::Columns(_) => [1, columns],
        }
    }

    /// Where an element of an output lies in its buffer.
    pub fn index(&self, output: usize, at: [usize; 2]) -> usize {
        self.problem.outputs[output].1.index(&self.position(at))
    }

    /// An element of an output, not yet rounded.
    pub fn element(&mut self, output: usize, [row, column]: [usize; 2]) -> Bounded {
        let problem = self.problem;
        let (graph, [rows, _]) =
            (problem.graph.computing(&problem.graph.outputs[output..=output]), self.whole());
        let mut value = |row| {
            let reduced = self.reductions(row);
            self.evaluate(&graph, &reduced, [row, column])
        };
        match problem.outputs[output].0 {
            Target::Columns(reduction) => reduce(reduction, (0..rows).map(value)),
            _ => value(row),
        }
    }

    /// Whether `found`, the buffer of output number `output`, is right at `at`, given the rounding that is allowed.
    ///
    /// # Errors
    ///
    /// It is not, with both values.
    pub fn check(&mut self, output: usize, at: [usize; 2], found: &[u8]) -> Result<(), String> {
        let dtype = self.problem.outputs[output].1.dtype;
        let (expected, error) = self.element(output, at);
        let found = decode(dtype, found, self.index(output, at));
        let end = |value: f64| if dtype.is_float() { round(dtype, value) } else { value.trunc() };
        let is_near = (end(expected - error)..=end(expected + error)).contains(&found);
        if is_near || !error.is_finite() || (expected.is_nan() && found.is_nan()) {
            return Ok(());
        }
        Err(format!("output {output} at {at:?} is {found}, but should be {expected} within {error:.1e}"))
    }

    /// The buffer of each output.
    pub fn outputs(&mut self) -> Vec<Vec<u8>> {
        let problem = self.problem;
        let buffer = |(output, (_, tensor)): (usize, &(Target, crate::Tensor))| {
            let (mut bytes, [rows, columns]) = (vec![0xff; tensor.bytes], self.extent(output));
            for at in (0..rows).flat_map(|row| (0..columns).map(move |column| [row, column])) {
                encode(tensor.dtype, &mut bytes, self.index(output, at), self.element(output, at).0);
            }
            bytes
        };
        problem.outputs.iter().enumerate().map(buffer).collect()
    }

    /// Checks samples of the outputs' buffers. One whose elements each hang on more than a million terms is left out.
    ///
    /// # Errors
    ///
    /// A sample is wrong.
    pub fn check_samples(&mut self, outputs: &[&[u8]]) -> Result<(), String> {
        for (output, found) in outputs.iter().enumerate() {
            let (extent, terms) = (self.extent(output), self.terms(output));
            for at in samples(&extent, SAMPLES).filter(|_| terms <= MAX_TERMS) {
                let outcome = self.check(output, [at[0], at[1]], found);
                outcome.map_err(|error| format!("in a kernel over {:?}, {error}", self.problem.shape))?;
            }
        }
        Ok(())
    }

    fn whole(&self) -> [usize; 2] {
        [self.problem.row_shape(), self.problem.column_shape()].map(|shape| shape.iter().product())
    }

    fn position(&self, [row, column]: [usize; 2]) -> Vec<usize> {
        position(&self.problem.shape, row * self.whole()[1] + column)
    }

    fn reductions(&mut self, row: usize) -> Vec<Bounded> {
        if let Some(known) = self.reduced.get(&row) {
            return known.clone();
        }
        let mut results = Vec::new();
        for &(reduction, node) in &self.problem.reductions {
            let graph = self.problem.graph.computing(&[node]);
            let terms = (0..self.whole()[1]).map(|column| self.evaluate(&graph, &results, [row, column]));
            results.push(reduce(reduction, terms));
        }
        self.reduced.insert(row, results.clone());
        results
    }

    /// The one output of `graph`. It needs no reduction but those in `reduced`.
    fn evaluate(&self, graph: &Graph, reduced: &[Bounded], at: [usize; 2]) -> Bounded {
        let position = self.position(at);
        let leaf = |leaf: &Leaf| match *leaf {
            Leaf::Tensor(input) => {
                let tensor = &self.problem.inputs[input];
                (decode(tensor.dtype, self.inputs[input], tensor.index(&position)), 0.0)
            }
            Leaf::Position(counter) => (self.problem.counters[counter].index(&position) as f64, 0.0),
            Leaf::Random { counter, key } => {
                let word = |word| (decode(DType::F32, self.inputs[key], word) as f32).to_bits();
                let index = self.problem.counters[counter].index(&position);
                (random::on_host(std::array::from_fn(word), index as u64).into(), 0.0)
            }
            Leaf::Reduced(reduction) => reduced.get(reduction).copied().unwrap_or_default(),
        };
        graph.interpret(&self.problem.leaves.iter().map(leaf).collect::<Vec<_>>(), self.scalars, false)[0]
    }

    /// How many terms lie behind one element of an output.
    fn terms(&self, output: usize) -> usize {
        let [rows, columns] = self.whole();
        let along = if self.problem.reductions.is_empty() { 1 } else { columns };
        if matches!(self.problem.outputs[output].0, Target::Columns(_)) { along * rows } else { along }
    }
}

fn reduce(reduction: Reduction, terms: impl Iterator<Item = Bounded>) -> Bounded {
    let terms: Vec<_> = terms.collect();
    let (values, errors) = (terms.iter().map(|term| term.0), terms.iter().map(|term| term.1));
    if reduction == Reduction::Sum {
        let magnitude: f64 = values.clone().filter(|value| value.is_finite()).map(f64::abs).sum();
        let count = terms.len() as f64;
        let rounding = (8.0 + count.sqrt()) * f64::from(f32::EPSILON) * magnitude;
        // A device may flush subnormal terms, and a partial sum may overflow.
        let flushed = count * f64::from(f32::MIN_POSITIVE);
        let overflow = if magnitude > f64::from(f32::MAX) { f64::INFINITY } else { 0.0 };
        return (values.sum(), errors.sum::<f64>() + rounding + flushed + overflow);
    }
    if reduction == Reduction::Product {
        // In some order, a partial product of terms on one side of 1 may leave the range of f32.
        let side = |pick: fn(f64, f64) -> f64| -> f64 {
            values.clone().filter(|&value| value != 0.0).map(|value| pick(value.abs(), 1.0)).product()
        };
        let stays = side(f64::max) < f64::from(f32::MAX) && side(f64::min) > f64::from(f32::MIN_POSITIVE);
        let widest: f64 = terms.iter().map(|(value, error)| value.abs() + error).product();
        let product: f64 = values.clone().product();
        let rounding = terms.len() as f64 * f64::from(f32::EPSILON) * widest;
        return (product, if stays { widest - product.abs() + rounding } else { f64::INFINITY });
    }
    let extreme = if reduction == Reduction::Max { f64::max } else { f64::min };
    let value = values.reduce(|x, y| if x.is_nan() || y.is_nan() { f64::NAN } else { extreme(x, y) });
    (value.unwrap_or_default(), errors.fold(0.0, f64::max))
}
