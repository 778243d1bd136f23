//! The values of Burn's random tensors.

use super::{
    importer::{Importer, dtype},
    work::BurnsWork,
};
use crate::operation::is_integer;
use burn_ir::TensorIr;
use burn_std::Distribution;
use kerf_compiler::{ir::strides::Map, ops::random};
use kerf_core::DType;
use kerf_nn::random::KEY_WORDS;

/// What Burn's GPU backends draw integers from by default.
const DEFAULT_INTEGERS: Distribution = Distribution::Uniform(0.0, 255.0);

impl Importer<'_> {
    /// `None` for a range of integers that is empty, or needs a type that the device lacks.
    pub(super) fn random(&mut self, out: &TensorIr, distribution: Distribution) -> Option<()> {
        let is_whole = is_integer(out.dtype);
        let distribution =
            if is_whole && distribution == Distribution::Default { DEFAULT_INTEGERS } else { distribution };
        let integers = match distribution {
            Distribution::Uniform(low, high) if is_whole => {
                let (lowest, highest) = dtype(out).range().into_inner();
                let [low, high] = [low, high].map(|end| (end as i128).clamp(lowest, highest + 1));
                let count = u64::try_from((high - low).min(u64::MAX.into())).ok();
                Some((
                    low as i64,
                    count.filter(|&count| {
                        count > 0 && self.target.device.supports(random::word_type(count))
                    })?,
                ))
            }
            _ => None,
        };
        let key = self.next_key.take().unwrap_or_else(|| {
            let (draw, shape) = (self.external(BurnsWork::Key, Vec::new()), [KEY_WORDS.into()]);
            self.builder.result(&draw, DType::F32, &shape, Some(Map::dense(&shape)))
        });
        self.keys.insert(out.id, key.clone());
        self.define(out, |builder, shape| {
            if let Some((low, count)) = integers {
                return random::integers(builder, &key, low, count, shape);
            }
            builder.with_dtype(
                if is_whole { DType::F32 } else { builder.dtype },
                |builder| match distribution {
                    Distribution::Default => random::uniform(builder, &key, [0.0, 1.0], shape),
                    Distribution::Uniform(low, high) => random::uniform(builder, &key, [low, high], shape),
                    Distribution::Normal(mean, deviation) => {
                        random::normal(builder, &key, mean, deviation, shape)
                    }
                    Distribution::Bernoulli(probability) => {
                        random::bernoulli(builder, &key, probability, shape)
                    }
                },
            )
        });
        Some(())
    }
}
