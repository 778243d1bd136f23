//! Plans for descriptions of cards, over many shapes.

use super::*;
use crate::{
    Activation, DType, Epilogue, F32Policy, Gemm, GroupedGemm, PackedAxis, Quantization, QuantizedType,
    TensorLayout, kernel::mixed_input,
};
use std::collections::HashSet;

const CARDS: [(u32, usize); 6] = [(80, 108), (86, 82), (89, 128), (90, 132), (100, 148), (120, 170)];

fn gemm(dtype: DType, [batch, m, n, k]: [usize; 4]) -> Gemm {
    let tensor = |rows, columns| TensorLayout::new(dtype, &[batch, rows, columns]);
    Gemm::new(tensor(m, k), tensor(k, n), [tensor(m, n)])
}

/// As many inputs and outputs in f32 as there may be, which take the most shared memory.
fn with_largest_epilogue(shape @ [batch, m, n, _]: [usize; 4]) -> Gemm {
    let Gemm { a, b, .. } = gemm(DType::BF16, shape);
    let (full, row) = (TensorLayout::new(DType::F32, &[batch, m, n]), TensorLayout::new(DType::F32, &[n]));
    let epilogue = Epilogue::build(|graph| {
        (0..8).for_each(|_| graph.store((graph.accumulator() + graph.input()).activate(Activation::Relu)));
    });
    let inputs = [vec![full.clone()], vec![row; 7]].concat();
    Gemm::new(a, b, vec![full; 8]).with_epilogue(epilogue.unwrap(), inputs)
}

/// That many rows, times weights of int4.
fn quantized(dtype: DType, rows: usize) -> Gemm {
    let tensor = |dtype, shape: [usize; 2]| TensorLayout::new(dtype, &shape);
    let (floats, words) = (tensor(dtype, [rows, 4096]), tensor(DType::U32, [4096, 512]));
    let quantization = Quantization::new(QuantizedType::Int4, PackedAxis::N, tensor(DType::F32, [4096, 128]));
    Gemm::new(floats.clone(), words, [floats]).with_quantized_b(quantization.with_block([1, 32]))
}

fn shapes() -> impl Iterator<Item = [usize; 4]> {
    const SIZES: [usize; 6] = [1, 16, 197, 768, 4096, 50_257];
    let sizes = |index: usize| [index / 36, index / 6 % 6, index % 6].map(|size| SIZES[size]);
    (0..216).map(sizes).flat_map(|[m, n, k]| [[1, m, n, k], [24, m, n, k]])
}

#[test]
fn each_card_gets_its_own_main_loop() {
    for (sm, multiprocessors) in CARDS {
        let device = Device::nvidia(sm, multiprocessors);
        let expected = if sm == 90 { MainLoop::Hopper } else { MainLoop::TensorOp };
        for dtype in [DType::BF16, DType::F16] {
            for size in [4096, 4095] {
                let plan = gemm(dtype, [1, size, size, size]).plan(&device).unwrap();
                assert_eq!(plan.main_loop(), expected, "sm_{sm}");
            }
        }
    }
    let turing = gemm(DType::F16, [1, 4096, 4096, 4096]).plan(&Device::nvidia(75, 40));
    assert_eq!(turing.unwrap().main_loop(), MainLoop::Simt);
}

#[test]
fn a_card_before_ampere_gets_tiles_as_large_as_a_later_one() {
    let gemm = gemm(DType::F32, [1, 4096, 4096, 4096]).with_f32_policy(F32Policy::Ieee);
    for sm in [61, 70, 75, 89] {
        let plan = gemm.plan(&Device::nvidia(sm, 40)).unwrap().to_string();
        assert!(plan.contains("128x128"), "sm_{sm}: {plan}");
    }
}

#[test]
fn the_f32_policy_bounds_the_choice() {
    let plans = |policy, size| {
        let gemm = gemm(DType::F32, [1, size, size, size]).with_f32_policy(policy);
        gemm.candidates(&Device::nvidia(90, 132)).unwrap().iter().map(Plan::to_string).collect::<Vec<_>>()
    };
    for size in [8, 4096] {
        assert!(
            plans(F32Policy::Ieee, size)
                .iter()
                .all(|plan| plan.starts_with("simt") || plan.starts_with("vector"))
        );
        assert!(plans(F32Policy::Accurate, size).iter().all(|plan| !plan.contains("tf32")));
        assert!(plans(F32Policy::Tf32, size).iter().all(|plan| plan.contains("tf32")));
    }
    assert!(plans(F32Policy::Accurate, 4096)[0].contains("planes"));
}

