//! A kernel, as CubeCL compiles it.

use super::statistics;
use cubecl::{
    ExpandType,
    ir::{DeviceProperties, TargetProperties},
    prelude::*,
};
use cubecl_common::hash::{StableHash, StableHasher};
use std::{
    fmt::Debug,
    hash::{Hash, Hasher},
    sync::{Arc, atomic::Ordering::Relaxed},
};

/// A kernel's compile-time configuration, and the way to its body. Its hash must cover all that the body depends on.
pub trait Kernel: Clone + Debug + Eq + Hash + Send + Sync + 'static {
    const NAME: &'static str;
    const CLUSTER: u32 = 1;

    type Arguments: LaunchArg;

    fn threads(&self) -> usize;

    /// The blocks that an NVIDIA multiprocessor should have registers for. Only Kerf's own compiler hears of it.
    fn resident_blocks(&self) -> usize {
        1
    }

    fn expand(&self, scope: &Scope, arguments: &ExpandType<Self::Arguments>);
}

/// A merged launch is told where the blocks of each member start, and where the last end. No other scalar has this type.
pub(crate) type FirstBlock = i64;

/// A kernel together with the compile-time part of its arguments.
pub struct Instance {
    name: &'static str,
    id: KernelId,
    pub resident_blocks: usize,
    /// The launches that it stands for. It takes the arguments of each.
    pub members: usize,
    cluster: u32,
    settings: KernelSettings,
    device: Arc<DeviceProperties>,
    target: Arc<TargetProperties>,
    expand: Box<Expand>,
    /// Whether it goes to CubeCL in a launch, and not to one of Kerf's compilers.
    is_launched: bool,
}

/// Builds a kernel for that many members.
type Expand = dyn Fn(&mut KernelBuilder, usize) + Send + Sync;

impl Instance {
    pub fn new<K: Kernel>(
        kernel: K,
        signature: <K::Arguments as LaunchArg>::CompilationArg,
        settings: KernelSettings,
        client: &Client,
        salt: u64,
    ) -> Self {
        // CubeCL hashes and compares an id three times in each launch, so it gets only a digest.
        let id = KernelId::new::<K>().address_type(settings.address_type).cube_dim(settings.cube_dim);
        Self {
            name: K::NAME,
            id: id.mode(settings.execution_mode).info(digest((&kernel, &signature, salt))),
            resident_blocks: kernel.resident_blocks(),
            members: 1,
            cluster: K::CLUSTER,
            settings,
            device: client.properties_shared(),
            target: client.target_properties_shared(),
            expand: Box::new(move |builder, members| {
                let arguments = K::Arguments::expand(&signature, builder);
                if members > 1 {
                    (1..members).for_each(|_| _ = K::Arguments::expand(&signature, builder));
                    (0..=members).for_each(|_| _ = <FirstBlock as LaunchArg>::expand(&(), builder));
                }
                kernel.expand(&builder.scope, &arguments);
            }),
            is_launched: false,
        }
    }

    pub fn for_members(self, members: usize) -> Self {
        if members == 1 {
            return self;
        }
        Self { members, id: self.id.clone().info(digest((self.id.stable_hash(), members))), ..self }
    }

    pub fn launched(self) -> Self {
        Self { is_launched: true, ..self }
    }
}

/// The stable hasher is slow at many small writes, so they are gathered first.
fn digest(value: impl Hash) -> StableHash {
    struct Bytes(Vec<u8>);
    impl Hasher for Bytes {
        fn write(&mut self, bytes: &[u8]) {
            self.0.extend_from_slice(bytes);
        }

        fn finish(&self) -> u64 {
            unreachable!("only its bytes are used")
        }
    }
    let mut bytes = Bytes(Vec::with_capacity(1024));
    value.hash(&mut bytes);
    StableHasher::hash_one(&bytes.0)
}

impl KernelMetadata for Instance {
    fn name(&self) -> &'static str {
        self.name
    }

    fn id(&self) -> KernelId {
        self.id.clone()
    }

    fn address_type(&self) -> ElemType {
        self.settings.address_type.unsigned_type()
    }
}

impl CubeKernel for Instance {
    fn define(&self) -> KernelDefinition {
        if self.is_launched {
            statistics::COMPILED.fetch_add(1, Relaxed);
        }
        // The name is part of the source, which must be the same in every process.
        let mut settings = self.settings.clone().kernel_name(self.name);
        if self.cluster > 1 {
            settings = settings.cluster_dim(CubeDim::new_1d(self.cluster).into());
        }
        let mut builder = KernelBuilder::new(settings);
        builder.runtime_properties(self.target.as_ref().clone());
        builder.device_properties(&self.device);
        (self.expand)(&mut builder, self.members);
        builder.build()
    }

    /// CubeCL's own compile of a merged kernel would compute only the first member, so it must fail.
    fn source(&self) -> Option<PrecompiledSource> {
        (self.members > 1).then(refused_source)
    }
}

/// A source in a language that no compiler takes.
pub(crate) fn refused_source() -> PrecompiledSource {
    PrecompiledSource { source: String::new(), entrypoint_name: String::new(), lang: "no" }
}
