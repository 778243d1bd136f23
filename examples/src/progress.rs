//! Shows training as a progress bar, and prints the loss now and then.

use crate::say;
use burn::train::{
    logger::{EvaluationProgressLogger, TrainingProgressLogger},
    metric::MetricDefinition,
    renderer::*,
};
use indicatif::{ProgressBar, ProgressStyle};
use std::ops::Range;

/// The loss is printed for this many steps at the start, and about this many times after.
const FIRST_STEPS: u64 = 5;
const LINES: u64 = 10;

/// A renderer for burn-train.
pub struct Progress {
    bar: ProgressBar,
    steps: Range<u64>,
    steps_in_epoch: u64,
    /// The last step of this epoch.
    epoch_end: u64,
    devices: usize,
    /// What the devices have reported of this step.
    losses: Vec<f64>,
    validation: Option<f64>,
}

impl Progress {
    /// `epochs` counts from 0, or from those that an earlier run finished.
    pub fn new(epochs: Range<usize>, steps_in_epoch: usize, devices: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")
            .expect("the template is valid");
        let steps_in_epoch = steps_in_epoch as u64;
        let steps = epochs.start as u64 * steps_in_epoch..epochs.end as u64 * steps_in_epoch;
        let bar = ProgressBar::new(steps.end).with_style(style).with_position(steps.start);
        Self { bar, steps, steps_in_epoch, epoch_end: 0, devices, losses: Vec::new(), validation: None }
    }
}

impl MetricsRendererTraining for Progress {
    fn update_train(&mut self, state: MetricState) {
        let step = self.bar.position() + 1;
        let MetricState::Numeric(_, Some(loss)) = state else { return };
        // The epoch's summary arrives the same way, after its last step.
        if step > self.epoch_end {
            return;
        }
        self.losses.push(loss.current());
        if self.losses.len() < self.devices {
            return;
        }
        let loss = self.losses.drain(..).sum::<f64>() / self.devices as f64;
        self.bar.inc(1);
        self.bar.set_message(format!("loss {loss:.3}"));
        let Range { start, end } = self.steps;
        if step <= start + FIRST_STEPS || step == end || step.is_multiple_of(end.div_ceil(LINES)) {
            self.bar.suspend(|| say!("step {step:>5}  loss {loss:.5}"));
        }
    }

    fn update_valid(&mut self, state: MetricState) {
        // The last one is the mean of all batches.
        if let MetricState::Numeric(_, Some(loss)) = state {
            self.validation = Some(loss.current());
        }
    }
}

impl TrainingProgressLogger for Progress {
    fn start(&mut self, _: usize, _: usize, _: Option<usize>, _: Option<&str>) {}
    fn update_epoch(&mut self, _: usize) {}
    fn update_split(&mut self, _: usize) {}
    fn log_event_training(&mut self, _: String) {}

    fn start_split(&mut self, _: &str, _: usize) {
        self.epoch_end = self.bar.position() + self.steps_in_epoch;
    }

    fn end_split(&mut self) {
        if let Some(loss) = self.validation.take() {
            self.bar.suspend(|| say!("validation  loss {loss:.5}"));
        }
    }

    fn end(&mut self) {
        self.bar.finish_and_clear();
    }
}

// No example has a test set, but a renderer must be able to.

impl MetricsRendererEvaluation for Progress {
    fn update_test(&mut self, _: EvaluationName, _: MetricState) {}
}

impl EvaluationProgressLogger for Progress {
    fn start_global_progress(&mut self, _: usize) {}
    fn start_test(&mut self, _: &str, _: usize) {}
    fn update_test_progress(&mut self, _: usize) {}
    fn end_test(&mut self) {}
    fn end_global_progress(&mut self) {}
    fn log_event_evaluation(&mut self, _: String) {}
}

impl MetricsRenderer for Progress {
    fn manual_close(&mut self) {}
    fn register_metric(&mut self, _: MetricDefinition) {}
}
