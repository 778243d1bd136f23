//! Finding the programs of windows that differ only in their sizes.
//!
//! Burn numbers a window's lengths by their first appearance, so two lengths that happen to be equal make a new window.
//! The program for unequal ones serves that window too. With many changing lengths, some two are equal in nearly every call. So
//! a family's next program takes two lengths for the same only if its last program did too.

use crate::{operation::ONE, trace::Trace};
use burn_ir::{IrVisitorMut, OperationIr, TensorIr};
use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

/// A window's operations, as the cache of programs knows them.
pub struct Member {
    pub trace: Arc<Trace>,
    /// No other has this number.
    pub id: u64,
    /// A hash of the operations without their lengths.
    pub family: u64,
    /// For each other trace that it has met, what [`Self::renaming`] gave.
    renamings: Vec<(Weak<Trace>, Option<Vec<usize>>)>,
}

impl Member {
    pub fn new(trace: Trace) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let mut hasher = DefaultHasher::new();
        trace.operations.iter().for_each(|operation| without_lengths(operation).0.hash(&mut hasher));
        Self {
            trace: Arc::new(trace),
            id: NEXT.fetch_add(1, Relaxed),
            family: hasher.finish(),
            renamings: Vec::new(),
        }
    }

    /// For each relative length of `other`, the one that this has in its places. `None` if the operations differ, or if
    /// `other` has one length where this has two.
    pub fn renaming(&mut self, other: &Arc<Trace>) -> Option<&[usize]> {
        self.renamings.retain(|(known, _)| known.strong_count() > 0);
        let place = self.renamings.iter().position(|(known, _)| known.as_ptr() == Arc::as_ptr(other));
        let place = place.unwrap_or_else(|| {
            self.renamings.push((Arc::downgrade(other), renaming(&self.trace, other)));
            self.renamings.len() - 1
        });
        self.renamings[place].1.as_deref()
    }
}

fn renaming(ours: &Trace, theirs: &Trace) -> Option<Vec<usize>> {
    if std::ptr::eq(ours, theirs) {
        return Some((0..ours.extents).collect());
    }
    let mut renamed = vec![None; theirs.extents];
    for (ours, theirs) in paired_lengths(ours, theirs)? {
        (*renamed[theirs].get_or_insert(ours) == ours).then_some(())?;
    }
    // The first relative length is 1 in every window, even where no tensor has it.
    Some(renamed.into_iter().map(Option::unwrap_or_default).collect())
}

/// The operations of `ours`, with two lengths the same only where both traces have them so. Also returns what each of its
/// relative lengths is in the two.
pub fn refined(ours: &Trace, theirs: &Trace) -> Option<(Trace, Vec<(usize, usize)>)> {
    let lengths = paired_lengths(ours, theirs)?;
    lengths.iter().all(|&(ours, theirs)| (ours == ONE) == (theirs == ONE)).then_some(())?;
    let (mut pairs, mut numbers) = (vec![(ONE, ONE)], HashMap::from([((ONE, ONE), ONE)]));
    let mut numbered = lengths.into_iter().map(|pair| {
        *numbers.entry(pair).or_insert_with(|| {
            pairs.push(pair);
            pairs.len() - 1
        })
    });
    let mut operations = ours.operations.clone();
    for operation in &mut operations {
        operation.visit_mut(&mut Lengths(|length: &mut usize| {
            *length = numbered.next().expect("each has a pair")
        }));
    }
    Some((Trace::new(operations), pairs))
}

/// The relative lengths of every tensor in both. `None` if the operations differ.
fn paired_lengths(ours: &Trace, theirs: &Trace) -> Option<Vec<(usize, usize)>> {
    let mut pairs = Vec::new();
    for pair in ours.operations.iter().zip(&theirs.operations) {
        let [(ours, our_lengths), (theirs, their_lengths)] = <[_; 2]>::from(pair).map(without_lengths);
        (ours == theirs).then(|| pairs.extend(our_lengths.into_iter().zip(their_lengths)))?;
    }
    (ours.operations.len() == theirs.operations.len()).then_some(pairs)
}

/// Visits each length of each tensor.
struct Lengths<F>(F);

impl<F: FnMut(&mut usize)> IrVisitorMut for Lengths<F> {
    fn visit_tensor_mut(&mut self, tensor: &mut TensorIr) {
        tensor.shape.iter_mut().for_each(&mut self.0);
    }
}

/// `operation` with all its lengths the same, and what they were.
fn without_lengths(operation: &OperationIr) -> (OperationIr, Vec<usize>) {
    let (mut operation, mut lengths) = (operation.clone(), Vec::new());
    operation.visit_mut(&mut Lengths(|length: &mut usize| lengths.push(std::mem::take(length))));
    (operation, lengths)
}
