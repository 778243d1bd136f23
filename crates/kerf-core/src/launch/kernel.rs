//! A kernel, as CubeCL compiles it.

use crate::compile::statistics;
use cubecl::{
    ExpandType,
    ir::{DeviceProperties, TargetProperties},
    prelude::*,
};
use std::{
    fmt::Debug,
    hash::Hash,
    sync::{Arc, atomic::Ordering::Relaxed},
};

/// A kernel's compile-time configuration, and the way to its body.
pub trait Kernel: Clone + Debug + Eq + Hash + Send + Sync + 'static {
    const NAME: &'static str;
    const CLUSTER: u32 = 1;

    type Arguments: LaunchArg;

    fn threads(&self) -> usize;

    fn expand(&self, scope: &Scope, arguments: &ExpandType<Self::Arguments>);
}

/// A kernel together with the compile-time part of its arguments.
pub(super) struct Instance<K: Kernel> {
    pub kernel: K,
    pub signature: <K::Arguments as LaunchArg>::CompilationArg,
    pub settings: KernelSettings,
    pub device: Arc<DeviceProperties>,
    pub target: Arc<TargetProperties>,
    pub salt: u64,
    /// Whether it goes to CubeCL in a launch, and not to one of Kerf's compilers.
    pub is_launched: bool,
}

impl<K: Kernel> KernelMetadata for Instance<K> {
    fn name(&self) -> &'static str {
        K::NAME
    }

    fn id(&self) -> KernelId {
        let settings = &self.settings;
        let id = KernelId::new::<Self>().address_type(settings.address_type).cube_dim(settings.cube_dim);
        id.mode(settings.execution_mode).info((self.kernel.clone(), self.signature.clone(), self.salt))
    }

    fn address_type(&self) -> ElemType {
        self.settings.address_type.unsigned_type()
    }
}

impl<K: Kernel> CubeKernel for Instance<K> {
    fn define(&self) -> KernelDefinition {
        if self.is_launched {
            statistics::COMPILED.fetch_add(1, Relaxed);
        }
        // The name is part of the source, which must be the same in every process.
        let mut settings = self.settings.clone().kernel_name(K::NAME);
        if K::CLUSTER > 1 {
            settings = settings.cluster_dim(CubeDim::new_1d(K::CLUSTER).into());
        }
        let mut builder = KernelBuilder::new(settings);
        builder.runtime_properties(self.target.as_ref().clone());
        builder.device_properties(&self.device);
        let arguments = K::Arguments::expand(&self.signature, &mut builder);
        self.kernel.expand(&builder.scope, &arguments);
        builder.build()
    }
}
