//! A text as numbers, and windows of it as batches.

use burn::{data::dataloader::batcher::Batcher, prelude::*};
use rand::{RngExt, rngs::StdRng};
use std::collections::BTreeSet;

pub struct Text {
    /// The distinct characters, in order. A character's number is its place here.
    alphabet: Vec<char>,
    numbers: Vec<i32>,
}

impl Text {
    pub fn new(text: &str) -> Self {
        let alphabet: Vec<_> = text.chars().collect::<BTreeSet<_>>().into_iter().collect();
        let numbers = text
            .chars()
            .map(|character| alphabet.partition_point(|&other| other < character) as i32)
            .collect();
        Self { alphabet, numbers }
    }

    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    pub fn alphabet_size(&self) -> usize {
        self.alphabet.len()
    }

    /// `count` runs of `length` characters, from random places.
    pub fn windows(&self, count: usize, length: usize, random: &mut StdRng) -> Vec<Vec<i32>> {
        (0..count)
            .map(|_| self.numbers[random.random_range(0..=self.len() - length)..][..length].to_vec())
            .collect()
    }

    pub fn decode(&self, numbers: &[i32]) -> String {
        numbers.iter().map(|&number| self.alphabet[number as usize]).collect()
    }
}

/// Stacks windows into `[batch, length]`.
pub struct Windows;

impl Batcher<Vec<i32>, Tensor<2, Int>> for Windows {
    fn batch(&self, windows: Vec<Vec<i32>>, device: &Device) -> Tensor<2, Int> {
        Tensor::from_data(TensorData::new(windows.concat(), [windows.len(), windows[0].len()]), device)
    }
}