#[test]
fn every_candidate_fits_its_card_and_the_workspace_limit() {
    for (sm, multiprocessors) in CARDS {
        let device = Device::nvidia(sm, multiprocessors);
        let gemms = shapes().flat_map(|shape| [gemm(DType::BF16, shape), with_largest_epilogue(shape)]);
        for plan in gemms
            .chain([1, 4096].map(|rows| quantized(DType::BF16, rows)))
            .flat_map(|gemm| gemm.candidates(&device).unwrap())
        {
            let bytes = match &plan.tiling {
                Tiling::Simt(tiling) => tiling.staged_elements() * 4,
                Tiling::TensorOp(tiling) => tiling.shared_memory().1,
                Tiling::Hopper(tiling) => tiling.memory.bytes,
                Tiling::Vector(code, _) => code.threads * (code.width + code.thin) * 4,
                Tiling::Depthwise(..) | Tiling::Halo(_) | Tiling::Quantized(_) => 0,
                Tiling::MixedInput(tiling) => {
                    let stages = tiling.stages.max(2) * mixed_input::stage_bytes(tiling.code, tiling.rows);
                    mixed_input::BlockMemory::default().first_stage + stages
                }
            };
            assert!(bytes <= device.shared_memory, "{plan} on sm_{sm}");

            let packs = plan.problem.operands.each_ref().map(|operand| &operand.packs);
            let packed: usize = packs.iter().copied().flatten().map(|pack| pack.bytes).sum();
            assert!(packs.iter().all(|packs| packs.len() <= 1), "{plan}");
            assert!(plan.workspace_bytes() - packed <= 64 << 20, "{plan}");
        }
    }
}

#[test]
fn aligned_operands_are_never_packed() {
    let device = Device::nvidia(90, 132);
    for shape in shapes().filter(|[_, _, n, k]| n % 8 == 0 && k % 8 == 0) {
        let plan = gemm(DType::BF16, shape).plan(&device).unwrap();
        assert!(!plan.to_string().contains("pack"), "{shape:?} takes {plan}");
    }
}

#[test]
fn a_shared_weight_makes_one_product_of_a_batch() {
    let tensor = |shape: &[usize]| TensorLayout::new(DType::BF16, shape);
    let device = Device::nvidia(90, 132);
    let forward = Gemm::new(tensor(&[8, 100, 64]), tensor(&[1, 64, 32]), [tensor(&[8, 100, 32])]);
    let problem = forward.plan(&device).unwrap().problem;
    assert_eq!((problem.batch.iter().product(), problem.m), (1usize, 800));

    let backward =
        Gemm::new(tensor(&[8, 100, 64]).transposed(), tensor(&[8, 100, 32]), [tensor(&[1, 64, 32])]);
    let plan = backward.summing_batches().plan(&device).unwrap();
    assert!(plan.problem.k == 800 && !plan.to_string().contains("pack"), "{plan}");
}

#[test]
fn a_thin_wave_is_split_and_a_full_one_is_not() {
    let split = |shape| gemm(DType::BF16, shape).plan(&Device::nvidia(90, 132)).unwrap().split();
    assert_ne!(split([1, 128, 128, 65_536]), Split::None);
    assert_eq!(split([1, 132 * 128, 1024, 1024]), Split::None);
}

#[test]
fn sequence_lengths_share_a_main_loop() {
    let device = Device::nvidia(90, 132);
    let plan = |tokens: usize| gemm(DType::BF16, [1, 8 * tokens, 3072, 768]).plan(&device).unwrap();
    let main_loops: HashSet<_> = (1..=200).map(|step| plan(5 * step).main_loop()).collect();
    assert_eq!(main_loops, HashSet::from([MainLoop::Hopper]));
}

#[test]
fn a_device_too_small_for_any_kernel_is_told_why() {
    let refusal = |max_threads, shared_memory| {
        let mut device = Device::nvidia(75, 4);
        (device.max_threads, device.shared_memory) = (max_threads, shared_memory);
        gemm(DType::F32, [1, 8, 8, 8]).plan(&device).map(drop).map_err(|error| error.to_string())
    };
    let (threads, memory) = (refusal(16, 65_536).unwrap_err(), refusal(64, 4096).unwrap_err());
    assert_eq!(threads, "the number of threads in Kerf's smallest block is 64, over the limit of 16");
    assert_eq!(memory, "the shared memory of Kerf's smallest block is 9216, over the limit of 4096");
    assert_eq!(refusal(64, 16_384), Ok(()));
}

