//! Long programs, schedules of scalars and threads that end exhaust no memory and no stack.

use crate::{
    harness::{Tolerance, client, compare, device, take_turn},
    process::passes,
};
use burn::{
    nn::{DropoutConfig, LayerNormConfig},
    prelude::*,
    tensor::{DType, Distribution, module::attention, ops::AttentionModuleOptions},
};
use cubecl::MemoryScope;
use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicIsize, Ordering::Relaxed},
};

/// Counts the host's bytes in use, which the size of the process shows only roughly.
struct Counting(AtomicIsize);

#[global_allocator]
static HOST: Counting = Counting(AtomicIsize::new(0));

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promises are those that the system's allocator asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The bytes by which the host and the device grow in each of the later steps.
fn growth(steps: usize, mut step: impl FnMut(usize)) -> [isize; 2] {
    let mut in_use_after = |range: std::ops::Range<usize>| {
        range.for_each(&mut step);
        device().sync().unwrap();
        [HOST.0.load(Relaxed), client().memory_report(MemoryScope::Device).usage().bytes_in_use as isize]
    };
    let (before, after) = (in_use_after(0..steps), in_use_after(steps..2 * steps));
    let growth = [0, 1].map(|side| (after[side] - before[side]) / steps as isize);
    println!("each step adds {growth:?} bytes");
    growth
}

/// Burn keeps a few copies of each operation that has a new parameter, with or without Kerf.
const BURNS_SHARE: isize = 8 * size_of::<burn_ir::OperationIr>() as isize;

/// After this many steps, CubeCL's pool of streams and its cache of launches' scalars are full.
const CACHES: usize = 512;

#[test]
fn a_schedule_of_noise_or_of_dropout_leaks_no_window() {
    passes(&[], || {
        let (_turn, device) = (take_turn(), device().autodiff());
        let norms = [(); 12].map(|()| LayerNormConfig::new(8).init(&device));
        let start = || Tensor::<2>::ones([4, 8], &device);
        let noisy = |step: usize| {
            let noise = Tensor::random([4, 8], Distribution::Normal(0.0, 1.0 + step as f64 / 64.0), &device);
            norms.iter().fold(start() + noise, |x, norm| norm.forward(x))
        };
        let thinned = |step: usize| {
            let dropout = DropoutConfig::new(0.1 + step as f64 / 4096.0).init();
            norms.iter().fold(start(), |x, norm| dropout.forward(norm.forward(x)))
        };
        for forward in [&noisy as &dyn Fn(usize) -> Tensor<2>, &thinned] {
            let [host, on_device] = growth(CACHES, |step| {
                let gradients = forward(step).square().mean().backward();
                norms[0].gamma.grad(&gradients).unwrap().into_data();
            });
            assert!(host <= 2 * BURNS_SHARE && on_device < 4);
        }
    });
}

#[test]
fn a_schedule_of_attentions_scale_leaks_no_window() {
    passes(&[], || {
        let _turn = take_turn();
        let x = Tensor::<4>::random([1, 2, 4, 8], Distribution::Default, &device());
        let [host, on_device] = growth(CACHES, |step| {
            let options =
                AttentionModuleOptions { scale: Some(0.5 + step as f64 / 512.0), ..Default::default() };
            (attention(x.clone() * 2.0, x.clone(), x.clone(), None, None, options) + 1.0).into_data();
        });
        assert!(host <= BURNS_SHARE && on_device <= 0);
        assert_eq!(burn_kerf::report().other_fallbacks, []);
    });
}

/// The sizes are scattered, so the first half of the steps compiles every kernel. It also fills the caches of programs and of plans.
#[test]
fn steps_at_sizes_that_never_repeat_keep_memory_flat() {
    passes(&[], || {
        let (_turn, device) = (take_turn(), device().autodiff());
        let norms = [(); 2].map(|()| LayerNormConfig::new(8).init(&device));
        let [host, on_device] = growth(1500, |step| {
            let size = step * 7919 % 3000;
            let x = Tensor::<3>::ones([9 + size % 41, 50 + size / 41, 8], &device);
            let gradients = norms.iter().fold(x, |x, norm| norm.forward(x)).square().mean().backward();
            norms[0].gamma.grad(&gradients).unwrap().into_data();
        });
        assert!(host < 512 && on_device < 4);
    });
}

#[test]
fn threads_that_end_with_work_queued_leak_nothing() {
    passes(&[], || {
        let _turn = take_turn();
        let flipped =
            || Tensor::<2>::from_data(TensorData::new(vec![1f32; 1 << 16], [256, 256]), &device()).flip([0]);
        let [host, on_device] = growth(CACHES, |_| {
            std::thread::spawn(move || drop(flipped().slice_fill(s![..1], 2.0))).join().unwrap()
        });
        // Some twenty streams wait to be emptied at any time. One that leaked would cost over 10 KB.
        assert!(host < 4096 && on_device <= 0);
        // A result that nobody reads keeps its thread's queue, until enough other threads have started.
        let [host, on_device] = growth(CACHES, |_| drop(std::thread::spawn(flipped).join().unwrap()));
        assert!(host < 4096 && on_device < 1 << 15);
    });
}

#[test]
fn a_chain_of_thousands_of_reductions_needs_no_deep_stack() {
    passes(&[("KERF_TEST_INTERPRET", "1")], || {
        compare(DType::F32, Tolerance::Rounding, |run| {
            run.autodiff();
            let start = (run.tensor([3, 5]) + 2.0).detach().require_grad();
            let end = (0..1500).fold(start.clone(), |p, _| p.clone() / p.sum_dim(1));
            let gradients = (end.clone() * run.tensor([3, 5])).backward();
            run.keep(start.grad(&gradients).unwrap());
            run.keep(end);
        });
    });
}
