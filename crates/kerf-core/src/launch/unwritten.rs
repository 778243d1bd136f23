//! Making the outputs of a launch that never reached the device unreadable, as CubeCL does for one that fails there.

use cubecl::{
    prelude::*,
    server::{Handle, KernelArguments},
};

/// CubeCL has no call for this, so it is given a launch that it must refuse.
pub fn mark_unwritten(client: &Client, outputs: &[&Handle]) {
    mark_unwritten_by(client, outputs, "in place of one of Kerf's, whose launch returned an error");
}

/// Marks `outputs` as unwritten, with an error that gives `name` as the kernel's.
pub fn mark_unwritten_by(client: &Client, outputs: &[&Handle], name: &'static str) {
    let bindings = outputs.iter().map(|&output| output.clone().binding()).collect();
    let arguments = KernelArguments::new().with_buffers(bindings);
    client.launch(Box::new(Refused(name)), CubeCount::new_single(), arguments);
}

struct Refused(&'static str);

impl KernelMetadata for Refused {
    fn name(&self) -> &'static str {
        self.0
    }

    fn id(&self) -> KernelId {
        KernelId::new::<Self>().info(self.0)
    }

    fn address_type(&self) -> ElemType {
        AddressType::U32.unsigned_type()
    }
}

impl CubeKernel for Refused {
    fn define(&self) -> KernelDefinition {
        let threads = CubeDim::new_single().into();
        KernelBuilder::new(KernelSettings::new(threads, ExecutionMode::Checked, AddressType::U32)).build()
    }

    fn source(&self) -> Option<PrecompiledSource> {
        // No compiler takes this language.
        Some(PrecompiledSource { source: String::new(), entrypoint_name: String::new(), lang: "no" })
    }
}
