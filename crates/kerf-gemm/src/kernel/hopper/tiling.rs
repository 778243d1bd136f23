//! One choice of tile for the Hopper kernel, and the arguments that follow from it.

use super::{ArgumentsLaunch, CONSUMERS, Hopper};
use crate::{
    epilogue::staged::{
        self, StagedLaunch,
        routes::{Routes, Source},
    },
    launch::{Launch, Queue},
    problem::Major,
    threadblock::{LINE_BYTES, Math, tma::*},
    warp::mma::PIECE,
    warpgroup::{self, Descriptor, DescriptorLaunch, WarpgroupLaunch},
};
use kerf_layout::{MatrixCoord, Swizzle};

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
        (self.block.row() + self.block.column()) * LINE_BYTES
    }

    pub fn is_cooperative(&self) -> bool {
        self.block.row() == CONSUMERS * warpgroup::ROWS
    }
}

/// How factor number `which` is cut into boxes, and how `wgmma` finds its way through them.
fn factor(launch: &Launch, tiling: &Tiling, which: usize) -> (FactorLoadLaunch, DescriptorLaunch) {
    let (math, major) = (tiling.math, launch.plan.problem.majors()[which]);
    let (rows, depth) = (tiling.block[which], math.stage_depth());
    let halves = tiling.cluster()[1 - which];
    // Lines along M or N are panels as wide as a swizzle. A box is one panel, or one block's half of it.
    let (extent, line_bytes) = match major {
        Major::Row => (MatrixCoord::new(rows / halves, depth), LINE_BYTES),
        Major::Column => {
            let panel = if rows.is_multiple_of(depth) { depth } else { depth / 2 };
            (MatrixCoord::new(panel, depth / halves), panel * math.element_bytes())
        }
    };
    let second_half = match major {
        Major::Row => MatrixCoord::new(extent.row() * (halves - 1), 0),
        Major::Column => MatrixCoord::new(0, extent.column() * (halves - 1)),
    };
    let swizzle = Swizzle::for_line(line_bytes).expect("a panel has 64 or 128 bytes to a line");
    let load = FactorLoadLaunch {
        source: launch.factor(which).boxes(major, extent, swizzle, math == Math::Tf32),
        rows,
        box_rows: extent.row(),
        offset: which * tiling.block.row() * LINE_BYTES,
        second_half,
        second_half_bytes: extent.count() * math.element_bytes() * (halves - 1),
        major,
    };
    (load, Descriptor::argument(major, line_bytes, math))
}

fn epilogue(launch: &Launch, routes: Routes, lookahead: usize) -> StagedLaunch {
    let inputs = routes.sources.iter().enumerate().filter(|(_, source)| matches!(source, Source::Tma { .. }));
    let outputs = routes.sinks.iter().enumerate().filter(|(_, sink)| sink.map.is_some());
    let mapped =
        inputs.map(|(index, _)| launch.input(index)).chain(outputs.map(|(index, _)| launch.output(index)));
    let maps = mapped
        .map(|tensor| tensor.boxes(Major::Row, PIECE, staged::swizzle(tensor.matrices.dtype), false))
        .collect();
    StagedLaunch { destination: launch.destination(false), parts: launch.parts(2), maps, lookahead, routes }
}

pub fn launch(queue: &mut Queue, launch: &Launch, tiling: Tiling) {
    let plan = launch.plan;
    let routes = Routes::new(&plan.problem);
    let [(a, a_descriptor), (b, b_descriptor)] = [0, 1].map(|which| factor(launch, &tiling, which));
    let (team, peers) = (tiling.block.row() / warpgroup::ROWS, tiling.cluster().count());
    let arguments = ArgumentsLaunch {
        warpgroup: WarpgroupLaunch {
            a: a_descriptor,
            b: b_descriptor,
            pieces: tiling.block.column() / PIECE.column(),
            math: tiling.math,
            majors: [a.major, b.major],
        },
        pipeline: PipelineLaunch {
            a,
            b,
            first_stage: routes.end(tiling.lookahead),
            stage_bytes: tiling.stage_bytes(),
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
