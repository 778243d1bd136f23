//! GEMMs, groups and convolutions as launches of a compiled program. Their inputs are A, B, the epilogue's, and any scales.

use crate::{
    buffers::Buffers, convolution::ConvolutionPlan, gemm::Gemm, grouped::GroupedPlan,
    launch::first_that_compiles, plan::Plan, reference::Reference,
};
use cubecl::prelude::Client;
use kerf_core::{
    compile::Failure,
    launch::{self, HostBuffers, Planned, Queue, Sizes},
};
use smallvec::SmallVec;
use std::iter::{once, once_with};

pub(crate) fn named<'a>(&launch::Buffers { inputs, outputs, scalars }: &launch::Buffers<'a>) -> Buffers<'a> {
    Buffers::new(inputs[0], inputs[1], outputs).with_inputs(&inputs[2..]).with_scalars(scalars)
}

fn sizes(gemm: &Gemm) -> Sizes {
    let mut bytes = gemm.tensors().map(|(_, layout)| layout.buffer_bytes());
    let inputs = bytes.by_ref().take(2 + gemm.input_buffers()).collect();
    Sizes { inputs, outputs: bytes.collect(), scalars: gemm.epilogue.scalars() }
}

impl Planned for Plan {
    fn sizes(&self) -> Sizes {
        sizes(self.gemm())
    }

    fn enqueue(&self, queue: &mut Queue, buffers: &launch::Buffers) {
        self.queue(queue, &named(buffers));
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        let reference = Reference::new(self.gemm(), buffers.inputs, buffers.scalars);
        reference.buffers(buffers.outputs, |at| reference.product(at))
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        let reference = Reference::new(self.gemm(), buffers.inputs, buffers.scalars);
        reference.check_samples(buffers.outputs, |at| reference.product(at))
    }

    fn load(&self, client: &Client, buffers: &launch::Buffers) -> Result<Option<Box<dyn Planned>>, Failure> {
        let plans =
            once(self.clone()).chain(once_with(|| self.gemm().ranked(&self.device)).flatten().flatten());
        Ok(Some(Box::new(first_that_compiles(plans, |plan| launch::load(plan, client, buffers))?)))
    }
}

impl Planned for GroupedPlan {
    fn sizes(&self) -> Sizes {
        self.apart.iter().map(Plan::sizes).sum()
    }

    fn enqueue(&self, queue: &mut Queue, buffers: &launch::Buffers) {
        let each: SmallVec<[_; 8]> = buffers.among(&self.apart).map(|(_, own)| named(&own)).collect();
        self.queue(queue, &each);
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        buffers.among(&self.apart).flat_map(|(plan, own)| plan.on_host(&own)).collect()
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        buffers.among(&self.apart).try_for_each(|(plan, own)| plan.verify(&own))
    }

    fn load(&self, client: &Client, buffers: &launch::Buffers) -> Result<Option<Box<dyn Planned>>, Failure> {
        self.or_in_turn(|| launch::load(self, client, buffers)).map(|()| None)
    }
}

impl Planned for ConvolutionPlan {
    fn sizes(&self) -> Sizes {
        sizes(&self.convolution.parts)
    }

    fn enqueue(&self, queue: &mut Queue, buffers: &launch::Buffers) {
        self.queue(queue, &named(buffers));
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        let reference = Reference::new(&self.convolution.parts, buffers.inputs, buffers.scalars);
        reference.buffers(buffers.outputs, |at| self.convolution.product([reference.a, reference.b], at))
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        let reference = Reference::new(&self.convolution.parts, buffers.inputs, buffers.scalars);
        reference
            .check_samples(buffers.outputs, |at| self.convolution.product([reference.a, reference.b], at))
    }
}
