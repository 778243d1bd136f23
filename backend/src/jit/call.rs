//! One call of a function: it is replayed, traced, or just made. A traced call really runs, so it is right whatever it does.

use super::{
    key::Key,
    seen::Seen,
    traced::{Leaf, Parts, Traced},
    traces::{Place, Results, Trace, Traces},
    weights::{Weights, is_lazy, replace},
};
use burn::module::Module;
use kerf_compiler::program::Topic;
use kerf_fusion::{Primitive, TOTALS, Tracing, Unreplayable};
use parking_lot::Mutex;
use std::{
    any::TypeId,
    cell::Cell,
    collections::HashMap,
    panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind},
    sync::Arc,
};

thread_local! {
    /// A call inside a traced function becomes a part of that trace.
    static IS_TRACING: Cell<bool> = const { Cell::new(false) };
}

#[track_caller]
pub fn call<M: Module, A: Traced, R: Traced>(
    model: &M,
    (traces, seen): (&Mutex<Traces>, &Mutex<Option<Seen>>),
    arguments: A,
    function: fn(&M, A) -> R,
) -> R {
    if IS_TRACING.get() || !kerf_fusion::replays() {
        return function(model, arguments);
    }
    let (id, caller) = ((function as usize, TypeId::of::<(A, R)>()), Location::caller());
    // A trace changes the running statistics that clones share, so calls take turns.
    let mut traces = traces.lock();
    // Burn makes a parameter at its first use. A visit would draw them in another order, and so give a seed other weights.
    if traces.called.insert(id) && is_lazy(model) {
        drop(traces);
        return function(model, arguments);
    }
    if let Some(reason) = traces.refusals.get(&id).cloned() {
        drop(traces);
        report(&reason, caller);
        return function(model, arguments);
    }
    if traces.has_statistics {
        publish_statistics(model);
    }
    let mut last = seen.lock();
    let weights = (last.is_none() || traces.has_cells).then(|| Weights::of(model));
    last.take_if(|seen| weights.as_ref().is_some_and(|weights| weights.ids() != seen.ids));
    let seen = last.get_or_insert_with(|| Seen::new(weights.as_ref().expect("the model was visited")));
    let mut parts = Parts { parameters: seen.floats.clone(), ..Parts::default() };
    arguments.take_apart(&mut parts);

    let key = seen.key.clone().and_then(|model| Key::new(id, model, &parts));
    let known = key.as_ref().ok().and_then(|key| traces.call(key));
    if let (Ok(key), Some(trace)) = (&key, known.filter(|trace| !trace.is_due_for_audit())) {
        let pinned = seen.pinned.clone();
        let is_pinned = seen.pinned.get_or_insert_default().has_weights();
        let weights = if is_pinned { Weights::default() } else { weights.unwrap_or_else(|| Weights::of(model)) };
        let pinned = pinned.map(|pinned| (pinned, weights.tensors.len()));
        let results = kerf_fusion::replay(&key.device, &trace.recording, pinned, primitives(weights, &mut parts));
        return put_together(model, &trace.results, &results, parts);
    }
    drop((last, weights));
    let is_known = known.is_some();
    let affordable = |key: Key| match is_known || Tracing::is_affordable(&key.device) {
        true => Ok(key),
        false => Err(Some("its operations keep changing")),
    };
    match key.and_then(affordable) {
        Ok(key) => {
            let (results, trace) = trace(model, parts, function, &mut traces.has_cells);
            keep(&mut traces, key, trace, caller);
            results
        }
        Err(reason) => {
            drop(traces);
            reason.inspect(|reason| report(reason, caller));
            function(model, A::put_together(&mut parts))
        }
    }
}

/// Burn keeps a batch norm's new statistics aside, where no visitor sees them, until its next step or this call.
fn publish_statistics(model: &impl Module) {
    model.valid();
}

fn primitives(weights: Weights, arguments: &mut Parts) -> Vec<Primitive> {
    let leaves = weights.tensors.into_iter().map(|(_, leaf)| leaf).chain(arguments.leaves.drain(..));
    leaves.map(Leaf::into_primitive).collect()
}

/// Gives the model its new running statistics, and returns the function's own results.
fn put_together<R: Traced>(model: &impl Module, form: &Results, results: &[Primitive], mut parts: Parts) -> R {
    let Results { tensors, words, statistics } = form;
    let leaf = |&(number, autodiff): &Place| Leaf::new(results[number].clone(), autodiff);
    if !statistics.is_empty() {
        replace(model.clone(), statistics.iter().map(|place| place.as_ref().map(leaf)));
    }
    (parts.leaves, parts.words) = (tensors.iter().map(leaf).collect(), words.iter().copied().collect());
    R::put_together(&mut parts)
}

