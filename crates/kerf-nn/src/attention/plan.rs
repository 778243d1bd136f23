//! All of attention's launches but their buffers.

use super::{
    check::check,
    kernel::{
        arguments::SizesLaunch,
        code::{Code, Engine, GRADIENT, KEY, Pass, VALUE},
        map::{GRAIN, WORDS},
        statistics,
    },
    problem::Attention,
    tiling,
};
use crate::error::Error;
use kerf_core::{
    DType, Device, F32Policy, Major, TensorLayout,
    global::{Matrices, MatrixBatch, Slabs},
    host::position,
};
use kerf_layout::{Coord, MatrixCoord};
use num_integer::Integer;

/// Blocks share a row's keys only if there are twice this many. Each then has this many, unless its rows are few.
const MIN_SPLIT_KEYS: usize = 256;
/// With few rows, a tile of keys takes about as long as merging this many blocks' results.
const MERGES_PER_TILE: usize = 8;
/// The warps that a multiprocessor should have before keys are left whole.
const BUSY_WARPS: usize = 4;

/// How an [`Attention`] runs on one kind of device.
#[derive(Debug)]
pub struct Plan {
    pub(super) problem: Attention,
    /// The problem as it runs, with the same buffers. A group of queries may have become rows.
    pub(super) attention: Attention,
    pub(super) inputs: Vec<TensorLayout>,
    pub(super) outputs: Vec<TensorLayout>,
    pub(super) map: Option<MapPlan>,
    pub(super) passes: Vec<PassPlan>,
    /// Where blocks share keys, the workspaces for their outputs and their statistics.
    pub(super) partials: Option<[TensorLayout; 2]>,
    /// Backward's copy of the statistics.
    pub(super) copy: Option<TensorLayout>,
    pub(super) is_huge: bool,
    pub(super) device: Device,
}

#[derive(Debug)]
pub(super) struct MapPlan {
    /// The batches, heads, queries and keys that can differ.
    pub batches: usize,
    pub heads: usize,
    pub extent: MatrixCoord,
    pub grains: MatrixCoord,
    /// The grains of all matrices.
    pub count: usize,
    pub batch_strides: Coord<3>,
    pub bytes: usize,
}

#[derive(Debug)]
pub(super) struct PassPlan {
    pub code: Code,
    pub summed_heads: usize,
    pub splits: usize,
    /// Across and down one head's scores.
    pub tiles: MatrixCoord,
    /// There is one, unless it sums the bias's gradient.
    pub rounds: Vec<RoundPlan>,
}

#[derive(Debug)]
pub(super) struct RoundPlan {
    /// Its first batch, its first head and its first query.
    pub first: [usize; 3],
    pub heads: usize,
    pub row_tiles: usize,
    pub blocks: usize,
}

impl Attention {
    /// Its plan for `device`.
    ///
    /// # Errors
    ///
    /// Its tensors do not fit together, one is empty or past a limit, or the device lacks a type or the engine.
    pub fn plan(&self, device: &Device) -> Result<Plan, Error> {
        check(self, device)?;
        let attention = with_groups_as_rows(self);
        let scores @ [batch, heads, queries, _] = attention.scores();
        let has_few_rows = tiling::are_few(queries) && !attention.is_backward();
        let codes =
            tiling::passes(&attention, engine(&attention, has_few_rows, device)?, has_few_rows, device);
        let passes: Vec<_> = codes.into_iter().map(|code| PassPlan::new(&attention, code, device)).collect();

        let (first, map) = (&passes[0], MapPlan::new(&attention));
        let partials = (first.splits > 1).then(|| {
            [attention.output.shape()[3], statistics::WIDTH]
                .map(|size| TensorLayout::new(DType::F32, &[first.splits, batch, heads, queries, size]))
        });
        let copy = attention.is_backward().then(|| {
            let rows = first.tiles.row() * first.code.rows();
            assert!(
                passes[1..].iter().all(|pass| rows.is_multiple_of(pass.code.columns)),
                "it has whole tiles"
            );
            TensorLayout::new(DType::F32, &[batch, heads, rows, statistics::WIDTH])
        });

        let (inputs, outputs) = (attention.inputs(), attention.outputs());
        let tensors = inputs.iter().chain(&outputs).chain(partials.iter().flatten()).chain(&copy);
        let lengths = tensors.map(|tensor| tensor.buffer_bytes() / tensor.dtype().size());
        let words = map.iter().map(|map| map.bytes / size_of::<u32>());
        let weights = attention.threshold.map(|_| scores.into_iter().fold(1, usize::saturating_mul) / 2);
        let is_huge = words.chain(lengths).chain(weights).any(|count| count > i32::MAX as usize);
        if is_huge && !device.has_wide_indices {
            return Err(Error::NarrowIndices);
        }
        Ok(Plan {
            problem: self.clone(),
            attention,
            inputs,
            outputs,
            map,
            passes,
            partials,
            copy,
            is_huge,
            device: *device,
        })
    }
}

