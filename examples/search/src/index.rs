//! The lines of a text, each with its vector.

use anyhow::Result;
use burn::prelude::*;
use indicatif::ProgressBar;
use kerf_search::encoder::Encoder;

const LINES_IN_A_BATCH: usize = 64;

pub struct Line<'a> {
    pub number: usize,
    pub text: &'a str,
}

/// The lines that are not blank.
pub fn lines(text: &str) -> Vec<Line<'_>> {
    let lines = (1..).zip(text.lines()).map(|(number, text)| Line { number, text: text.trim() });
    lines.filter(|line| !line.text.is_empty()).collect()
}

pub struct Index<'a> {
    encoder: Encoder,
    lines: Vec<Line<'a>>,
    vectors: Tensor<2>,
}

impl<'a> Index<'a> {
    pub fn new(encoder: Encoder, mut lines: Vec<Line<'a>>) -> Result<Self> {
        // A batch of similar lengths has little padding.
        lines.sort_by_key(|line| line.text.len());
        let progress = ProgressBar::new(lines.len() as u64);
        let mut batches = Vec::new();
        for batch in lines.chunks(LINES_IN_A_BATCH) {
            let vectors = encoder.embed(&batch.iter().map(|line| line.text).collect::<Vec<_>>())?;
            vectors.device().sync()?;
            batches.push(vectors);
            progress.inc(batch.len() as u64);
        }
        progress.finish_and_clear();
        Ok(Self { encoder, lines, vectors: Tensor::cat(batches, 0) })
    }

    /// Every line with the cosine between it and `query`, the nearest first.
    pub fn rank(&self, query: &str) -> Result<Vec<(f32, &Line<'a>)>> {
        let cosines = self.vectors.clone().matmul(self.encoder.embed(&[query])?.transpose());
        let cosines = cosines.try_into_data_as::<f32>()?;
        let mut ranking: Vec<_> = cosines.as_slice::<f32>()?.iter().copied().zip(&self.lines).collect();
        ranking.sort_by(|first, second| second.0.total_cmp(&first.0));
        Ok(ranking)
    }
}
