//! A plan's launches, with places for a call's buffers and scalars.

use super::{
    collector::{Collected, Collector},
    driver::{Raw, allocation},
    node::{Function, Node, Site},
    tensor_map::MapSpec,
};
use crate::{
    compile::kernel::{Instance, Receiver},
    launch::{Buffers, Planned, Queue, Sizes},
};
use cubecl::{
    prelude::{Client, CubeCount, CubeKernel},
    server::{Handle, KernelResource},
};
use cudarc::driver::sys::{CUstream, CUtensorMap};
use std::{any::Any, sync::Arc};

/// What a plan is given as its first scalar, in each of two recordings. The others count up from it. Their mantissas differ,
/// so that a multiple of a scalar does not pass for another scalar.
const MARKS: [u32; 2] = [0x3F00_0000, 0x4012_3456];

pub struct Template {
    pub(super) sizes: Sizes,
    /// The bytes of all its workspaces.
    pub(super) workspace: usize,
    launches: Vec<Launch>,
}

struct Launch {
    site: Arc<Site>,
    /// For each address, the number of its buffer and its offset. The workspace follows the outputs.
    places: Vec<Option<(usize, u64)>>,
    words: Vec<u64>,
    /// The 32-bit words that are a call's scalars, each with its scalar's number.
    scalars: Vec<(usize, usize)>,
}

impl Template {
    /// `load` gets a kernel and the sizes of its parameters.
    pub(super) fn new(
        plan: &dyn Planned,
        client: &Client,
        collector: &Collector,
        load: impl Fn(Arc<dyn CubeKernel>, &[usize]) -> Option<Arc<Function>>,
    ) -> Option<Self> {
        let sizes = plan.sizes();
        let (collected, handles) = record(plan, &sizes, client, collector, MARKS[0]);
        let again = (sizes.scalars > 0).then(|| record(plan, &sizes, client, collector, MARKS[1]).0);

        let (given, alignment) =
            (sizes.inputs.len() + sizes.outputs.len(), client.properties().memory.alignment);
        let mut workspace = 0;
        let mut origin = |(number, handle): (usize, &Handle)| {
            let start = workspace;
            workspace += if number < given { 0 } else { handle.size().next_multiple_of(alignment) };
            (allocation(handle), (number.min(given), start))
        };
        let origins = Vec::from_iter(handles.iter().enumerate().map(&mut origin));

        let launch = |(number, (kernel, blocks, arguments)): (usize, Collected)| {
            let (mut places, mut maps, info) = (Vec::new(), Vec::new(), arguments.info);
            for resource in &arguments.resources {
                let (binding, map) = match resource {
                    KernelResource::Buffer(binding) => (binding, None),
                    KernelResource::TensorMap(mapped) => (&mapped.binding, Some(MapSpec::of(&mapped.map)?)),
                };
                let (_, (buffer, start)) = origins.iter().find(|(id, _)| *id == binding.memory.id().value)?;
                places.push(Some((*buffer, start + binding.offset_start.unwrap_or(0))));
                maps.push(map);
            }
            // A tensor map brings a buffer with its shape, which no kernel of Kerf's reads.
            if info.dynamic_metadata_offset < info.data.len() {
                places.push(None);
                maps.push(None);
            }
            let words = info.data[..info.dynamic_metadata_offset].to_vec();
            let scalars = match &again {
                Some(again) => scalar_places(&info.data, &again.get(number)?.2.info.data)?,
                None => Vec::new(),
            };
            let size =
                |map: &Option<_>| if map.is_some() { size_of::<CUtensorMap>() } else { size_of::<u64>() };
            let parameters = Vec::from_iter(maps.iter().map(size).chain([size_of_val(&words[..])]));
            let CubeCount::Static(blocks, ..) = blocks else { return None };
            let mut kernel: Instance = *(kernel as Box<dyn Any>).downcast().ok()?;
            kernel.receiver = Receiver::Compiler;
            let function = load(Arc::new(kernel), &parameters)?;
            Some(Launch { site: Arc::new(Site { function, blocks, maps }), places, words, scalars })
        };
        let launches = collected.into_iter().enumerate().map(launch).collect::<Option<_>>()?;
        Some(Self { sizes, workspace: workspace as usize, launches })
    }

    /// `addresses` are those of the inputs, the outputs and the workspace.
    pub(super) fn nodes(
        &self,
        addresses: &[u64],
        scalars: &[f32],
        stream: Raw<CUstream>,
    ) -> impl Iterator<Item = Node> {
        self.launches.iter().map(move |launch| {
            let mut words = launch.words.clone();
            let halves: &mut [f32] = bytemuck::cast_slice_mut(&mut words);
            launch.scalars.iter().for_each(|&(place, number)| halves[place] = scalars[number]);
            let address =
                |place: &Option<(usize, u64)>| place.map_or(0, |(buffer, offset)| addresses[buffer] + offset);
            Node {
                site: launch.site.clone(),
                stream,
                addresses: launch.places.iter().map(address).collect(),
                words,
            }
        })
    }
}

/// The launches of `plan`, and the buffers that they were given: its inputs, its outputs and its workspaces.
fn record(
    plan: &dyn Planned,
    sizes: &Sizes,
    client: &Client,
    collector: &Collector,
    mark: u32,
) -> (Vec<Collected>, Vec<Handle>) {
    let mut queue = Queue::collecting(client, &collector.client);
    let given =
        Vec::from_iter(sizes.inputs.iter().chain(&sizes.outputs).map(|&bytes| queue.workspace(bytes)));
    let (given, scalars) =
        (Vec::from_iter(&given), Vec::from_iter((mark..).take(sizes.scalars).map(f32::from_bits)));
    let (inputs, outputs) = given.split_at(sizes.inputs.len());
    plan.enqueue(&mut queue, &Buffers { inputs, outputs, scalars: &scalars });
    (collector.collected(), queue.into_buffers())
}

/// Compares the words of two recordings. `None` if a plan does anything with a scalar but pass it on.
fn scalar_places(first: &[u64], second: &[u64]) -> Option<Vec<(usize, usize)>> {
    let [first, second]: [&[u32]; 2] = [first, second].map(bytemuck::cast_slice);
    let changed = first.iter().zip(second).enumerate().filter(|(_, (first, second))| first != second);
    let place = |(place, (first, second)): (usize, (&u32, &u32))| {
        let number =
            first.checked_sub(MARKS[0]).filter(|&number| second.checked_sub(MARKS[1]) == Some(number))?;
        Some((place, number as usize))
    };
    changed.map(place).collect::<Option<_>>().filter(|_| first.len() == second.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_follow_a_scalar_are_its_places() {
        let words = |low: u32, high: u32| [u64::from(MARKS[0]), u64::from(low) | u64::from(high) << 32];
        let [first, second] = MARKS.map(|mark| words(mark + 1, mark));
        assert_eq!(scalar_places(&first, &second), Some(vec![(2, 1), (3, 0)]));
        let [first, second] = MARKS.map(|mark| words((f32::from_bits(mark) * 3.0).to_bits(), 0));
        assert_eq!(scalar_places(&first, &second), None);
    }
}
