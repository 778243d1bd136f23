//! Changes to a model's loop.

use burn::optim::{AdamConfig, AdamWConfig, ModuleOptimizer, SgdConfig};
use clap::{Args, ValueEnum};

#[derive(Args, Clone, Copy, Default)]
pub struct Additions {
    /// Replay each step with `Jit`, and generate with a `KvCache`.
    #[arg(long)]
    pub jit: bool,
    /// Train with Kerf's optimizers, and not Burn's.
    #[arg(long)]
    kerf_adamw: bool,
    /// Read a language model's loss on each step.
    #[arg(long)]
    pub read_loss: Option<Moment>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Moment {
    BeforeBackward,
    AfterUpdate,
}

impl Additions {
    fn optimizer<C>(
        self,
        config: C,
        kerfs: fn(&C) -> ModuleOptimizer,
        burns: fn(&C) -> ModuleOptimizer,
    ) -> ModuleOptimizer {
        if self.kerf_adamw { kerfs(&config) } else { burns(&config) }
    }

    pub fn adamw(self, config: AdamWConfig) -> ModuleOptimizer {
        self.optimizer(config, burn_kerf::adamw, AdamWConfig::init)
    }

    pub fn adam(self, config: AdamConfig) -> ModuleOptimizer {
        self.optimizer(config, burn_kerf::adam, AdamConfig::init)
    }

    pub fn sgd(self, config: SgdConfig) -> ModuleOptimizer {
        self.optimizer(config, burn_kerf::sgd, SgdConfig::init)
    }
}
