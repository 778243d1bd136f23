//! Launching a plan.

use super::{
    kernel::{
        arguments::{ArgumentsLaunch, RoundLaunch, ScoringLaunch},
        bias::{self, CLEARED, ClearingLaunch},
        body::flash,
        code::{Engine, Pass},
        map::{self, EXPOSED, MapLaunch, MappingLaunch},
        merge::{self, MergingLaunch},
        statistics::WIDTH,
    },
    plan::{PassPlan, Plan, RoundPlan, with_batch},
    problem::Softmax,
    reference::Reference,
};
use crate::error::Error;
use cubecl::{prelude::*, server::Handle};
use kerf_core::{
    DType, Device, Major, TensorLayout,
    global::{BufferLaunch, GlobalLaunch, MappedSpec},
    launch::{Buffers, HostBuffers, MAX_BLOCKS, MAX_CUDA_BLOCKS, Planned, Queue, Sizes},
    thread::ACCESS,
};
use kerf_layout::{MatrixCoord, Swizzle};

/// The place of the bias's gradient among the outputs.
const BIAS_GRADIENT: usize = 3;

/// A plan with its buffers and workspaces.
struct Bound<'a> {
    plan: &'a Plan,
    inputs: &'a [&'a Handle],
    outputs: &'a [&'a Handle],
    map: Option<Handle>,
    partials: Option<[(&'a TensorLayout, Handle); 2]>,
    copy: Option<(&'a TensorLayout, Handle)>,
}

impl Plan {
    /// Queues it on `client`, with the buffers in the [problem's order](super::Attention). No output may share memory
    /// with another buffer. This compiles what is new, and waits to hear that the kernels were queued.
    ///
    /// # Errors
    ///
    /// The plan is for another kind of device, the buffers do not fit the problem, or the device could not compile a
    /// kernel or find memory. The inputs stay readable.
    pub fn launch(&self, client: &Client, inputs: &[&Handle], outputs: &[&Handle]) -> Result<(), Error> {
        if Device::of(client) != self.device {
            return Err(Error::Invalid("its plan is for another kind of device".to_owned()));
        }
        let buffers = &Buffers { inputs, outputs, scalars: &[] };
        self.check(client, buffers)?;
        Ok(Queue::checked(client, inputs, outputs, |queue| self.enqueue(queue, buffers))?)
    }

    /// Queues a plan that has run on `client`, with less work for the host. If it finds no memory, reading an
    /// output is the error.
    ///
    /// # Errors
    ///
    /// The buffers do not fit the problem.
    pub fn launch_again(
        &self,
        client: &Client,
        inputs: &[&Handle],
        outputs: &[&Handle],
    ) -> Result<(), Error> {
        Ok(self.run(client, &Buffers { inputs, outputs, scalars: &[] })?)
    }
}

impl Planned for Plan {
    fn sizes(&self) -> Sizes {
        let [inputs, outputs] =
            [&self.inputs, &self.outputs].map(|all| all.iter().map(TensorLayout::buffer_bytes).collect());
        Sizes { inputs, outputs, scalars: 0 }
    }

    fn enqueue(&self, queue: &mut Queue, &Buffers { inputs, outputs, .. }: &Buffers) {
        let workspace = |layout| (layout, queue.workspace(TensorLayout::buffer_bytes(layout)));
        let (partials, copy) = (
            self.partials.as_ref().map(|both| both.each_ref().map(workspace)),
            self.copy.as_ref().map(workspace),
        );
        let map = self.map.as_ref().map(|map| queue.workspace(map.bytes));
        let bound = Bound { plan: self, inputs, outputs, map, partials, copy };
        bound.make_map(queue);
        let most = if self.device.is_cuda { MAX_CUDA_BLOCKS } else { MAX_BLOCKS };
        bound.clear_bias_gradient(queue);
        for pass in &self.passes {
            for round in &pass.rounds {
                for first in (0..round.blocks).step_by(most) {
                    let items = most.min(round.blocks - first);
                    let arguments = bound.arguments(pass, round, first, items);
                    queue.launch(flash(pass.code), pass.blocks(items, &self.device), self.is_huge, arguments);
                }
            }
        }
        bound.merge(queue);
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        Reference::new(&self.problem, buffers.inputs).outputs()
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        Reference::new(&self.problem, buffers.inputs).check(buffers.outputs, false)
    }
}

/// `tensor` in vectors of `width` if its rows allow that, and otherwise an element at a time.
fn bind(tensor: &TensorLayout, handle: &Handle, width: usize, writable: bool) -> GlobalLaunch {
    with_batch(tensor, |batch| batch.bind(handle, 0, batch.vector_width(Major::Row, width), writable))
}

impl Bound<'_> {
    fn make_map(&self, queue: &mut Queue) {
        let (Some(map), Some(words)) = (&self.plan.map, self.map(true)) else { return };
        let attention = &self.plan.attention;
        let ([bias, key, _], [.., queries, keys]) = (attention.places(), attention.scores());
        let mapping = MappingLaunch {
            masks: (attention.operands.len()..bias).map(|input| self.input(input)).collect(),
            bias: (bias..key).map(|input| self.input(input)).collect(),
            periods: attention.restrictions().map(|tensor| tensor.shape()[0]).collect(),
            map: words,
            heads: map.heads,
            extent: map.extent,
            count: map.count,
            fill: attention.fill.0,
            lead: keys as i32 - if attention.masks_future { queries as i32 } else { 0 },
            has_masks: attention.has_masks(),
            masks_hide_bias: attention.masks_hide_bias,
        };
        queue.launch(map::kernel(), map.count.min(MAX_BLOCKS), self.plan.is_huge, mapping);
    }

    fn clear_bias_gradient(&self, queue: &mut Queue) {
        let Some(&[batch, heads, queries, keys]) =
            self.plan.attention.bias_gradient.as_ref().map(TensorLayout::shape)
        else {
            return;
        };
        let accesses = MatrixCoord::new(queries, keys.div_ceil(CLEARED));
        let count = batch * heads * accesses.count();
        let clearing =
            ClearingLaunch { gradient: self.output(BIAS_GRADIENT, CLEARED), heads, keys, accesses, count };
        queue.launch(
            bias::clearing_kernel(),
            count.div_ceil(bias::THREADS).min(MAX_BLOCKS),
            self.plan.is_huge,
            clearing,
        );
    }

    fn arguments(
        &self,
        pass: &PassPlan,
        round: &RoundPlan,
        first_block: usize,
        items: usize,
    ) -> ArgumentsLaunch {
        let (plan, code) = (self.plan, pass.code);
        let [.., given] = plan.attention.places();
        let operands = [0, 1, 2].into_iter().chain(plan.attention.is_backward().then_some(given + 2));
        let workspace = |(layout, handle): &(&TensorLayout, Handle), width| bind(layout, handle, width, true);
        let (outputs, statistics) = match (code.pass, &self.partials, &self.copy) {
            (Pass::Keys(sums), _, Some((copy, handle))) => {
                let summed = (0..2).filter(|&pair| sums[pair]);
                (summed.map(|pair| self.output(1 + pair, 2)).collect(), bind(copy, handle, WIDTH, false))
            }
            (_, _, Some(copy)) => (vec![self.output(0, 2)], workspace(copy, WIDTH)),
            (_, Some([outputs, statistics]), _) => {
                (vec![workspace(outputs, 1)], workspace(statistics, WIDTH))
            }
            _ => (vec![self.output(0, 2)], self.output(1, WIDTH)),
        };
        let map = |(place, input): (usize, usize)| {
            let is_held = place == code.held(0) || place == code.held(1);
            let extent = MatrixCoord::new(if is_held { code.rows() } else { code.columns }, code.panel());
            with_batch(&plan.inputs[input], |batch| {
                MappedSpec::new(batch, Major::Row, extent, Swizzle::B128).readable(self.inputs[input], 0)
            })
        };
        // The queries' pass reads forward's output, that output's gradient, and forward's statistics.
        let read = [(given, ACCESS), (given + 2, ACCESS), (given + 1, WIDTH)]
            .into_iter()
            .filter(|_| code.pass == Pass::Queries);
        ArgumentsLaunch {
            mapped: operands.clone().enumerate().filter(|_| code.engine == Engine::Hopper).map(map).collect(),
            operands: operands
                .filter(|_| code.engine != Engine::Hopper)
                .map(|input| self.input(input))
                .collect(),
            sizes: pass.sizes(&plan.attention, first_block),
            scoring: self.scoring(code.repeats),
            given: read
                .map(|(input, width)| bind(&plan.inputs[input], self.inputs[input], width, false))
                .collect(),
            statistics,
            outputs: outputs.into_iter().collect(),
            round: (code.sums_bias)
                .then(|| {
                    let ([batch, head, query], gradient) = (round.first, self.output(BIAS_GRADIENT, 2));
                    RoundLaunch {
                        batch,
                        head,
                        query,
                        heads: round.heads,
                        row_tiles: round.row_tiles,
                        gradient,
                    }
                })
                .into_iter()
                .collect(),
            items: code.is_persistent.then_some(items).into_iter().collect(),
            code,
        }
    }

    fn scoring(&self, repeats: bool) -> ScoringLaunch {
        let attention = &self.plan.attention;
        let ([bias, key, given], [.., queries, keys], unit) =
            (attention.places(), attention.scores(), attention.unit());
        let closed_can_weigh = attention.fill.0.is_finite() || attention.bias.is_some();
        ScoringLaunch {
            scale: attention.scale.0,
            cap: attention.cap.map_or(1.0, |cap| cap.0),
            unit,
            fill: attention.fill.0 / unit,
            exposed: if closed_can_weigh { EXPOSED / unit } else { f32::NEG_INFINITY },
            lead: keys as i32 + if attention.is_causal { 1 - queries as i32 } else { 0 },
            quiet: f32::from(attention.softmax == Softmax::Quiet),
            empty: if self.partials.is_some() { 0.0 } else { self.empty() },
            threshold: attention.threshold.unwrap_or(0),
            factor: attention.factor.0,
            map: self.map(false).into_iter().collect(),
            bias: (bias..key).map(|input| self.input(input)).collect(),
            key: (key..given).map(|input| self.input(input)).collect(),
            periods: [
                self.plan.map.as_ref().map(|map| map.batches),
                attention.bias.as_ref().map(|bias| bias.shape()[0]),
            ]
            .into_iter()
            .flatten()
            .filter(|_| repeats)
            .collect(),
            has_pairs: attention.threshold.is_some() && keys.is_multiple_of(2),
        }
    }

    fn merge(&self, queue: &mut Queue) {
        let Some([outputs, statistics]) = &self.partials else { return };
        let (plan, shape) = (self.plan, self.plan.attention.output.shape());
        let count: usize = shape.iter().product();
        let merging = MergingLaunch {
            partial_outputs: bind(outputs.0, &outputs.1, 1, false),
            partial_statistics: bind(statistics.0, &statistics.1, WIDTH, false),
            output: self.output(0, 1),
            statistics: self.output(1, WIDTH),
            splits: plan.passes[0].splits,
            heads: shape[1],
            extent: MatrixCoord::new(shape[2], shape[3]),
            count,
            unit: plan.attention.unit(),
            empty: self.empty(),
        };
        queue.launch(merge::kernel(), count.div_ceil(merge::THREADS).min(MAX_BLOCKS), plan.is_huge, merging);
    }

    fn input(&self, input: usize) -> GlobalLaunch {
        bind(&self.plan.inputs[input], self.inputs[input], 1, false)
    }

    fn output(&self, output: usize, width: usize) -> GlobalLaunch {
        bind(&self.plan.outputs[output], self.outputs[output], width, true)
    }

    fn map(&self, writable: bool) -> Option<MapLaunch> {
        let (map, handle) = self.plan.map.as_ref().zip(self.map.as_ref())?;
        let words = BufferLaunch { handle: handle.clone(), dtype: DType::U32, width: 1, writable };
        Some(MapLaunch { words, batch_strides: map.batch_strides, grains: map.grains })
    }

    /// What a query gets that has no finite score.
    fn empty(&self) -> f32 {
        if self.plan.attention.softmax == Softmax::Plain { f32::NAN } else { 0.0 }
    }
}
