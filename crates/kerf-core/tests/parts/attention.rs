//! Launching the two kernels, and comparing them with f64.

use crate::{mma, softmax::SIZE, wgmma};
use cubecl::{prelude::*, server::Handle};
use half::bf16;
use kerf_core::{
    DType, Major, TensorLayout,
    arch::Math,
    compile::cuda::{nvrtc::Toolkit, source::Source},
    global::{GlobalSpec, Matrices, MatrixBatch, Slabs},
    launch::Queue,
    pipeline::{
        boxes::Boxes,
        tile_load::TileLoadSpec,
        tma::{StageBarriers, TmaPipelineLaunch},
    },
    shared::{Allocator, StagedTile, TILE_ALIGNMENT},
    warpgroup,
};
use kerf_layout::MatrixCoord;

/// More than either ring has stages.
const STEPS: usize = 7;
const KEYS: usize = STEPS * SIZE;

/// The queries, keys, values and output.
type Tensors = [Handle; 4];

fn with_tensor<T>(index: usize, use_it: impl FnOnce(MatrixBatch) -> T) -> T {
    let layout = match index {
        0 => TensorLayout::new(DType::BF16, &[SIZE, SIZE]),
        1 => TensorLayout::new(DType::BF16, &[KEYS, SIZE]),
        2 => TensorLayout::new(DType::BF16, &[KEYS, SIZE]).transposed(),
        _ => TensorLayout::new(DType::F32, &[SIZE, SIZE]),
    };
    let extent = MatrixCoord::new(layout.shape()[0], layout.shape()[1]);
    use_it(MatrixBatch { matrices: &Matrices::new(&layout, 0), extent, slabs: Slabs(&[]) })
}

fn on_mma(queue: &mut Queue, tensors: &Tensors) {
    let [queries, keys, values] = [0, 1, 2]
        .map(|index| with_tensor(index, |tensor| GlobalSpec::new(tensor, 1)).readable(&tensors[index], 0));
    let output = with_tensor(3, |tensor| GlobalSpec::new(tensor, 2)).writable(&tensors[3], 0);
    queue.launch(
        mma::Attention,
        1,
        false,
        mma::ArgumentsLaunch { queries, keys, values, output, steps: STEPS },
    );
}

fn on_wgmma(queue: &mut Queue, tensors: &Tensors) {
    const STAGES: usize = 2;
    let tiles =
        [Major::K, Major::K, Major::MN].map(|major| StagedTile { rows: SIZE, major, math: Math::Bf16 });
    let tile_bytes = tiles[0].bytes();
    let [queries, keys, values] = [0, 1, 2].map(|index| {
        with_tensor(index, |tensor| {
            let boxes = Boxes::new(tensor, tiles[index], SIZE, false);
            let load = TileLoadSpec::new(tensor, boxes, index * tile_bytes).bind(&tensors[index], 0);
            wgmma::OperandLaunch { load, descriptor: boxes.descriptor().argument() }
        })
    });
    let mut allocator = Allocator::default();
    let barriers = StageBarriers::reserve(&mut allocator);
    let stages = allocator.slots(STAGES, 3 * tile_bytes, TILE_ALIGNMENT);
    let pipeline = TmaPipelineLaunch {
        first_stage: stages.offset,
        stage_bytes: stages.bytes,
        loaded_bytes: stages.bytes,
        stages: STAGES,
        peers: 1,
        readers: warpgroup::WARPS,
        barriers,
    };
    let output = with_tensor(3, |tensor| GlobalSpec::new(tensor, 2)).writable(&tensors[3], 0);
    let arguments = wgmma::ArgumentsLaunch { queries, keys, values, output, pipeline, steps: STEPS };
    queue.launch(wgmma::Attention { shared_bytes: allocator.bytes() }, 1, false, arguments);
}

/// Where there is no toolkit, this stops at the source.
#[test]
fn both_kernels_compile_without_spills() {
    let client = cubecl::Device::wgpu(Default::default()).unwrap().client();
    for (enqueue, sm, instruction) in
        [(on_mma as fn(&mut Queue, &Tensors), 80, "mma.sync"), (on_wgmma, 90, "wgmma.mma_async")]
    {
        let kernels =
            Queue::kernels(&client, |queue| enqueue(queue, &[(); 4].map(|()| queue.workspace(1 << 20))));
        let source = Source::of(&*kernels[0], sm).unwrap();
        assert!(source.text.contains(instruction));
        if let Ok(toolkit) = Toolkit::find() {
            let options = [toolkit.options(sm), vec!["--ptxas-options=-v".to_owned()]].concat();
            let log = toolkit.compile(&source.text, &options).unwrap().log;
            assert!(log.contains(" 0 bytes spill stores") && !log.contains("Performance Loss"), "{log}");
        }
    }
}

fn check(enqueue: fn(&mut Queue, &Tensors)) {
    let client = cubecl::Device::cuda(0).unwrap().client();
    // Later keys are larger, so that the maximum keeps changing.
    let fill = |rows: usize, seed: usize| -> Vec<bf16> {
        let value = |index: usize| {
            ((index * index + seed) as f64).sin() * (0.3 + index as f64 / (KEYS * SIZE) as f64)
        };
        (0..rows * SIZE).map(|index| bf16::from_f64(value(index))).collect()
    };
    let (queries, keys, values) = (fill(SIZE, 1), fill(KEYS, 2), fill(KEYS, 3));
    let upload = |data: &[bf16]| client.create_from_slice(bf16::as_bytes(data));
    let tensors =
        [upload(&queries), upload(&keys), upload(&values), client.empty(SIZE * SIZE * size_of::<f32>())];
    Queue::checked(&client, &[], &[&tensors[3]], |queue| enqueue(queue, &tensors)).unwrap();
    let output = client.read_one(tensors[3].clone()).unwrap();

    for (query, found) in queries.chunks(SIZE).zip(f32::from_bytes(&output).chunks(SIZE)) {
        let score = |key: &[bf16]| query.iter().zip(key).map(|(q, k)| q.to_f64() * k.to_f64()).sum::<f64>();
        let weights: Vec<_> = keys.chunks(SIZE).map(|key| score(key).exp()).collect();
        for (column, &found) in found.iter().enumerate() {
            let terms =
                || weights.iter().zip(values.chunks(SIZE)).map(|(weight, row)| weight * row[column].to_f64());
            let total: f64 = weights.iter().sum();
            let (expected, size) = (terms().sum::<f64>() / total, terms().map(f64::abs).sum::<f64>() / total);
            // The weights are rounded to bf16.
            assert!((f64::from(found) - expected).abs() <= size / 256.0, "{found} is not {expected}");
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU from Ampere on"]
fn attention_on_mma_sync_is_right() {
    check(on_mma);
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn attention_on_wgmma_is_right() {
    if kerf_core::Device::of(&cubecl::Device::cuda(0).unwrap().client()).sm == Some(90) {
        check(on_wgmma);
    }
}
