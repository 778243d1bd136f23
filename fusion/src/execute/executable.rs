//! A program with its plans and its allocations for one call's sizes.

use super::{compiled::Compiled, forecast::compile_ahead};
use crate::{device::Device, settings::STAND_IN};
use cubecl::prelude::Client;
use kerf_compiler::{
    ir::{Sizes, strides::Map},
    kernels::{Problem, Refusal},
    program::{Allocation, BufferId, Program, Step, Work},
};
use kerf_core::{
    Dims, TensorLayout,
    compile::Failure,
    launch::{Buffers, Direct, Graph, Planned, Template},
};
use kerf_gemm::Shortlists;
use lru::LruCache;
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    sync::{Arc, OnceLock},
};

/// About the memory that a plan takes with its problem, and that the allocations of a step take.
pub const PLAN_BYTES: usize = 1 << 12;
const STEP_BYTES: usize = 1 << 7;

/// The plans of a device. Most problems of a call at new sizes are those of earlier calls.
pub struct Plans {
    known: LruCache<Problem, Arc<Plan>>,
    shortlists: Shortlists,
}

impl Plans {
    pub fn new(capacity: NonZeroUsize) -> Self {
        Self { known: LruCache::sparse(capacity), shortlists: Shortlists::default() }
    }
}

/// Why an executable is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// Its operations are new, so the kernels that later windows are likely to need are compiled too.
    FirstCall,
    NewClass,
    /// Its program is known. Such calls may come on every step, so their plans are chosen quickly.
    NewSizes,
}

pub struct Executable {
    pub compiled: Arc<Compiled>,
    pub sizes: Sizes,
    /// For each step.
    pub allocations: Vec<Vec<Allocation>>,
    /// For each of the program's launches.
    plans: Vec<Arc<Plan>>,
    /// By the first step and the length of their batches.
    pub graphs: Mutex<BTreeMap<(usize, usize), Graph>>,
}

pub struct Plan {
    planned: Box<dyn Planned>,
    /// It is set once the kernels have run, to the plan that took the place of this one, if any did.
    loaded: OnceLock<Option<Box<dyn Planned>>>,
    template: OnceLock<Option<Template>>,
}

impl Executable {
    /// This starts to compile the kernels that are new.
    pub fn new(
        device: &Device,
        compiled: Arc<Compiled>,
        sizes: Sizes,
        Plans { known, shortlists }: &mut Plans,
        occasion: Occasion,
    ) -> Result<Self, Refusal> {
        let (target, mut plans, mut new) = (&device.target, Vec::new(), Vec::new());
        for launch in &compiled.program.launches {
            let problem = launch.at(&sizes, target)?;
            if let Some(plan) = known.get(&problem) {
                plans.push(plan.clone());
                continue;
            }
            let shortlists = (occasion == Occasion::NewSizes).then_some(&mut *shortlists);
            let plan = Arc::new(Plan {
                planned: problem.plan(&target.device, shortlists)?,
                loaded: OnceLock::new(),
                template: OnceLock::new(),
            });
            // Verification checks the first launch of each plan.
            if STAND_IN.get().is_none() && !device.settings.verifies && plan.planned.is_loaded(&device.client)
            {
                _ = plan.loaded.set(None);
            } else {
                new.push((problem.clone(), plan.clone()));
            }
            known.put(problem, plan.clone());
            plans.push(plan);
        }
        compile_ahead(
            &compiled.program,
            new.iter().map(|(problem, plan)| (problem, plan.get())),
            occasion == Occasion::FirstCall,
            device,
        );
        Ok(Self {
            allocations: compiled.program.allocations(&sizes, target),
            compiled,
            sizes,
            plans,
            graphs: Mutex::default(),
        })
    }

    pub fn program(&self) -> &Program {
        &self.compiled.program
    }

    /// The plan of a step that is a launch.
    pub fn plan(&self, step: &Step) -> &Plan {
        let Work::Launch(launch) = step.work else { unreachable!("the other steps are Burn's") };
        &self.plans[launch]
    }

    pub fn buffer_bytes(&self, buffer: BufferId) -> usize {
        self.sizes.of(self.program().buffers[buffer].bytes)
    }

    pub fn shape(&self, buffer: BufferId) -> Dims {
        self.sizes.all(&self.program().buffers[buffer].shape)
    }

    /// All of `buffer`, as `map` lays it out.
    pub fn layout(&self, buffer: BufferId, map: &Map) -> TensorLayout {
        let buffer = &self.program().buffers[buffer];
        map.layout(buffer.dtype, &buffer.shape).at(&self.sizes)
    }

    /// About the memory that it keeps alive, besides its program.
    pub fn bytes(&self) -> usize {
        self.compiled.class.bytes() + self.allocations.len() * STEP_BYTES + self.plans.len() * PLAN_BYTES
    }
}

impl Plan {
    pub fn has_run(&self) -> bool {
        self.loaded.get().is_some()
    }

    pub fn get(&self) -> &dyn Planned {
        self.loaded.get().and_then(Option::as_deref).unwrap_or(&*self.planned)
    }

    /// It must have run. `None` if only CubeCL can launch it.
    pub fn template(&self, direct: &Direct) -> Option<&Template> {
        self.template.get_or_init(|| direct.template(self.get())).as_ref()
    }

    /// Queues its kernels. The first time, this may wait to hear that they were queued.
    pub fn enqueue(&self, client: &Client, buffers: &Buffers) -> Result<(), Failure> {
        if self.has_run() {
            return self.get().run(client, buffers);
        }
        _ = self.loaded.set(self.planned.load(client, buffers)?);
        Ok(())
    }
}
