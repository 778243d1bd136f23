//! Keeping parameters that change on every step out of long windows.
//!
//! Burn passes most scalars with each call. But it keeps a distribution's parameters, and the scale and the cap of an
//! `attention` call, inside the operation. So each new value makes a *variant* of the window, which Burn stores for good.
//! A place in a window admits a few values, and one more whenever its last one has lasted long. Any other value ends the
//! window, and its operation runs alone.

use burn_ir::{FloatOperationIr, ModuleOperationIr, NumericOperationIr, OperationIr, ScalarIr};
use burn_std::Distribution;
use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

/// The values that a place admits at first.
const FIRST_VALUES: usize = 8;
/// A value has lasted long once this many operations have run. That is some hundreds of steps.
const LONG: u64 = 1 << 19;

/// Hashes of a window's operations so far: without their parameters, and of the parameters alone.
#[derive(Clone, Default)]
pub struct Prefix {
    operations: DefaultHasher,
    parameters: DefaultHasher,
}

#[derive(Default)]
struct Place {
    admitted: BTreeSet<u64>,
    /// How many operations had run when it last met a new value.
    last_change: u64,
}

impl Prefix {
    /// The same for all variants of a window.
    pub fn place(&self) -> u64 {
        self.operations.finish()
    }

    /// Adds `operation`. If that has parameters, returns the hash of all the parameters so far.
    pub fn push(&mut self, operation: &OperationIr) -> Option<u64> {
        let parameters = match operation {
            OperationIr::Module(ModuleOperationIr::Attention(call)) => {
                (&call.query, &call.key, &call.value, &call.mask, &call.attn_bias).hash(&mut self.operations);
                call.options.is_causal.hash(&mut self.operations);
                [call.options.scale, call.options.softcap].map(|scalar| scalar.map(ScalarIr::elem::<f64>))
            }
            // Burn's hash of a draw has its kind of distribution, and not the parameters.
            OperationIr::Float(_, FloatOperationIr::Random(draw))
            | OperationIr::NumericInt(_, NumericOperationIr::IntRandom(draw)) => {
                operation.hash(&mut self.operations);
                match draw.distribution {
                    Distribution::Default => [None; 2],
                    Distribution::Bernoulli(probability) => [Some(probability), None],
                    Distribution::Uniform(first, second) | Distribution::Normal(first, second) => {
                        [Some(first), Some(second)]
                    }
                }
            }
            _ => {
                operation.hash(&mut self.operations);
                return None;
            }
        };
        parameters.map(|parameter| parameter.map(f64::to_bits)).hash(&mut self.parameters);
        Some(self.parameters.finish())
    }
}

/// The values that each place of a device's windows has admitted.
#[derive(Default)]
pub struct Variants(BTreeMap<u64, Place>);

impl Variants {
    /// Whether these values may stand at `place`, once `now` operations have run.
    pub fn admits(&mut self, place: u64, values: u64, now: u64) -> bool {
        let place = self.0.entry(place).or_default();
        if place.admitted.contains(&values) {
            return true;
        }
        let has_lasted = now - std::mem::replace(&mut place.last_change, now) >= LONG;
        (place.admitted.len() < FIRST_VALUES || has_lasted) && place.admitted.insert(values)
    }
}