impl Plan {
    /// The instructions that it runs on.
    pub fn engine(&self) -> Engine {
        self.passes[0].code.engine
    }
}

/// With one query in each head, as in decoding, a group's heads become the rows of one tile, which reads its keys once.
fn with_groups_as_rows(attention: &Attention) -> Attention {
    let ([_, heads, queries, _], group) = (attention.scores(), attention.group());
    let mut turned = attention.clone();
    if queries == 1 && !attention.is_backward() {
        (turned.is_causal, turned.masks_future) = (false, false);
        let tensors = [&mut turned.operands[0], &mut turned.output].into_iter();
        for tensor in
            tensors.chain(&mut turned.masks).chain(&mut turned.bias).filter(|tensor| tensor.shape()[1] > 1)
        {
            let (shape, strides) = (tensor.shape(), tensor.strides());
            *tensor = TensorLayout::new(tensor.dtype(), &[shape[0], heads / group, group, shape[3]])
                .with_strides(&[strides[0], strides[1] * group, strides[1], strides[3]])
                .with_offset(tensor.offset());
        }
    }
    turned
}

/// The query, key and value, and in backward the output's gradient.
fn operands(attention: &Attention) -> impl Iterator<Item = &TensorLayout> {
    attention.operands.iter().chain(attention.gradients.iter().map(|all| &all[GRADIENT]))
}

fn engine(attention: &Attention, has_few_rows: bool, device: &Device) -> Result<Engine, Error> {
    let is_wide = |operand| with_batch(operand, |batch| batch.matrices.is_wide(Major::Row, batch.extent));
    let is_half = attention.output.dtype().is_half();
    let takes_tf32 = !is_half && attention.f32_policy != F32Policy::Ieee;
    let can = |&engine: &Engine| match (engine, device.sm) {
        (Engine::Simt, _) => true,
        (Engine::Tf32, Some(_)) => takes_tf32,
        (Engine::TensorOp, Some(_)) if takes_tf32 => {
            operands(attention).all(|operand| is_wide(operand) && operand.shape()[3] <= tiling::MAX_F32_HEAD)
        }
        (Engine::TensorOp, Some(_)) | (Engine::Hopper, Some(90)) => {
            is_half && operands(attention).all(is_wide)
        }
        _ => false,
    };
    match attention.engine {
        Some(engine) if can(&engine) => Ok(engine),
        Some(engine) => {
            Err(Error::Invalid(format!("{engine:?} does not take this device, type or alignment")))
        }
        None => {
            let mut fastest =
                [Engine::Hopper, Engine::TensorOp, Engine::Tf32].into_iter().skip(has_few_rows.into());
            Ok(fastest.find(can).unwrap_or(Engine::Simt))
        }
    }
}

impl PassPlan {
    fn new(attention: &Attention, code: Code, device: &Device) -> Self {
        let [batch, heads, queries, keys] = attention.scores();
        let (rows, columns) = if code.is_transposed() { (keys, queries) } else { (queries, keys) };
        let tiles = MatrixCoord::new(rows.div_ceil(code.rows()), columns.div_ceil(code.columns));
        let summed_heads = match &attention.gradients {
            Some(gradients) if code.is_transposed() => heads / gradients[KEY].shape()[1],
            _ => 1,
        };
        let items = batch * heads / summed_heads * tiles.row();
        let busy = device.multiprocessors * BUSY_WARPS.div_ceil(code.warps);
        let most = match keys / MIN_SPLIT_KEYS {
            long @ 2.. if tiling::are_few(queries) => long.max((tiles.column() * MERGES_PER_TILE).isqrt()),
            most => most,
        };
        let splits = if code.pass == Pass::Forward { (busy / items).min(most).max(1) } else { 1 };
        let splits = tiles.column().div_ceil(tiles.column().div_ceil(splits));
        let rounds = match attention.bias_gradient.as_ref().filter(|_| code.sums_bias) {
            Some(gradient) => RoundPlan::all([batch, heads, queries], gradient.shape(), code.rows()),
            None => vec![RoundPlan { first: [0; 3], heads, row_tiles: tiles.row(), blocks: items * splits }],
        };
        Self { code, summed_heads, splits, tiles, rounds }
    }

