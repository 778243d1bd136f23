//! What a program's steps compute, in words and in numbers.

use super::Work;
use crate::{
    claim::Claim,
    graph::{Conversion, Graph, Source},
    ledger::{Fallback, Kind, Tally},
    operation::{Meaning, describe},
    partition::{Kernel, Piece, Role},
    strides::Map,
};
use std::collections::BTreeSet;

/// The first name is taken whose operations a kernel all has. A `+` marks one that no earlier kernel had.
const EPILOGUES: [(&str, &[&str]); 5] = [
    ("GELU", &["erf"]),
    ("tanh or GELU", &["tanh"]),
    ("sigmoid or SiLU", &["exp", "log"]),
    ("ReLU", &["lower_equal_elem", "mask_fill"]),
    ("mask", &["mask_fill"]),
];
const REDUCTIONS: [(&str, &[&str]); 8] = [
    ("cross-entropy", &["exp", "gather"]),
    ("softmax", &["+max", "exp", "sum"]),
    ("softmax backward", &["exp", "recip", "+sum"]),
    ("layer norm", &["+mean", "sub", "sqrt"]),
    ("RMS norm", &["+mean", "sqrt"]),
    ("norm backward", &["powf_scalar", "recip", "+sum"]),
    ("element-wise + sum", &["+mul", "+sum"]),
    ("sum", &["+sum"]),
];
const POINTWISE: [(&str, &[&str]); 3] =
    [("AdamW", &["adamw"]), ("dropout", &["random"]), ("Adam", &["+sqrt", "+div", "+sub", "+mul_scalar"])];

/// Counts each operation for the first step that computes a part of it.
pub struct Accounts<'a> {
    claim: &'a Claim,
    graph: &'a Graph,
    is_counted: Vec<bool>,
    tally: Tally,
}

impl<'a> Accounts<'a> {
    pub fn new(claim: &'a Claim, graph: &'a Graph) -> Self {
        Self { claim, graph, is_counted: vec![false; claim.operations.len()], tally: Tally::default() }
    }

    /// Counts a step, and returns its name.
    pub fn add(&mut self, piece: &Piece, work: &Work) -> String {
        let (kind, name, operations) = match (piece, work) {
            (Piece::Kernel(kernel), _) => self.kernel(kernel),
            (&Piece::Alone(value), Work::RowSums(_)) => {
                self.is_counted[self.graph.values[value].origin] = true;
                (Kind::Embedding, "embedding backward".to_owned(), 1)
            }
            (&Piece::Alone(value), Work::Attention(kernels)) => {
                let Source::Attention(fused) = &self.graph.values[value].source else {
                    unreachable!("the step was made from it")
                };
                let computed =
                    self.count(fused.origins.iter().copied()).iter().filter(|(_, is_new)| *is_new).count();
                let name = if kernels.0.is_backward() { "attention backward" } else { "attention" };
                (Kind::Attention, name.to_owned(), computed as u64)
            }
            (_, Work::Burn(operation)) => {
                let name = describe(&self.claim.operations[operation.position]);
                self.is_counted[operation.position] = true;
                if !matches!(self.claim.meanings[operation.position], Meaning::View(_)) {
                    *self.tally.on_burn.entry(name.clone()).or_default() += 1;
                }
                return name;
            }
            (_, Work::Convert(conversion)) => {
                let name =
                    if matches!(conversion, Conversion::Dequantize(_)) { "Dequantize" } else { "Quantize" };
                *self.tally.on_burn.entry(name.to_owned()).or_default() += 1;
                return name.to_owned();
            }
            _ => return String::new(),
        };
        let [kernels, computed] = self.tally.kernels.entry((kind, name.clone())).or_default();
        (*kernels, *computed) = (*kernels + 1, *computed + operations);
        name
    }

    /// What no step has counted was simplified away, or has no reader.
    pub fn finish(mut self) -> Tally {
        for (meaning, is_counted) in self.claim.meanings.iter().zip(self.is_counted) {
            self.tally.removed += u64::from(!is_counted && meaning.name().is_some());
            self.tally.on_kerf += u64::from(!is_counted && matches!(meaning, Meaning::Matmul(_)));
        }
        for (why, shape) in &self.graph.stored_attention {
            let first = || Fallback { count: 0, first: format!("scores of {shape:?}") };
            self.tally.stored_attention.entry(why.to_string()).or_insert_with(first).count += 1;
        }
        self.tally
    }

