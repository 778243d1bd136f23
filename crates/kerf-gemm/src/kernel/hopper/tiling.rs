//! One choice of tile for the Hopper kernel, and the arguments that follow from it.

use super::{ArgumentsLaunch, Hopper, cut::factor};
use crate::{
    epilogue::staged::{
        self, StagedLaunch,
        routes::{Routes, Source},
    },
    launch::{Launch, Queue},
    problem::Major,
    threadblock::{LINE_BYTES, Math, tma::PipelineLaunch},
    warp::mma::PIECE,
    warpgroup::{self, WarpgroupLaunch},
};
use kerf_layout::MatrixCoord;

/// The factor that the two blocks of a cluster load once for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    None,
    A,
    B,
}

/// Of all this, only `math` is compiled into the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub math: Math,
    /// A block's tile: 64 rows for ping-pong or 128 to cooperate, and whole pieces of columns.
    pub block: MatrixCoord,
    /// The rows of A and the columns of B in a stage: the tile's, rounded up to whole panels.
    pub staged: MatrixCoord,
    pub sharing: Sharing,
    pub stages: usize,
    /// The slots of epilogue inputs for each warp.
    pub lookahead: usize,
}

impl Tiling {
    /// How the blocks that share loads stand.
    pub fn cluster(&self) -> MatrixCoord {
        match self.sharing {
            Sharing::None => MatrixCoord::new(1, 1),
            Sharing::A => MatrixCoord::new(1, 2),
            Sharing::B => MatrixCoord::new(2, 1),
        }
    }

    pub fn stage_bytes(&self) -> usize {
        (self.staged.row() + self.staged.column()) * LINE_BYTES
    }

    /// The consumers that work on one tile.
    pub fn team(&self) -> usize {
        self.block.row() / warpgroup::ROWS
    }
}

fn epilogue(launch: &Launch, routes: Routes, lookahead: usize) -> StagedLaunch {
    let inputs = routes.sources.iter().enumerate().filter(|(_, source)| matches!(source, Source::Tma { .. }));
    let outputs = routes.sinks.iter().enumerate().filter(|(_, sink)| sink.map.is_some());
    let mapped =
        inputs.map(|(index, _)| launch.input(index)).chain(outputs.map(|(index, _)| launch.output(index)));
    let maps = mapped
        .map(|tensor| tensor.boxes(Major::Row, PIECE, staged::swizzle(tensor.matrices.dtype), false))
        .collect();
    let problem = &launch.plan.problem;
    let is_ragged =
        problem.outputs.iter().any(|output| !(problem.n * output.dtype.size()).is_multiple_of(16));
    let pieces = if is_ragged { problem.n / PIECE.column() } else { problem.n.div_ceil(PIECE.column()) };
    StagedLaunch {
        destination: launch.destination(false),
        parts: launch.parts(2),
        maps,
        lookahead,
        boxed_columns: pieces * PIECE.column(),
        is_unrolled: routes.is_light(&problem.gemm.epilogue),
        routes,
    }
}

pub fn launch(queue: &mut Queue, launch: &Launch, tiling: Tiling) {
    let plan = launch.plan;
    let routes = Routes::new(&plan.problem);
    let [(a, a_descriptor, a_bytes), (b, b_descriptor, b_bytes)] =
        [0, 1].map(|which| factor(launch, &tiling, which));
    let (team, peers) = (tiling.team(), tiling.cluster().count());
    let arguments = ArgumentsLaunch {
        warpgroup: WarpgroupLaunch {
            a: a_descriptor,
            b: b_descriptor,
            pieces: tiling.block.column() / PIECE.column(),
            widths: warpgroup::widths(tiling.math, routes.is_light(&plan.problem.gemm.epilogue)),
            math: tiling.math,
            majors: [a.major, b.major],
        },
        pipeline: PipelineLaunch {
            a,
            b,
            first_stage: routes.end(tiling.lookahead),
            stage_bytes: tiling.stage_bytes(),
            loaded_bytes: a_bytes + b_bytes,
            stages: tiling.stages,
            peers,
            readers: team * 4,
        },
        schedule: plan.distribution.argument(),
        epilogue: epilogue(launch, routes, tiling.lookahead),
        second_block: tiling.block * (tiling.cluster() - MatrixCoord::new(1, 1)),
        team,
    };

    let blocks = (plan.distribution.workers * peers).next_multiple_of(2);
    queue.launch(Hopper { shared_bytes: plan.device.shared_memory }, blocks, launch.is_huge(), arguments);
}
