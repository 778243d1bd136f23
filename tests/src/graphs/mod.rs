//! Seeded random programs, against Flex. A mismatch is excused only where stock Burn, on the same
//! device, gives the same value as Kerf, and only in one program of a hundred.

mod program;

use crate::{
    harness::{Tolerance, Values, agree, all_dtypes, device, execute, execute_on_kerf, take_turn},
    process,
};
use burn::{prelude::*, tensor::DType};
use program::Draws;
use std::{cell::RefCell, collections::VecDeque, ops::Range, thread};

/// A count of programs of each kind, or a range of seeds such as `100..150`.
const SEEDS: &str = "KERF_TEST_GRAPHS";

/// The seeds that are interpreted by default.
const INTERPRETED: &str = "100..160";

fn seeds() -> Range<u64> {
    kerf_core::host::seeds(SEEDS, 0..10)
}

#[derive(Clone, Copy, Debug)]
struct Case {
    seed: u64,
    dtype: DType,
    autodiff: bool,
}

impl Case {
    fn program(self, draws: &RefCell<Draws>) -> impl Fn(&mut crate::harness::Run) {
        move |run| program::run(run, self.generator_seed(), self.autodiff, draws)
    }

    /// The kinds have programs of their own.
    fn generator_seed(self) -> u64 {
        self.seed << 2 | u64::from(self.autodiff) << 1 | u64::from(self.dtype != DType::F32)
    }

    /// Returns how many operations were fused, and whether a mismatch was excused.
    fn check(self) -> (u64, bool) {
        let _turn = take_turn();
        let draws = RefCell::new(Draws::Made(Vec::new()));
        let (found, outcome) = execute_on_kerf(self.dtype, self.program(&draws));
        assert!(outcome.matmuls > 0);

        let numbers = self.draw_one_by_one(draws.into_inner());
        let on_flex = |dtype| {
            execute(Device::flex(), dtype, self.program(&RefCell::new(Draws::Given(numbers.clone())))).0
        };
        let wider = if self.dtype == DType::F32 { DType::F64 } else { DType::F32 };
        let (expected, rounded) = (on_flex(wider), on_flex(self.dtype));
        assert_eq!(found.len(), expected.len());

        let mut stock = None;
        for (result, ((shape, found), (expected_shape, expected))) in found.iter().zip(&expected).enumerate()
        {
            assert_eq!(shape, expected_shape, "the shape of result {result}");
            // Roundings add up over a program. Flex, in the same type, shows how far.
            let errors =
                rounded[result].1.iter().zip(expected).map(|(rounded, exact)| (rounded - exact).abs());
            let drift = errors.filter(|error| error.is_finite()).fold(0.0, f32::max);
            let allowed = Tolerance::Rounding.allowed(self.dtype, expected);
            for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
                let allowed = allowed(expected) + 4.0 * drift;
                if !agree(found, expected, allowed) {
                    if stock.is_none() {
                        println!(
                            "element {index} of result {result} is {found}, not {expected} within {allowed:e}"
                        );
                    }
                    let stock = stock.get_or_insert_with(|| self.on_stock())[result].1[index];
                    assert!(
                        agree(found, stock, allowed),
                        "element {index} of result {result} is {found}, not {expected}; stock Burn gives {stock}"
                    );
                }
            }
        }
        if stock.is_some() {
            println!("{self:?} differs from Flex as stock Burn does");
        }
        (outcome.fused_ops, stock.is_some())
    }

    /// The numbers that the program must have drawn.
    fn draw_one_by_one(self, draws: Draws) -> VecDeque<TensorData> {
        let Draws::Made(shapes) = draws else { unreachable!("the device draws its own") };
        device().seed(self.generator_seed());
        let draw = |(shape, distribution)| {
            Tensor::<3>::random(shape, distribution, (&device(), self.dtype)).into_data()
        };
        shapes.into_iter().map(draw).collect()
    }

    fn on_stock(self) -> Vec<Values> {
        let seed = format!("{}..{}", self.seed, self.seed + 1);
        let (passed, printed) = process::restart(&[("KERF_MATMUL", "off"), (SEEDS, &seed)]);
        assert!(passed, "stock Burn failed: {printed}");
        let results = printed.lines().find_map(|line| line.strip_prefix("results ")).unwrap();
        let results: Vec<(Vec<usize>, Vec<u32>)> = serde_json::from_str(results).unwrap();
        results
            .into_iter()
            .map(|(shape, bits)| (shape, bits.into_iter().map(f32::from_bits).collect()))
            .collect()
    }

    /// The other side of `on_stock`. JSON has no NaN, so the values go as bits.
    fn print_results(self) {
        let (results, _) =
            execute(device(), self.dtype, self.program(&RefCell::new(Draws::Made(Vec::new()))));
        let bits =
            |(shape, values): Values| (shape, values.into_iter().map(f32::to_bits).collect::<Vec<_>>());
        println!(
            "\nresults {}",
            serde_json::to_string(&results.into_iter().map(bits).collect::<Vec<_>>()).unwrap()
        );
    }
}

/// Runs every seed, and then names those that failed. The seeds take `dtypes` in turn.
fn check_all(dtypes: &[DType], autodiff: bool) {
    let case = |seed| Case { seed, dtype: dtypes[seed as usize % dtypes.len()], autodiff };
    process::inside(|| case(seeds().start).print_results());
    let (mut fused, mut excused, mut failed) = (0, Vec::new(), Vec::new());
    for case in seeds().map(case) {
        println!("{case:?}");
        // A seed that fails leaves its queue behind, so each has a thread and a stream of its own.
        let thread = thread::Builder::new().name(thread::current().name().unwrap().to_owned());
        match thread.spawn(move || case.check()).unwrap().join() {
            Ok((operations, is_excused)) => {
                fused += operations;
                excused.extend(is_excused.then_some(case.seed));
            }
            Err(_) => failed.push(case.seed),
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed; {SEEDS}=N..N+1 runs one again");
    let programs = seeds().count() as u64;
    assert!(excused.len() as u64 <= programs / 100, "seeds {excused:?} are wrong, as they are in stock Burn");
    assert!(programs < 10 || fused > programs, "only {fused} operations were fused");
}

#[test]
fn forward() {
    check_all(&[DType::F32], false);
}

#[test]
fn forward_in_16_bits() {
    let dtypes = all_dtypes();
    assert!(dtypes.len() > 1, "this device has neither f16 nor bf16");
    check_all(&dtypes[1..], false);
}

#[test]
fn gradients() {
    check_all(&[DType::F32], true);
}

#[test]
fn gradients_in_16_bits() {
    check_all(&all_dtypes()[1..], true);
}

/// The same compiler with no kernel to compile, so that many more programs fit the time.
#[test]
fn interpreted_on_the_host() {
    let seeds = std::env::var(SEEDS).unwrap_or(INTERPRETED.to_owned());
    for test in
        ["graphs::forward", "graphs::forward_in_16_bits", "graphs::gradients", "graphs::gradients_in_16_bits"]
    {
        process::test_passes(test, &[("KERF_TEST_INTERPRET", "1"), (SEEDS, &seeds)]);
    }
}

/// This program takes a maximum between two batched matmuls, with no softmax, and keeps a tensor that lies there.
#[test]
fn a_kept_tensor_that_only_looks_like_scores_is_rounded() {
    process::test_passes("graphs::gradients_in_16_bits", &[("KERF_TEST_INTERPRET", "1"), (SEEDS, "41..42")]);
}