/// The error is why the function cannot be replayed. It is `None` if a later call may be.
fn trace<M: Module, A: Traced, R: Traced>(
    model: &M,
    mut parts: Parts,
    function: fn(&M, A) -> R,
    has_cells: &mut bool,
) -> (R, Result<Trace, Option<String>>) {
    publish_statistics(model);
    let weights = Weights::of(model);
    let olds = Vec::from_iter(weights.tensors.iter().map(|(_, leaf)| leaf.clone()));
    let autodiff = Vec::from_iter(olds.iter().chain(&parts.leaves).map(|leaf| leaf.autodiff));
    let (tracing, renamed) = Tracing::start(primitives(weights, &mut parts));
    let mut renamed = renamed.into_iter().zip(autodiff).map(|(tensor, autodiff)| Leaf::new(tensor, autodiff));
    let traced_model = replace(model.clone(), Vec::from_iter(renamed.by_ref().take(olds.len()).map(Some)));
    parts.leaves = renamed.collect();
    let id = |leaf: &Leaf| leaf.primitive().map(|(tensor, _)| tensor.id);
    let ids = Weights::of(&traced_model).ids();
    *has_cells |= Weights::of(model).ids().iter().zip(&ids).any(|(own, renamed)| own == renamed);

    IS_TRACING.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(|| function(&traced_model, A::put_together(&mut parts))));
    IS_TRACING.set(false);

    // The model gets back its own running statistics, or their new values.
    publish_statistics(&traced_model);
    let news = Weights::of(&traced_model).tensors.into_iter().zip(ids);
    let news = Vec::from_iter(news.map(|((_, leaf), old)| (id(&leaf) != old).then_some(leaf)));
    replace(traced_model, news.iter().zip(&olds).map(|(new, old)| new.as_ref().or(Some(old)).cloned()));
    outcome.unwrap_or_else(|panic| resume_unwind(panic)).take_apart(&mut parts);

    let (mut ids, mut numbers) = (Vec::new(), HashMap::new());
    let mut place = |leaf: &Leaf| match leaf.primitive() {
        Some((tensor, None)) => {
            let number = *numbers.entry(tensor.id).or_insert(ids.len());
            ids.extend((number == ids.len()).then_some(tensor.id));
            Ok((number, leaf.autodiff))
        }
        Some(_) => Err("autodiff tracks one of its results: return `inner()` or `detach()` of it".to_owned()),
        None => Err(Unreplayable::Foreign.to_string()),
    };
    let tensors: Result<_, _> = parts.leaves.iter().map(&mut place).collect();
    let changed = news.iter().filter(|_| news.iter().any(Option::is_some));
    let statistics: Result<_, _> = changed.map(|new| new.as_ref().map(&mut place).transpose()).collect();
    let recording = tracing.finish(ids);
    let trace = (|| {
        if !parts.foreign.is_empty() {
            return Err(Some("it returns another model's gradients".to_owned()));
        }
        let results = Results { tensors: tensors?, words: parts.words.iter().copied().collect(), statistics: statistics? };
        let recording = recording.map_err(|why| (why != Unreplayable::Failed).then(|| why.to_string()))?;
        Ok(Trace { recording: Arc::new(recording), results, calls: 1 })
    })();
    (R::put_together(&mut parts), trace)
}

/// Keeps a new trace, or audits the known one against it.
fn keep(traces: &mut Traces, key: Key, new: Result<Trace, Option<String>>, caller: &Location) {
    let (reason, was_replayed) = match (new, traces.get(&key)) {
        (Err(None), _) => return,
        (Ok(new), None) => return traces.add(key, new),
        (Err(Some(reason)), known) => (reason, known.is_some_and(|known| known.calls > 2)),
        (Ok(new), Some(known)) => {
            let difference = known.recording.difference(&new.recording);
            let Some(what) = difference.or((known.results != new.results).then_some("its results")) else { return };
            (format!("{what} changed between two calls with like arguments"), known.calls > 2)
        }
    };
    traces.refuse(key.function, reason.clone());
    assert!(
        !was_replayed,
        "the function at {caller} has been replayed, and earlier results may be stale, because now {reason}. It must depend \
         only on its model and its arguments"
    );
    report(&reason, caller);
}

fn report(reason: &str, caller: &Location) {
    if TOTALS.lock().add(Topic::Unreplayed, reason, 1, || caller.to_string()).count == 1 {
        log::warn!("the function at {caller} is not replayed, because {reason}");
    }
    let is_strict = kerf_fusion::settings().is_strict;
    assert!(!is_strict, "the function at {caller} cannot be replayed, because {reason} (strict mode)");
}
