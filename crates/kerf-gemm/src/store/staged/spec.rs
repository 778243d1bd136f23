//! The arguments of a staged store.

use super::{
    StagedLaunch,
    routes::{Routes, Source, StagedMemory, swizzle},
};
use crate::{
    bindings::Bindings,
    problem::Problem,
    store::direct::{DestinationSpec, PartialsSpec},
};
use kerf_core::{
    Device,
    global::{MappedSpec, Matrices, WIDEST_ACCESS},
    warp::subtile::SUBTILE,
};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

#[derive(Debug)]
pub(crate) struct StagedSpec {
    destination: DestinationSpec,
    partials: PartialsSpec,
    /// The tensors that TMA moves, each with its number.
    mapped_inputs: Vec<(usize, MappedSpec)>,
    mapped_outputs: Vec<(usize, MappedSpec)>,
    routes: Arc<Routes>,
    memory: StagedMemory,
    lookahead: usize,
    boxed_columns: usize,
}

impl StagedSpec {
    pub fn new(
        problem: &Problem,
        device: &Device,
        routes: &Arc<Routes>,
        memory: StagedMemory,
        lookahead: usize,
        tile: MatrixCoord,
    ) -> Self {
        let map = |(index, matrices): (usize, &Matrices)| {
            let swizzle = swizzle(matrices.dtype, routes.major);
            (index, MappedSpec::new(problem.like_product(matrices), routes.major, SUBTILE, swizzle))
        };
        let (inputs, outputs) = (problem.inputs.iter().enumerate(), problem.outputs.iter().enumerate());
        let is_ragged = !problem.is_swapped
            && problem
                .outputs
                .iter()
                .any(|output| !(problem.n * output.dtype.size()).is_multiple_of(WIDEST_ACCESS));
        let subtiles =
            if is_ragged { problem.n / SUBTILE.column() } else { problem.n.div_ceil(SUBTILE.column()) };
        Self {
            destination: DestinationSpec::new(problem, device, 1),
            partials: PartialsSpec::new(problem, tile, 2),
            mapped_inputs: inputs
                .filter(|&(index, _)| matches!(routes.sources[index], Source::Tma { .. }))
                .map(map)
                .collect(),
            mapped_outputs: outputs
                .filter(|&(index, _)| routes.sinks[index].map.is_some())
                .map(map)
                .collect(),
            routes: routes.clone(),
            memory,
            lookahead,
            boxed_columns: subtiles * SUBTILE.column(),
        }
    }

    pub fn bind(&self, bindings: &Bindings) -> StagedLaunch {
        let inputs = self
            .mapped_inputs
            .iter()
            .map(|(index, map)| map.readable(bindings.inputs[*index], bindings.slab));
        let outputs = self
            .mapped_outputs
            .iter()
            .map(|(index, map)| map.writable(bindings.outputs[*index], bindings.slab));
        StagedLaunch {
            destination: self.destination.bind(bindings),
            partials: self.partials.bind(bindings),
            maps: inputs.chain(outputs).collect(),
            lookahead: self.lookahead,
            boxed_columns: self.boxed_columns,
            routes: self.routes.clone(),
            memory: self.memory,
        }
    }
}
