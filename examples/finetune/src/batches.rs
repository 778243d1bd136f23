//! A text as tokens, and windows of those as batches.

use anyhow::{Result, anyhow};
use burn::{
    data::{
        dataloader::{DataLoader, DataLoaderBuilder, batcher::Batcher},
        dataset::InMemDataset,
    },
    prelude::*,
};
use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};
use tokenizers::Tokenizer;

/// The text is tokenized in pieces of about this many bytes, on all cores.
const PIECE: usize = 1 << 14;
/// 2^64 over the golden ratio. Its multiples cover a range evenly, however many are taken.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

pub fn tokenize(mut text: &str, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        // No token of GPT-2's reaches from the end of a word into the space after it.
        let ends_word = |at: &usize| matches!(text.as_bytes()[at - 1..], [last, b' ' | b'\n', ..] if last.is_ascii_graphic());
        let (piece, rest) = text.split_at((PIECE..text.len()).find(ends_word).unwrap_or(text.len()));
        pieces.push(piece);
        text = rest;
    }
    let encodings = tokenizer.encode_batch_fast(pieces, false).map_err(|error| anyhow!(error))?;
    Ok(encodings.iter().flat_map(|encoding| encoding.get_ids()).copied().collect())
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub tokens: Tensor<2, Int>,
    /// The token that follows each.
    pub targets: Tensor<1, Int>,
}

/// Where a window starts depends only on its number, so a run that is resumed meets the same batches.
pub struct Windows {
    pub tokens: Vec<u32>,
    pub context: usize,
    /// The number of the next window. Without it, every epoch has the same ones.
    pub next: Option<AtomicU64>,
}

impl Windows {
    pub fn loader(self, batches: usize, batch: usize) -> Arc<dyn DataLoader<Batch>> {
        let numbers = InMemDataset::new((0..(batches * batch) as u64).collect());
        DataLoaderBuilder::new(self).batch_size(batch).build(numbers)
    }

    fn start(&self, in_epoch: u64) -> usize {
        let number = self.next.as_ref().map_or(in_epoch, |next| next.fetch_add(1, Relaxed));
        let places = (self.tokens.len() - self.context) as u128;
        ((u128::from(number.wrapping_mul(GOLDEN)) * places) >> 64) as usize
    }
}

impl Batcher<u64, Batch> for Windows {
    fn batch(&self, numbers: Vec<u64>, device: &Device) -> Batch {
        let starts: Vec<_> = numbers.into_iter().map(|number| self.start(number)).collect();
        let [tokens, targets] = [0, 1].map(|shift| {
            let windows = starts.iter().flat_map(|start| &self.tokens[start + shift..][..self.context]);
            Tensor::<1, Int>::from_data(&windows.map(|&token| token as i32).collect::<Vec<_>>()[..], device)
        });
        Batch { tokens: tokens.reshape([starts.len(), self.context]), targets }
    }
}
