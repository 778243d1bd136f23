//! Launching a plan.

use super::{
    kernel::{
        arguments::{ArgumentsLaunch, ScoringLaunch},
        body::Flash,
        code::{Engine, Pass},
        map::{EXPOSED, MakeMap, MapLaunch, MappingLaunch},
        merge::{self, Merge, MergingLaunch},
    },
    plan::{MapPlan, PassPlan, Plan, Workspace},
    problem::Softmax,
};
use crate::{error::Error, launch::holds};
use cubecl::{prelude::*, server::Handle};
use kerf_core::{
    DType, Device,
    global::{BufferLaunch, GlobalLaunch},
    launch::{MAX_BLOCKS, MAX_CUDA_BLOCKS, Queue},
};
use kerf_layout::MatrixCoord;

/// A plan with its buffers and workspaces.
struct Bound<'a> {
    plan: &'a Plan,
    inputs: &'a [&'a Handle],
    outputs: &'a [&'a Handle],
    map: Option<(&'a MapPlan, Handle)>,
    partials: Option<[(&'a Workspace, Handle); 2]>,
    copy: Option<(&'a Workspace, Handle)>,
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
        self.check(client, inputs, outputs)?;
        Queue::checked(client, inputs, outputs, |queue| self.enqueue(queue, inputs, outputs))
            .map_err(Error::Launch)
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
        self.check(client, inputs, outputs)?;
        self.enqueue(&mut Queue::Device(client), inputs, outputs);
        Ok(())
    }

    /// Its kernels, for a compiler. Any client will do, and nothing runs.
    #[doc(hidden)]
    pub fn kernels(&self, client: &Client) -> Vec<Box<dyn CubeKernel>> {
        Queue::kernels(client, |queue| {
            let handles =
                self.bytes.each_ref().map(|all| all.iter().map(|&bytes| queue.workspace(bytes)).collect());
            let [inputs, outputs] = handles.each_ref().map(|all: &Vec<_>| all.iter().collect::<Vec<_>>());
            self.enqueue(queue, &inputs, &outputs);
        })
    }

    fn check(&self, client: &Client, inputs: &[&Handle], outputs: &[&Handle]) -> Result<(), Error> {
        let fit = |(handles, bytes): (&&[&Handle], &Vec<usize>)| {
            handles.len() == bytes.len()
                && handles.iter().zip(bytes).all(|(handle, &bytes)| holds(client, handle, bytes))
        };
        if [inputs, outputs].iter().zip(&self.bytes).all(fit) { Ok(()) } else { Err(Error::Buffers) }
    }

    fn enqueue(&self, queue: &mut Queue, inputs: &[&Handle], outputs: &[&Handle]) {
        let bound = Bound {
            plan: self,
            inputs,
            outputs,
            map: self.map.as_ref().map(|map| (map, queue.workspace(map.bytes))),
            partials: self
                .partials
                .as_ref()
                .map(|both| both.each_ref().map(|workspace| (workspace, queue.workspace(workspace.bytes)))),
            copy: self.copy.as_ref().map(|copy| (copy, queue.workspace(copy.bytes))),
        };
        bound.make_map(queue);
        let most = if self.device.is_cuda { MAX_CUDA_BLOCKS } else { MAX_BLOCKS };
        for pass in &self.passes {
            for first in (0..pass.blocks).step_by(most) {
                let (blocks, arguments) = (most.min(pass.blocks - first), bound.arguments(pass, first));
                if pass.code.pass == Pass::Forward {
                    queue.launch(Flash::<true>(pass.code), blocks, self.is_huge, arguments);
                } else {
                    queue.launch(Flash::<false>(pass.code), blocks, self.is_huge, arguments);
                }
            }
        }
        bound.merge(queue);
    }
}

impl Bound<'_> {
    fn make_map(&self, queue: &mut Queue) {
        let (Some((map, _)), Some(words)) = (&self.map, self.map(true)) else { return };
        let attention = &self.plan.attention;
        let [bias, key, _] = attention.places();
        let mapping = MappingLaunch {
            masks: (attention.operands.len()..bias).map(|input| self.input(input)).collect(),
            bias: (bias..key).map(|input| self.input(input)).collect(),
            map: words,
            heads: map.heads,
            extent: map.extent,
            count: map.count,
            fill: attention.fill.0,
            masks_hide_bias: attention.masks_hide_bias,
        };
        queue.launch(MakeMap, map.count.min(MAX_BLOCKS), self.plan.is_huge, mapping);
    }

    fn arguments(&self, pass: &PassPlan, first_block: usize) -> ArgumentsLaunch {
        let (plan, code) = (self.plan, pass.code);
        let [.., given] = plan.attention.places();
        let operands = [0, 1, 2].into_iter().chain(plan.attention.is_backward().then_some(given + 2));
        let output = |output: usize| plan.outputs[output].writable(self.outputs[output], 0);
        let writable = |(workspace, handle): &(&Workspace, Handle)| workspace.spec.writable(handle, 0);
        let (outputs, statistics) = match (code.pass, &self.partials, &self.copy) {
            (Pass::Keys(sums), _, Some((copy, handle))) => {
                let summed = (0..2).filter(|&pair| sums[pair]);
                (summed.map(|pair| output(1 + pair)).collect(), copy.spec.readable(handle, 0))
            }
            (_, _, Some(copy)) => (vec![output(0)], writable(copy)),
            (_, Some([outputs, statistics]), _) => (vec![writable(outputs)], writable(statistics)),
            _ => (vec![output(0)], plan.statistics.writable(self.outputs[1], 0)),
        };
        let read = plan.given.iter().chain([&plan.statistics]).zip([given, given + 2, given + 1]);
        ArgumentsLaunch {
            mapped: pass
                .mapped
                .iter()
                .zip(operands.clone())
                .map(|(map, input)| map.readable(self.inputs[input], 0))
                .collect(),
            operands: operands
                .filter(|_| code.engine != Engine::Hopper)
                .map(|input| self.input(input))
                .collect(),
            sizes: pass.sizes(&plan.attention, first_block),
            scoring: self.scoring(),
            given: read
                .filter(|_| code.pass == Pass::Queries)
                .map(|(spec, input)| spec.readable(self.inputs[input], 0))
                .collect(),
            statistics,
            outputs: outputs.into_iter().collect(),
            code,
        }
    }

    fn scoring(&self) -> ScoringLaunch {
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
            has_pairs: attention.threshold.is_some() && keys.is_multiple_of(2),
        }
    }

    fn merge(&self, queue: &mut Queue) {
        let Some(partials) = &self.partials else { return };
        let [partial_outputs, partial_statistics] =
            partials.each_ref().map(|(workspace, handle)| workspace.spec.readable(handle, 0));
        let (plan, shape) = (self.plan, self.plan.attention.output.shape());
        let count: usize = shape.iter().product();
        let merging = MergingLaunch {
            partial_outputs,
            partial_statistics,
            output: plan.outputs[0].writable(self.outputs[0], 0),
            statistics: plan.statistics.writable(self.outputs[1], 0),
            splits: plan.passes[0].splits,
            heads: shape[1],
            extent: MatrixCoord::new(shape[2], shape[3]),
            count,
            unit: plan.attention.unit(),
            empty: self.empty(),
        };
        queue.launch(Merge, count.div_ceil(merge::THREADS).min(MAX_BLOCKS), plan.is_huge, merging);
    }

    fn input(&self, input: usize) -> GlobalLaunch {
        self.plan.elements[input].readable(self.inputs[input], 0)
    }

    fn map(&self, writable: bool) -> Option<MapLaunch> {
        let (map, handle) = self.map.as_ref()?;
        let words = BufferLaunch { handle: handle.clone(), dtype: DType::U32, width: 1, writable };
        Some(MapLaunch { words, batch_strides: map.batch_strides, grains: map.grains })
    }

    /// What a query gets that has no finite score.
    fn empty(&self) -> f32 {
        if self.plan.attention.softmax == Softmax::Plain { f32::NAN } else { 0.0 }
    }
}
