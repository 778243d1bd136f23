//! A kernel, as CubeCL compiles it.

use super::{database::salt, statistics, table};
use cubecl::{
    ExpandType,
    ir::{DeviceProperties, TargetProperties},
    prelude::*,
};
use cubecl_common::hash::{StableHash, StableHasher};
use std::{
    any::TypeId,
    hash::{Hash, Hasher},
    sync::{Arc, atomic::Ordering::Relaxed},
};

/// A kernel whose arguments are `A`. Its name and its `code` must tell it from every other with such arguments.
pub struct Kernel<A: LaunchArg, C> {
    pub name: &'static str,
    pub threads: usize,
    pub body: fn(&Scope, &ExpandType<A>, C),
    /// All that is compiled into the body, besides the types of its arguments.
    pub code: C,
    /// The blocks of a cluster.
    pub cluster: usize,
    /// The blocks that an NVIDIA multiprocessor should have registers for. Only Kerf's own compiler hears of it.
    pub resident_blocks: usize,
}

impl<A: LaunchArg, C> Kernel<A, C> {
    pub fn new(name: &'static str, threads: usize, body: fn(&Scope, &ExpandType<A>, C), code: C) -> Self {
        Self { name, threads, body, code, cluster: 1, resident_blocks: 1 }
    }
}

/// A kernel together with the compile-time part of its arguments.
pub struct Instance {
    name: &'static str,
    id: KernelId,
    /// What its id says, without the salt.
    digest: StableHash,
    pub resident_blocks: usize,
    /// The launches that it stands for. It takes the arguments of each.
    members: usize,
    settings: KernelSettings,
    device: Arc<DeviceProperties>,
    target: Arc<TargetProperties>,
    expand: Box<Expand>,
    pub receiver: Receiver,
}

/// What a kernel is given to.
#[derive(Clone, Copy, PartialEq)]
pub enum Receiver {
    /// One of Kerf's.
    Compiler,
    Device,
    /// What reads the arguments for [direct launches](crate::launch::Direct), and runs nothing.
    Collector,
}

/// Declares the arguments of that many members, and builds the body on those of the first.
type Expand = dyn Fn(&mut KernelBuilder, usize) + Send + Sync;

impl Instance {
    pub fn new<A: LaunchArg, C: Copy + Hash + Send + Sync + 'static>(
        Kernel { name, body, code, cluster, resident_blocks, .. }: Kernel<A, C>,
        signature: A::CompilationArg,
        mut settings: KernelSettings,
        members: usize,
        client: &Client,
    ) -> Self {
        // CubeCL hashes and compares an id three times in each launch, so it gets only a digest.
        let id = KernelId::new::<(A, C)>().address_type(settings.address_type).cube_dim(settings.cube_dim);
        let digest =
            digest((TypeId::of::<(A, C)>(), name, code, cluster, resident_blocks, &signature, members));
        let id = id.mode(settings.execution_mode).info((digest, salt(client)));
        if cluster > 1 {
            settings = settings.cluster_dim(CubeDim::new_1d(cluster as u32).into());
        }
        let expand = Box::new(move |builder: &mut KernelBuilder, members| {
            let arguments = A::expand(&signature, builder);
            (1..members).for_each(|_| _ = A::expand(&signature, builder));
            body(&builder.scope, &arguments, code);
        });
        let (device, target) = (client.properties_shared(), client.target_properties_shared());
        Self {
            name,
            id,
            digest,
            resident_blocks,
            members,
            settings,
            device,
            target,
            expand,
            receiver: Receiver::Compiler,
        }
    }

    /// Within one executable, kernels with the same fingerprint have the same source.
    pub fn fingerprint(&self) -> StableHash {
        digest((self.digest, self.id.address_type, self.id.cube_dim, &self.device.identity.name))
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
        // CubeCL's observers hear of that launch too.
        if self.receiver == Receiver::Collector { "kerf_prepare" } else { self.name }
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
        if self.receiver == Receiver::Device {
            statistics::COMPILED.fetch_add(1, Relaxed);
        }
        // The name is part of the source, which must be the same in every process.
        let mut builder = KernelBuilder::new(self.settings.clone().kernel_name(self.name));
        builder.runtime_properties(self.target.as_ref().clone());
        builder.device_properties(&self.device);
        (self.expand)(&mut builder, self.members);
        if self.members > 1 { table::build(builder, self.members) } else { builder.build() }
    }
}
