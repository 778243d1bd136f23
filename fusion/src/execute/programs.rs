//! The programs and the plans of a device, within a limit on their memory.
//!
//! A call that was seen lately finds its executable. Any other looks for a program whose class it is in, and only chooses
//! plans. So a loop over more sizes than are kept runs no pass again.

use super::{
    compiled::Compiled,
    executable::{Executable, Occasion, PLAN_BYTES, Plans},
    family::Member,
};
use crate::{
    counters::TOTALS,
    device::Device,
    import::{argument_name, arguments},
    trace::Call,
};
use kerf_compiler::{ir::Sizes, program::Topic};
use kerf_size::Mismatch;
use lru::LruCache;
use std::{hash::Hash, num::NonZeroUsize, sync::Arc};

/// About the most memory for programs, for executables and for plans.
const PROGRAM_BYTES: usize = 256 << 20;
const EXECUTABLE_BYTES: usize = 16 << 20;
const PLANS: NonZeroUsize = NonZeroUsize::new((8 << 20) / PLAN_BYTES).unwrap();
/// The most programs for one run of operations. A call tries each in turn.
const MAX_CLASSES: usize = 64;

pub struct Programs {
    /// By family, with the oldest first. A call gets the first that serves it, and so the same bits each time.
    classes: Bounded<u64, Vec<Arc<Compiled>>>,
    /// By member.
    executables: Bounded<(u64, Call), Arc<Executable>>,
    plans: Plans,
}

/// What a call has that a program does not serve, and how that changed.
type Change = (&'static str, String);

impl Default for Programs {
    fn default() -> Self {
        Self {
            classes: Bounded::new(PROGRAM_BYTES),
            executables: Bounded::new(EXECUTABLE_BYTES),
            plans: Plans::new(PLANS),
        }
    }
}

impl Programs {
    pub fn executable(
        &mut self,
        device: &Device,
        member: &mut Member,
        call: Call,
        scalars: &[f32],
    ) -> Arc<Executable> {
        let key = (member.id, call);
        if let Some(known) = self.executables.get(&key).filter(|known| known.program().suits(scalars)) {
            return known.clone();
        }
        let mut classes = self.classes.take(&member.family).unwrap_or_default();
        let executable = Arc::new(self.plan_or_compile(device, member, &classes, &key.1, scalars));
        if !classes.iter().any(|compiled| Arc::ptr_eq(compiled, &executable.compiled)) {
            classes.drain(..classes.len().saturating_sub(MAX_CLASSES - 1));
            classes.push(executable.compiled.clone());
        }
        self.classes.put(member.family, classes.iter().map(|compiled| compiled.bytes()).sum(), classes);
        self.executables.put(key, executable.bytes(), executable.clone());
        executable
    }

    fn plan_or_compile(
        &mut self,
        device: &Device,
        member: &mut Member,
        classes: &[Arc<Compiled>],
        call: &Call,
        scalars: &[f32],
    ) -> Executable {
        let mut last_change = None;
        for compiled in classes {
            let planned = sizes_in(compiled, member, call, scalars).and_then(|sizes| {
                Executable::new(device, compiled.clone(), sizes, &mut self.plans, Occasion::NewSizes)
                    .map_err(|refusal| ("a length", refusal.to_string()))
            });
            match planned {
                Ok(executable) => return executable,
                Err(change) => last_change = Some(change),
            }
        }
        if let Some((what, how)) = last_change {
            TOTALS.lock().add(Topic::Recompiled, what, 1, || how);
        }
        let occasion = if classes.is_empty() { Occasion::FirstCall } else { Occasion::NewClass };
        let trace = member.trace.clone();
        let mut plan = |compiled: Compiled| {
            let sizes =
                sizes_in(&compiled, member, call, scalars).expect("the recorded call is in its class");
            Executable::new(device, Arc::new(compiled), sizes, &mut self.plans, occasion)
        };
        let compiled = match classes.last() {
            Some(last) => last.next(device, &trace, call, scalars),
            None => Compiled::new(device, &trace, call, scalars),
        };
        compiled.and_then(&mut plan).unwrap_or_else(|refusal| {
            plan(Compiled::on_burn(device, &trace, call, scalars, &refusal))
                .expect("Burn's work needs no plan")
        })
    }
}

fn sizes_in(compiled: &Compiled, member: &mut Member, call: &Call, scalars: &[f32]) -> Result<Sizes, Change> {
    let Some(renaming) = member.renaming(&compiled.trace) else {
        return Err(("a length", "two that were equal came apart".to_owned()));
    };
    let (ours, theirs) = (&call.key, &compiled.key);
    if ours.inputs != theirs.inputs {
        return Err(("the layout of an input", "its quantization or its tiles".to_owned()));
    }
    if let Some((old, new)) = theirs.steps.iter().zip(&ours.steps).find(|(old, new)| old != new) {
        return Err(("the step of a slice", format!("{old} became {new}")));
    }
    if ours.forms != theirs.forms {
        return Err(("a scalar", "an exponent, or one that is NaN or subnormal".to_owned()));
    }
    if !compiled.program.suits(scalars) {
        return Err(("a scalar", "one inside attention, such as its scale".to_owned()));
    }
    let arguments = arguments(call, renaming.iter().map(|&relative| call.extents[relative]));
    compiled.class.at(&arguments).map_err(|Mismatch { argument, recorded }| {
        (argument_name(call, renaming.len(), argument), format!("{recorded} became {}", arguments[argument]))
    })
}

/// A cache that forgets the entries that were used longest ago, once all take more than `limit` bytes.
struct Bounded<K, V> {
    entries: LruCache<K, (usize, V)>,
    bytes: usize,
    limit: usize,
}

impl<K: Hash + Eq, V> Bounded<K, V> {
    fn new(limit: usize) -> Self {
        Self { entries: LruCache::unbounded(), bytes: 0, limit }
    }

    fn get(&mut self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(_, value)| value)
    }

    fn take(&mut self, key: &K) -> Option<V> {
        let (bytes, value) = self.entries.pop(key)?;
        self.bytes -= bytes;
        Some(value)
    }

    fn put(&mut self, key: K, bytes: usize, value: V) {
        self.take(&key);
        while self.bytes + bytes > self.limit
            && let Some((_, (freed, _))) = self.entries.pop_lru()
        {
            self.bytes -= freed;
        }
        self.bytes += bytes;
        self.entries.put(key, (bytes, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_that_was_used_longest_ago_makes_room() {
        let mut cache = Bounded::new(10);
        (0..3).for_each(|key| cache.put(key, 3, ()));
        cache.get(&0);
        cache.put(3, 4, ());
        assert_eq!([0, 1, 2, 3].map(|key| cache.get(&key).is_some()), [true, false, true, true]);
        assert_eq!(cache.bytes, 10);
    }
}
