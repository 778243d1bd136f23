//! From Burn's configurations to the numbers of an update.

use super::update::Update;
use burn::grad_clipping::GradientClipping;
use burn::optim::{
    AdamConfig, AdamWConfig, ModuleOptimizer, SgdConfig, decay::WeightDecayConfig, momentum::MomentumConfig,
};
use kerf_compiler::ops::update::{Clipping, Method, Rule};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Takes the place of `config.init()`, for models of any type and on any device.
///
/// In bf16, Burn's own AdamW loses small steps and all of its weight decay to rounding. This one keeps both moments in
/// f32, and master weights in f32 for 16-bit parameters. That takes 12 bytes for each weight, where Burn's takes 4. It
/// is also less work for the host: one operation for each parameter, clipping included, where Burn's records 16 or more.
///
/// Its state is saved and loaded as any optimizer's, and it also loads what Burn's AdamW has saved.
///
/// ```
/// use burn::optim::AdamWConfig;
///
/// let optimizer = burn_kerf::adamw(&AdamWConfig::new().with_weight_decay(0.1));
/// ```
pub fn adamw(config: &AdamWConfig) -> ModuleOptimizer {
    Optimizer::from(config).clipping_as(config.init())
}

/// The same as [`adamw`], for Adam.
pub fn adam(config: &AdamConfig) -> ModuleOptimizer {
    Optimizer::from(config).clipping_as(config.init())
}

/// The same as [`adamw`], for SGD.
pub fn sgd(config: &SgdConfig) -> ModuleOptimizer {
    Optimizer::from(config).clipping_as(config.init())
}

/// The rule of [`adamw`], [`adam`] or [`sgd`], for a group of parameters. It takes the place of `config.build()`.
///
/// ```
/// use burn::{module::ParamGroup, optim::AdamWConfig};
///
/// let undecayed = burn_kerf::Optimizer::from(&AdamWConfig::new().with_weight_decay(0.0));
/// let optimizer = burn_kerf::adamw(&AdamWConfig::new()).with_group(ParamGroup::from_predicate("bias"), undecayed, None);
/// ```
#[derive(Clone, Debug)]
pub struct Optimizer {
    pub(super) rule: Rule,
    pub(super) amsgrad: bool,
    /// For each moment, the weights of its old value and of the new term.
    averages: [[f64; 2]; 2],
    epsilon: f64,
    decay: f64,
    /// With its threshold.
    clipping: Option<(Clipping, f32)>,
}

#[derive(Deserialize)]
struct Adam<Decay> {
    beta_1: f32,
    beta_2: f32,
    epsilon: f32,
    amsgrad: bool,
    weight_decay: Decay,
    #[serde(default)]
    cautious_weight_decay: bool,
}

#[derive(Deserialize)]
struct Sgd {
    weight_decay: Option<WeightDecayConfig>,
    momentum: Option<MomentumConfig>,
}

/// The fields of Burn's configurations are private.
fn fields<T: DeserializeOwned>(config: &impl Serialize) -> T {
    serde_json::to_value(config)
        .and_then(serde_json::from_value)
        .expect("an optimizer's settings must be finite numbers")
}

fn penalty(decay: &Option<WeightDecayConfig>) -> f32 {
    decay.as_ref().map_or(0.0, |decay| decay.penalty)
}

impl From<&AdamWConfig> for Optimizer {
    fn from(config: &AdamWConfig) -> Self {
        let adam: Adam<f32> = fields(config);
        adam.optimizer(
            if adam.cautious_weight_decay { Rule::CautiousAdamW } else { Rule::AdamW },
            adam.weight_decay,
        )
    }
}

impl From<&AdamConfig> for Optimizer {
    fn from(config: &AdamConfig) -> Self {
        let adam: Adam<_> = fields(config);
        adam.optimizer(Rule::Adam, penalty(&adam.weight_decay))
    }
}

impl From<&SgdConfig> for Optimizer {
    fn from(config: &SgdConfig) -> Self {
        let Sgd { weight_decay, momentum } = fields(config);
        let (rule, average) = momentum.map_or((Rule::Sgd, [0.0; 2]), |config| {
            (
                if config.nesterov { Rule::Nesterov } else { Rule::Momentum },
                [config.momentum, 1.0 - config.dampening],
            )
        });
        Self {
            rule,
            amsgrad: false,
            averages: [average, [0.0; 2]],
            epsilon: 0.0,
            decay: penalty(&weight_decay).into(),
            clipping: None,
        }
    }
}

impl<Decay> Adam<Decay> {
    fn optimizer(&self, rule: Rule, decay: f32) -> Optimizer {
        let averages = [self.beta_1, self.beta_2].map(f64::from).map(|beta| [beta, 1.0 - beta]);
        Optimizer {
            rule,
            amsgrad: self.amsgrad,
            averages,
            epsilon: self.epsilon.into(),
            decay: decay.into(),
            clipping: None,
        }
    }
}

impl Optimizer {
    /// Clips each gradient as Burn does, but inside the update. Give `with_group` no clipping then.
    pub fn with_grad_clipping(self, clipping: GradientClipping) -> Self {
        let clipping = match clipping {
            GradientClipping::Value(threshold) => (Clipping::Value, threshold),
            GradientClipping::Norm(threshold) => (Clipping::Norm, threshold),
        };
        Self { clipping: Some(clipping), ..self }
    }

    /// JSON has no infinity, so the clipping comes from Burn's own optimizer.
    fn clipping_as(self, burns: ModuleOptimizer) -> ModuleOptimizer {
        burns.grad_clipping().cloned().into_iter().fold(self, Self::with_grad_clipping).into()
    }

    /// Update number `time`, which counts from 1.
    pub(super) fn update(&self, rate: f64, time: usize, is_first: bool) -> Update {
        let [[keep_1, take_1], [keep_2, take_2]] = self.averages;
        let [correct_1, correct_2] = [keep_1, keep_2].map(|beta| (1.0 - beta.powf(time as f64)).recip());
        // SGD's first velocity is the whole gradient.
        let take_1 = if is_first && self.rule.moments() == 1 { 1.0 } else { take_1 };
        let decay = if matches!(self.rule, Rule::AdamW | Rule::CautiousAdamW) {
            rate * self.decay
        } else {
            self.decay
        };
        let (clipping, threshold) = self.clipping.unzip();
        let threshold = threshold.unwrap_or(0.0).into();
        let scalars =
            [keep_1, take_1, correct_1, keep_2, take_2, correct_2, self.epsilon, rate, decay, threshold];
        Update { method: Method { rule: self.rule, clipping }, scalars }
    }
}