    /// The blocks that take that many items. Persistent ones are as many as share no factor with the rows of tiles, so
    /// that under a causal mask each gets long rows and short ones.
    pub fn blocks(&self, items: usize, device: &Device) -> usize {
        if !self.code.is_persistent || items <= device.multiprocessors {
            return items;
        }
        (1..=device.multiprocessors)
            .rfind(|blocks| blocks.gcd(&self.tiles.row()) == 1)
            .expect("1 has no factor")
    }

    pub fn sizes(&self, attention: &Attention, first_block: usize) -> SizesLaunch {
        let [_, heads, queries, keys] = attention.scores();
        let column_bits = self.tiles.column().next_power_of_two().ilog2() as usize;
        let row_steps = ((self.summed_heads - 1) << column_bits) + self.tiles.column();
        SizesLaunch {
            heads,
            group: attention.group(),
            summed_heads: self.summed_heads,
            queries,
            keys,
            key_size: attention.operands[KEY].shape()[3],
            value_size: attention.operands[VALUE].shape()[3],
            row_tiles: self.tiles.row(),
            row_steps,
            column_bits,
            splits: self.splits,
            steps: row_steps.div_ceil(self.splits),
            first_block,
        }
    }
}

impl RoundPlan {
    /// Those that cover `whole` batches, heads and queries in parts of the lengths of `part`.
    fn all(whole: [usize; 3], part: &[usize], rows: usize) -> Vec<Self> {
        let counts: [usize; 3] = std::array::from_fn(|axis| whole[axis].div_ceil(part[axis]));
        let round = |number| {
            let place = position(&counts, number);
            let first = std::array::from_fn(|axis| place[axis] * part[axis]);
            let [batches, heads, queries] =
                std::array::from_fn(|axis| part[axis].min(whole[axis] - first[axis]));
            Self {
                first,
                heads,
                row_tiles: queries.div_ceil(rows),
                blocks: batches * heads * queries.div_ceil(rows),
            }
        };
        (0..counts.iter().product()).map(round).collect()
    }
}

impl MapPlan {
    fn new(attention: &Attention) -> Option<Self> {
        (attention.has_masks() || attention.bias.is_some()).then_some(())?;
        let varies = |axis: usize| {
            (axis == 2 && attention.masks_future)
                || attention
                    .restrictions()
                    .any(|tensor| tensor.shape()[axis] > 1 && tensor.strides()[axis] > 0)
        };
        let scores = attention.scores();
        let [heads, queries] = [1, 2].map(|axis| if varies(axis) { scores[axis] } else { 1 });
        let periods = attention
            .restrictions()
            .map(|tensor| if tensor.strides()[0] > 0 { tensor.shape()[0] } else { 1 });
        let batch = periods.fold(1, num_integer::lcm);
        let grains = MatrixCoord::new(queries.div_ceil(GRAIN), scores[3].div_ceil(GRAIN));
        let words = grains.count() * if attention.has_masks() { 1 + 2 * WORDS } else { 1 };
        Some(Self {
            batches: batch,
            heads,
            extent: MatrixCoord::new(queries, scores[3]),
            grains,
            count: batch * heads * grains.count(),
            batch_strides: [0, usize::from(batch > 1) * heads * words, usize::from(heads > 1) * words].into(),
            bytes: batch * heads * words * size_of::<u32>(),
        })
    }
}

pub(super) fn with_batch<T>(tensor: &TensorLayout, use_it: impl FnOnce(MatrixBatch) -> T) -> T {
    let (batch, matrix) = tensor.shape().split_at(tensor.shape().len() - 2);
    let matrices = Matrices::new(tensor, batch.len());
    use_it(MatrixBatch {
        matrices: &matrices,
        extent: MatrixCoord::new(matrix[0], matrix[1]),
        slabs: Slabs(batch),
    })
}