    /// The names of the operations at `positions`, each with whether this counts it for the first time.
    fn count(&mut self, positions: impl IntoIterator<Item = usize>) -> Vec<(&'static str, bool)> {
        let named = |position: usize| {
            Some((
                self.claim.meanings[position].name()?,
                !std::mem::replace(&mut self.is_counted[position], true),
            ))
        };
        let names: Vec<_> = positions.into_iter().filter_map(named).collect();
        self.tally.on_kerf += names.iter().filter(|&&name| name == ("matmul", true)).count() as u64;
        names
    }

    /// Whether `kernel` takes a mean over the outermost axis in memory, as a batch norm does and a layer norm does not.
    fn averages_the_batch(&self, kernel: &Kernel) -> bool {
        kernel.terms.iter().any(|term| {
            let origin = &self.claim.meanings[self.graph.values[term.value].origin];
            matches!(term.role, Role::Reduce(_))
                && origin.name() == Some("mean")
                && term.map.strides[0] == 0
                && term.map.reach(&kernel.domain) > 1
        })
    }

    fn kernel(&mut self, kernel: &Kernel) -> (Kind, String, u64) {
        let mut origins = BTreeSet::new();
        for value in kernel
            .terms
            .iter()
            .filter(|term| term.role != Role::Read)
            .map(|term| &self.graph.values[term.value])
        {
            origins.insert(value.origin);
            origins.extend(value.product_position());
        }
        let names = self.count(origins);
        let new = || names.iter().filter(|(_, is_new)| *is_new).map(|&(name, _)| name);
        let has = |wanted: &&str| match wanted.strip_prefix('+') {
            Some(wanted) => new().any(|name| name == wanted),
            None => names.iter().any(|(name, _)| name == wanted),
        };
        let find = |table: &[(&'static str, &[&str])]| {
            table.iter().find(|(_, parts)| parts.iter().all(has)).map(|&(name, _)| name)
        };

        let (kind, name) = if kernel.convolves {
            let plain = new().any(|name| name != "convolution").then_some("element-wise");
            let name = |epilogue| format!("convolution + {epilogue}");
            (Kind::Convolution, find(&EPILOGUES).or(plain).map_or("convolution".to_owned(), name))
        } else if kernel.product.is_some() {
            let fused: Vec<_> = new().filter(|&name| name != "matmul").collect();
            self.tally.fused_ops += fused.len() as u64;
            *self.tally.patterns.entry([&["matmul"], &fused[..]].concat().join(" + ")).or_default() += 1;
            let is_bias = |map: &Map| map.order()[..] == [map.strides.len() - 1];
            let has_bias = fused.first() == Some(&"add")
                && kernel.terms.iter().any(|term| term.role == Role::Read && is_bias(&term.map));
            let rest = fused.iter().skip(usize::from(has_bias)).filter(|&&name| name != "sum");
            let plain = match rest.collect::<Vec<_>>()[..] {
                [] => None,
                [&"add"] => Some("add"),
                _ => Some("element-wise"),
            };
            let product = if has_bias { "Linear" } else { "matmul" };
            (
                Kind::Gemm,
                find(&EPILOGUES)
                    .or(plain)
                    .map_or(product.to_owned(), |epilogue| format!("{product} + {epilogue}")),
            )
        } else if kernel.columns.is_some() {
            let name = match find(&REDUCTIONS) {
                Some("layer norm" | "RMS norm") | None if self.averages_the_batch(kernel) => "batch norm",
                name => name.unwrap_or("reduction"),
            };
            (Kind::Rows, name.to_owned())
        } else {
            (
                Kind::Pointwise,
                find(&POINTWISE).unwrap_or(if names.is_empty() { "copy" } else { "element-wise" }).to_owned(),
            )
        };
        (kind, name, new().count() as u64)
    }
}
