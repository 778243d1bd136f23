//! GEMMs, groups and convolutions as launches of a compiled program. Their inputs are A, B, the epilogue's, and any scales.

use crate::{
    buffers::Buffers, convolution::ConvolutionPlan, error::Error, gemm::Gemm, grouped::GroupedPlan,
    plan::Plan, reference::Reference,
};
use cubecl::prelude::Client;
use kerf_core::{
    compile::Urgency,
    launch::{self, HostBuffers, Planned, Stop},
};
use smallvec::SmallVec;

fn named<'a>(buffers: &launch::Buffers<'a>) -> Buffers<'a> {
    let launch::Buffers { inputs, outputs, scalars } = *buffers;
    Buffers::new(inputs[0], inputs[1], outputs).with_inputs(&inputs[2..]).with_scalars(scalars)
}

fn reference<'a>(gemm: &'a Gemm, buffers: &HostBuffers<'a>) -> Reference<'a> {
    let HostBuffers { inputs, scalars, .. } = *buffers;
    Reference { gemm, a: inputs[0], b: inputs[1], inputs: inputs[2..].to_vec(), scalars }
}

fn sizes(buffers: &HostBuffers) -> impl Iterator<Item = usize> {
    buffers.outputs.iter().map(|output| output.len())
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Launch { out_of_memory: true, .. } => Self::Marked,
            error => Self::Failed(error.to_string()),
        }
    }
}

impl Planned for Plan {
    fn compile_ahead(&self, client: &Client, urgency: Urgency) {
        self.start_compiling(client, urgency);
    }

    fn load(&self, client: &Client, buffers: &launch::Buffers) -> Result<Option<Box<dyn Planned>>, Stop> {
        Ok(Some(Box::new(self.gemm().launch_preferring(Some(self), client, &named(buffers))?)))
    }

    fn run(&self, client: &Client, buffers: &launch::Buffers) -> Result<(), Stop> {
        Ok(self.launch_again(client, &named(buffers))?)
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        reference(self.gemm(), buffers).buffers(sizes(buffers))
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        reference(self.gemm(), buffers).check_samples(buffers.outputs)
    }
}

impl GroupedPlan {
    fn of_each<'a>(&self, buffers: &launch::Buffers<'a>) -> SmallVec<[Buffers<'a>; 8]> {
        (0..self.apart.len()).map(|slot| named(&buffers.of_slot(slot, self.apart.len()))).collect()
    }
}

impl Planned for GroupedPlan {
    fn compile_ahead(&self, client: &Client, urgency: Urgency) {
        self.start_compiling(client, urgency);
    }

    fn load(&self, client: &Client, buffers: &launch::Buffers) -> Result<Option<Box<dyn Planned>>, Stop> {
        Ok(self.launch(client, &self.of_each(buffers)).map(|()| None)?)
    }

    fn run(&self, client: &Client, buffers: &launch::Buffers) -> Result<(), Stop> {
        Ok(self.launch_again(client, &self.of_each(buffers))?)
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        let plans = self.apart.iter().enumerate();
        plans.flat_map(|(slot, plan)| plan.on_host(&buffers.of_slot(slot, self.apart.len()))).collect()
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        let mut plans = self.apart.iter().enumerate();
        plans.try_for_each(|(slot, plan)| plan.verify(&buffers.of_slot(slot, self.apart.len())))
    }
}

impl Planned for ConvolutionPlan {
    fn compile_ahead(&self, client: &Client, urgency: Urgency) {
        self.products().iter().for_each(|product| product.start_compiling(client, urgency));
    }

    fn load(&self, client: &Client, buffers: &launch::Buffers) -> Result<Option<Box<dyn Planned>>, Stop> {
        Ok(self.launch(client, &named(buffers)).map(|()| None)?)
    }

    fn run(&self, client: &Client, buffers: &launch::Buffers) -> Result<(), Stop> {
        Ok(self.launch_again(client, &named(buffers))?)
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        let product = |at: &[usize]| self.convolution.product([buffers.inputs[0], buffers.inputs[1]], at);
        reference(&self.convolution.parts, buffers).buffers_of(sizes(buffers), product)
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        let product = |at: &[usize]| self.convolution.product([buffers.inputs[0], buffers.inputs[1]], at);
        reference(&self.convolution.parts, buffers).check_samples_against(buffers.outputs, product)
    }
}
