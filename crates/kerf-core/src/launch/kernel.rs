//! A kernel, as CubeCL compiles it.

use cubecl::{
    ExpandType,
    ir::{DeviceProperties, TargetProperties},
    prelude::*,
};
use std::{fmt::Debug, hash::Hash, sync::Arc};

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
}

impl<K: Kernel> KernelMetadata for Instance<K> {
    fn name(&self) -> &'static str {
        K::NAME
    }

    fn id(&self) -> KernelId {
        let settings = &self.settings;
        let id = KernelId::new::<Self>().address_type(settings.address_type).cube_dim(settings.cube_dim);
        id.mode(settings.execution_mode).info((self.kernel.clone(), self.signature.clone()))
    }

    fn address_type(&self) -> ElemType {
        self.settings.address_type.unsigned_type()
    }
}

impl<K: Kernel> CubeKernel for Instance<K> {
    fn define(&self) -> KernelDefinition {
        crate::compile::statistics::count_kernel();
        let mut settings = self.settings.clone().kernel_name(self.id().entrypoint_name(K::NAME));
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