#[test]
fn a_tall_tile_and_a_pair_along_k_are_on_offer_where_they_can_run() {
    let names = |dtype, shape| {
        let plans = gemm(dtype, shape).candidates(&Device::nvidia(90, 132)).unwrap();
        [" swapped", " share-k"].map(|word| plans.iter().any(|plan| plan.to_string().contains(word)))
    };
    assert_eq!(names(DType::BF16, [1, 500, 512, 512]), [true, true]);
    assert_eq!(names(DType::BF16, [1, 500, 510, 64]), [false, false]);
    assert_eq!(names(DType::F32, [1, 8192, 8192, 512]), [false, false]);
}

#[test]
fn the_oldest_toolkit_gets_no_pair_along_k() {
    let mut device = Device::nvidia(90, 132);
    device.has_async_stores = false;
    let plans = gemm(DType::BF16, [1, 500, 512, 512]).candidates(&device).unwrap();
    assert_eq!(plans[0].main_loop(), MainLoop::Hopper);
    assert!(plans.iter().all(|plan| !plan.to_string().contains(" share-k")));
}

#[test]
fn quantized_weights_are_dequantized_in_the_loop_unless_there_are_many_rows() {
    let plan = |dtype, m, sm| {
        let plan = quantized(dtype, m).plan(&Device::nvidia(sm, 100)).unwrap();
        (plan.main_loop(), plan.to_string().contains("pack-b"))
    };
    assert_eq!(plan(DType::BF16, 100, 90), (MainLoop::MixedInput, false));
    assert_eq!(plan(DType::F16, 16, 86), (MainLoop::Quantized, false));
    assert_eq!(plan(DType::F32, 1, 75), (MainLoop::Vector, false));
    assert_eq!(plan(DType::BF16, 4096, 80), (MainLoop::TensorOp, true));
}

#[test]
fn experts_share_a_launch_unless_they_differ_in_more_than_size() {
    let experts =
        [300, 0, 41, 512, 128, 77, 900, 260].map(|tokens| gemm(DType::BF16, [1, tokens, 1024, 2048]));
    let is_one_launch = |products: &[Gemm], sm| {
        GroupedGemm::new(products.to_vec()).plan(&Device::nvidia(sm, 132)).unwrap().is_one_launch()
    };
    assert!(is_one_launch(&experts, 90) && is_one_launch(&experts, 80) && !is_one_launch(&experts, 75));
    assert!(!is_one_launch(&[experts[0].clone(), gemm(DType::F16, [1, 41, 1024, 2048])], 90));
}

/// Sizes come in a scattered order, so most take the shortlist of another.
#[test]
fn a_shortlist_gives_nearly_the_best_plan() {
    for (sm, multiprocessors) in CARDS {
        let (device, mut shortlists) = (Device::nvidia(sm, multiprocessors), Shortlists::default());
        let (mut ratios, mut group_ratios) = (Vec::new(), Vec::new());
        for number in 0..200 {
            let rows = |product: usize| 1 + (number * 7919 + product * 613) % 4000;
            for shape in [[1, rows(0), 768, 3072], [1, 1024, 512, rows(0)]] {
                let gemm = gemm(DType::BF16, shape);
                let [near, best] =
                    [gemm.plan_near(&device, &mut shortlists), gemm.plan(&device)].map(Result::unwrap);
                ratios.push(near.estimate.rank() / best.estimate.rank());
            }
            if number % 4 == 0 {
                let group =
                    GroupedGemm::new((0..4).map(|product| gemm(DType::BF16, [1, rows(product), 768, 512])));
                let [near, best] =
                    [group.plan_near(&device, &mut shortlists), group.plan(&device)].map(Result::unwrap);
                group_ratios.push(near.estimated_microseconds() / best.estimated_microseconds());
            }
        }
        let [alone, together] = [ratios, group_ratios].map(|all| all.iter().sum::<f64>() / all.len() as f64);
        assert!(alone < 1.02 && together < 1.1, "sm_{sm}: {alone} and {together}");
        assert!(shortlists.0.len() < 200, "{} searches", shortlists.0.len());
    }
}
