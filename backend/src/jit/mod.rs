//! Tracing a function of a model once, and replaying it.
//!
//! | File | Job |
//! |---|---|
//! | `train` | burn-train's traits |
//! | `call` | decides whether a call is replayed, traced or just made |
//! | `seen` | what is known of a model until it is next mapped |
//! | `traces`, `key` | keeps the traces, by all that decides what a function records |
//! | `weights`, `leaf` | a model's tensors, and one tensor as Kerf's device has it |
//! | `traced` | takes arguments and results apart |

cfg_select! {
    any(feature = "cuda", feature = "wgpu") => {
        mod call;
        mod key;
        mod leaf;
        mod seen;
        mod traces;
        mod weights;
        use {seen::Seen, traces::Traces};
    }
    _ => {
        type Traces = ();
        type Seen = ();
    }
}
mod traced;
#[cfg(feature = "train")]
mod train;

pub use traced::{Parts, Traced};

use burn::{
    module::{Content, Devices, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor},
    tensor::Device,
};
use parking_lot::Mutex;
use std::{fmt, ops::Deref, sync::Arc};

/// A model whose steps are traced once, and then replayed with none of Burn's recording. It derefs to the model, and is a
/// [`Module`] that saves and loads as the model does.
///
/// ```
/// use burn::{nn::LinearConfig, optim::{GradientsParams, SgdConfig}, prelude::*, tensor::DeviceKind};
///
/// burn_kerf::install()?;
/// let device = Device::wgpu(DeviceKind::DefaultDevice).autodiff();
/// let mut model = burn_kerf::Jit::new(LinearConfig::new(4, 4).init(&device));
/// let mut optimizer = SgdConfig::new().init();
/// for _ in 0..4 {
///     let (_loss, gradients) = model.call(Tensor::<2>::ones([8, 4], &device), |model, batch| {
///         let loss = model.forward(batch).square().mean();
///         let gradients = GradientsParams::from_grads(loss.backward(), model);
///         (loss.inner(), gradients)
///     });
///     model = optimizer.step(0.1, model, gradients);
/// }
/// device.sync()?;
/// assert_eq!(burn_kerf::report().replays, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Jit<M> {
    model: M,
    /// Clones and mapped models share them.
    traces: Arc<Mutex<Traces>>,
    /// Only clones share it.
    seen: Arc<Mutex<Option<Seen>>>,
}

impl<M: Module> Jit<M> {
    /// Wraps `model`.
    pub fn new(model: M) -> Self {
        Self { model, traces: Arc::default(), seen: Arc::default() }
    }

    /// The model, without its traces.
    pub fn into_inner(self) -> M {
        self.model
    }

    /// Returns `function(model, arguments)`. From the third call with the same shapes and host values on, the function's
    /// operations are replayed, and the function itself seldom runs. A first call in which Burn makes the parameters does not count.
    ///
    /// The function must depend only on the model and its arguments. One that reads a tensor, or keeps one, is called each
    /// time, and the [report](crate::report) says why. So is any function without Kerf.
    ///
    /// # Panics
    ///
    /// Calls 2, 4, 8 and so on up to 1,024, and then every 1,024th, run the function to check it. This panics if one that has
    /// been replayed now does something else, because earlier results may be stale. In strict mode, it also panics if the
    /// function cannot be replayed.
    #[track_caller]
    pub fn call<A: Traced, R: Traced>(&self, arguments: A, function: fn(&M, A) -> R) -> R {
        cfg_select! {
            any(feature = "cuda", feature = "wgpu") => call::call(&self.model, (&self.traces, &self.seen), arguments, function),
            _ => function(&self.model, arguments),
        }
    }

    fn with(self, change: impl FnOnce(M) -> M) -> Self {
        // This lets go of the old weights, so that an update frees each in turn.
        drop(self.seen);
        Self { model: change(self.model), traces: self.traces, seen: Arc::default() }
    }
}

impl<M> Deref for Jit<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.model
    }
}

impl<M: Module> Module for Jit<M> {
    fn collect_devices(&self, devices: Devices) -> Devices {
        self.model.collect_devices(devices)
    }

    fn fork(self, device: &Device) -> Self {
        self.with(|model| model.fork(device))
    }

    fn to_device(self, device: &Device) -> Self {
        self.with(|model| model.to_device(device))
    }

    fn train(self) -> Self {
        self.with(M::train)
    }

    fn valid(&self) -> Self {
        Self { model: self.model.valid(), traces: self.traces.clone(), seen: Arc::default() }
    }

    fn materialize(self) -> Self {
        self.with(M::materialize)
    }

    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        self.model.visit(visitor);
    }

    fn map<Mapper: ModuleMapper>(self, mapper: &mut Mapper) -> Self {
        self.with(|model| model.map(mapper))
    }
}

impl<M: ModuleDisplayDefault> ModuleDisplayDefault for Jit<M> {
    fn content(&self, content: Content) -> Option<Content> {
        self.model.content(content)
    }

    fn num_params(&self) -> usize {
        self.model.num_params()
    }
}

impl<M: ModuleDisplayDefault> ModuleDisplay for Jit<M> {}

impl<M: fmt::Debug> fmt::Debug for Jit<M> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.model.fmt(f)
    }
}

impl<M: fmt::Display> fmt::Display for Jit<M> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.model.fmt(f)
    }
}
