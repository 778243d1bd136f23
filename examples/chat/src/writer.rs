//! Making tokens, one replayed step for each.

use crate::{Llama, Sizes};
use anyhow::{Result, ensure};
use burn::prelude::*;
use burn_kerf::{Jit, KvCache, Traced, sample};

/// How a token is drawn.
#[derive(Clone, Copy, Traced)]
pub struct Sampling {
    /// 0 always takes the likeliest token.
    pub temperature: f64,
    /// Only this many of the likeliest tokens can be drawn.
    pub top: usize,
}

/// A model, and what it has read so far.
pub struct Writer {
    model: Jit<Llama>,
    /// It is away during a step, so that the step writes into it in place.
    cache: Option<KvCache>,
    capacity: usize,
    /// The tokens whose keys and values the cache has.
    known: Vec<u32>,
    device: Device,
}

impl Writer {
    /// With room for `capacity` tokens.
    pub fn new(model: Llama, sizes: &Sizes, capacity: usize, device: &Device) -> Self {
        let cache = KvCache::new(sizes.layers, [1, sizes.key_heads(), capacity, sizes.head()], device);
        Self {
            model: Jit::new(model),
            cache: Some(cache),
            capacity,
            known: Vec::new(),
            device: device.clone(),
        }
    }

    /// The `count` tokens that follow `tokens`, and the logits of the last. The model reads only those that differ from the
    /// last call's.
    // ANCHOR: next
    pub fn next(
        &mut self,
        tokens: &[u32],
        count: usize,
        sampling: Sampling,
    ) -> Result<(Vec<u32>, Tensor<2>)> {
        let (length, capacity) = (tokens.len(), self.capacity);
        ensure!(length > 0 && count > 0, "there must be a token to read, and one to write");
        ensure!(
            length + count - 1 <= capacity,
            "{length} tokens and {count} more do not fit a cache of {capacity}"
        );
        let shared =
            self.known.iter().zip(&tokens[..length - 1]).take_while(|(known, token)| known == token).count();
        let new = Vec::from_iter(tokens[shared..].iter().map(|&token| token as i32));
        let new = Tensor::<1, Int>::from_data(&new[..], &self.device).unsqueeze::<2>();

        // Each token goes to the next step on the device, so the GPU does not wait for the host to read it.
        let (token, mut logits) = self.step(new, shared, sampling);
        let mut drawn = vec![token];
        for number in 0..count - 1 {
            let token;
            (token, logits) = self.step(drawn[number].clone(), length + number, sampling);
            drawn.push(token);
        }
        self.known.splice(shared.., tokens[shared..].iter().copied());
        let drawn = Tensor::cat(drawn, 1).try_into_vec_as::<u32>()?;
        self.known.extend(&drawn[..count - 1]);
        Ok((drawn, logits))
    }

    /// Reads `new` from position `start` on, and draws a token.
    fn step(&mut self, new: Tensor<2, Int>, start: usize, sampling: Sampling) -> (Tensor<2, Int>, Tensor<2>) {
        let (mut cache, length) = (self.cache.take().expect("each step puts it back"), new.dims()[1]);
        cache.seek(start..start + length);
        let step = |model: &Llama, (new, mut cache, sampling): (Tensor<2, Int>, KvCache, Sampling)| {
            let logits = model.next(new, &mut cache);
            (sample(logits.clone(), sampling.temperature, Some(sampling.top)), logits, cache)
        };
        // A prompt has a length of its own, so its trace would not come again.
        let (token, logits, cache) = match length {
            1 => self.model.call((new, cache, sampling), step),
            _ => step(&self.model, (new, cache, sampling)),
        };
        self.cache = Some(cache);
        (token, logits)
    }
    // ANCHOR_END: next
}
