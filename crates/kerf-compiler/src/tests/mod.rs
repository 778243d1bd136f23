//! Each pass alone, by printed text, and all of them on random graphs. None of this needs a device.

mod indexing;
mod interpret;
mod machine;
mod passes;
mod pools;
mod random;
mod writer;

use crate::{Stage, Target, compile, pass_names};
use interpret::{Tensor, interpret};
use kerf_core::{Device, host::seeds};
use rayon::prelude::*;

/// A count of random graphs, or a range of seeds such as `100..150`.
const SEEDS: &str = "KERF_TEST_PASSES";

fn h100() -> Target {
    Target::new(Device::nvidia(90, 132), 512)
}

/// An H100, a card with no tensor cores, and one that binds as few buffers as a browser.
fn target(seed: u64) -> Target {
    let mut device = Device::nvidia(75, 40);
    match seed % 3 {
        0 => h100(),
        1 => Target::new(device, 512),
        _ => {
            device.max_bindings = 8;
            Target { pads_rows: true, always_groups: true, ..Target::new(device, 256) }
        }
    }
}

/// Names the first element of `found` that lies outside the bounds of `expected`.
fn compare(found: &[Tensor], expected: &[Tensor]) -> Result<(), String> {
    assert_eq!(found.len(), expected.len());
    for (output, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found.len(), expected.len());
        for (index, (&(found, _), &(expected, bound))) in found.iter().zip(expected).enumerate() {
            let is_open = !bound.is_finite() || !expected.is_finite();
            if !is_open && !(expected - bound..=expected + bound).contains(&found) {
                return Err(format!(
                    "element {index} of output {output} is {found}, not {expected} within {bound:.1e}"
                ));
            }
        }
    }
    Ok(())
}

#[derive(Default)]
struct Reach {
    elements: usize,
    /// The elements whose bound would show an error of a tenth.
    tight: usize,
    fused_attention: usize,
}

fn check(seed: u64) -> Reach {
    let (target, (graph, inputs)) = (target(seed), random::graph(seed));
    let (expected, mut stages) = (interpret(&graph, &inputs), Vec::new());
    let mut last_graph = graph.clone();
    let observe = |pass, stage: Stage| {
        let outcome = stage.check().and_then(|()| match stage {
            Stage::Graph(graph) => {
                last_graph = graph.clone();
                compare(&interpret(graph, &inputs), &expected)
            }
            Stage::Partition(_) => Ok(()),
            Stage::Program(program) => compare(&machine::run(program, &last_graph, &inputs), &expected),
        });
        if let Err(fault) = outcome {
            panic!("{SEEDS}={seed}..{}: after {pass}, {fault}\n{graph}\n{last_graph}\n{stage}", seed + 1);
        }
        stages.push(pass);
    };
    let program =
        compile(graph.clone(), &target, observe).unwrap_or_else(|refusal| panic!("seed {seed}: {refusal}"));
    assert_eq!(stages, pass_names());
    let is_tight = |&&(value, bound): &&(f64, f64)| value.is_finite() && bound <= 0.1 * value.abs().max(0.1);
    Reach {
        elements: expected.iter().map(Vec::len).sum(),
        tight: expected.iter().flatten().filter(is_tight).count(),
        fused_attention: program.steps.iter().filter(|step| step.kind == "attention").count(),
    }
}

#[test]
fn random_graphs_keep_their_values_through_every_pass() {
    let reaches: Vec<_> = seeds(SEEDS, 0..600).into_par_iter().map(check).collect();
    let sum = |count: fn(&Reach) -> usize| reaches.iter().map(count).sum::<usize>();
    let [elements, tight, fused] =
        [sum(|reach| reach.elements), sum(|reach| reach.tight), sum(|reach| reach.fused_attention)];
    println!(
        "{} graphs, {elements} elements, {tight} with tight bounds, {fused} fused attentions",
        reaches.len()
    );
    assert!(reaches.len() < 100 || (4 * tight > 3 * elements && 20 * fused > reaches.len()));
}

#[test]
fn the_comparison_finds_a_wrong_rewrite() {
    let outputs = |factor: f32| {
        let mut writer = writer::Writer::new(kerf_core::DType::BF16);
        let x = writer.input(&[3]);
        let factor = writer.scalar(factor, &[3]);
        let product = writer.builder.binary(kerf_core::expr::Binary::Mul, &x, &factor);
        writer.output(&product);
        interpret(&writer.finish(), &[vec![(1.5, 0.0); 3]])
    };
    assert!(compare(&outputs(1.002), &outputs(1.0)).is_ok());
    assert!(compare(&outputs(1.02), &outputs(1.0)).is_err());
}
