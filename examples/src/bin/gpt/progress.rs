//! Shows training as a progress bar, and prints the loss now and then.

use burn::train::{
    logger::{EvaluationProgressLogger, TrainingProgressLogger},
    metric::MetricDefinition,
    renderer::*,
};
use indicatif::{ProgressBar, ProgressStyle};
use kerf_examples::say;

/// The loss is printed for this many steps at the start, and about this many times after.
const FIRST_STEPS: u64 = 5;
const LINES: u64 = 10;

pub struct Progress {
    bar: ProgressBar,
    steps: u64,
    devices: usize,
    /// What the devices have reported of this step.
    losses: Vec<f64>,
}

impl Progress {
    pub fn new(steps: usize, devices: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")
            .expect("the template is valid");
        let bar = ProgressBar::new(steps as u64).with_style(style);
        Self { bar, steps: steps as u64, devices, losses: Vec::new() }
    }
}

impl MetricsRendererTraining for Progress {
    fn update_train(&mut self, state: MetricState) {
        // The epoch's summary arrives the same way, after the last step.
        let step = self.bar.position() + 1;
        let MetricState::Numeric(_, Some(loss)) = state else { return };
        self.losses.push(loss.current());
        if step > self.steps || self.losses.len() < self.devices {
            return;
        }
        let loss = self.losses.drain(..).sum::<f64>() / self.devices as f64;
        self.bar.inc(1);
        self.bar.set_message(format!("loss {loss:.3}"));
        if step <= FIRST_STEPS || step == self.steps || step.is_multiple_of(self.steps.div_ceil(LINES)) {
            self.bar.suspend(|| say!("step {step:>5}  loss {loss:.5}"));
        }
    }

    fn update_valid(&mut self, _: MetricState) {}
}

impl TrainingProgressLogger for Progress {
    fn start(&mut self, _: usize, _: usize, _: Option<usize>, _: Option<&str>) {}
    fn update_epoch(&mut self, _: usize) {}
    fn start_split(&mut self, _: &str, _: usize) {}
    fn update_split(&mut self, _: usize) {}
    fn log_event_training(&mut self, _: String) {}
    fn end_split(&mut self) {}

    fn end(&mut self) {
        self.bar.finish_and_clear();
    }
}

// This example evaluates nothing, but a renderer must be able to.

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
