//! Device memory in use while fused kernels run.

use crate::{
    harness::{client, device, dtypes, has_cuda, take_turn},
    model::Trainer,
    process,
};
use burn::{
    optim::AdamWConfig,
    prelude::*,
    tensor::{Distribution, activation::softmax},
};
use cubecl::{
    MemoryScope,
    logging::{LaunchObservation, LaunchObserver},
    prelude::Client,
};
use std::sync::{Arc, Mutex};

/// The bytes in use at each launch.
struct InUse(Client, Mutex<Vec<u64>>);

impl LaunchObserver for InUse {
    fn launched(&self, _: &'static str) {
        // The report waits for the device's thread, which launches too, so no lock is held meanwhile.
        let bytes = self.0.memory_report(MemoryScope::Device).usage().bytes_in_use;
        self.1.lock().unwrap().push(bytes);
    }
}

/// An upload has its memory from the moment that it is recorded, so a window must not gather many.
#[test]
fn uploads_do_not_pile_up_behind_a_lazy_tensor() {
    let (_turn, device) = (take_turn(), device());
    let upload = || Tensor::<2>::from_data(TensorData::new(vec![0.5f32; 1 << 18], [4, 1 << 16]), &device);
    let programs: [&dyn Fn() -> Tensor<2>; 2] =
        [&|| upload().matmul(upload().transpose()), &|| upload().sum_dim(1)];
    for term in programs {
        device.sync().unwrap();
        let in_use = Arc::new(InUse(client(), Mutex::default()));
        in_use.launched("");
        let observation = LaunchObservation::new(in_use.clone());
        let _lazy = Tensor::<1>::ones([4], &device) * 2.0;
        let _sum = (0..100).fold(term(), |sum, _| sum + term());
        device.sync().unwrap();
        drop(observation);
        let in_use = in_use.1.lock().unwrap();
        let inputs = (in_use.iter().max().unwrap() - in_use[0]) >> 20;
        // Burn's own queue lets the program get some 16 ahead, and a window adds its own.
        assert!((2..=30).contains(&inputs), "the peak is {inputs} inputs");
    }
}

#[test]
fn the_memory_of_the_first_parameters_is_given_back_in_the_second_step() {
    process::passes(&[], || {
        let (_turn, device) = (take_turn(), device().autodiff());
        let mut trainer = Trainer::new(&device, 1, AdamWConfig::new().init());
        let [first, second] = [(); 2].map(|()| {
            trainer.step();
            device.sync().unwrap();
            let streams = client().memory_report(MemoryScope::Device).streams;
            streams.iter().map(|stream| stream.pools.persistent.usage.bytes_reserved).sum::<u64>()
        });
        assert!(first > 0 && second == 0, "{first} bytes, and then {second}");
    });
}

/// Unfused, it needs one: the gradient of the weights, on which the softmax's derivative then works in place.
#[test]
fn a_step_through_unfused_attention_holds_at_most_three_tensors_of_scores() {
    process::passes(&[("KERF_ATTENTION", "off")], || {
        let _turn = take_turn();
        let (device, dtype) = (device().autodiff(), dtypes().pop().unwrap());
        // The scores must dwarf any workspace, and a GPU's are the larger.
        let (heads, tokens) = (if has_cuda() { 512 } else { 2 }, 512);

        let [query, key, value] = [(); 3].map(|()| {
            Tensor::<3>::random([heads, tokens, 8], Distribution::Default, (&device, dtype)).require_grad()
        });
        device.sync().unwrap();
        let start = client().memory_report(MemoryScope::Device).usage().bytes_in_use;
        let loss = softmax(query.matmul(key.transpose()), 2).matmul(value).square().sum();
        device.sync().unwrap();

        let in_use = Arc::new(InUse(client(), Mutex::default()));
        let observation = LaunchObservation::new(in_use.clone());
        let _gradients = loss.backward();
        device.sync().unwrap();
        drop(observation);

        let in_use = in_use.1.lock().unwrap();
        let growth =
            (in_use.iter().max().unwrap() - start) as f64 / (heads * tokens * tokens * dtype.size()) as f64;
        assert!((1.5..3.5).contains(&growth), "the peak is {growth:.2} tensors of scores above the start");
    });
}
