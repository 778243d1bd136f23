//! Kerf's kernels on the host, in f64: to check a launch, or in place of one.

use crate::program::{Rows, Work};
use burn_std::{Bytes, reader::try_read_sync};
use cubecl::{prelude::Client, server::Handle};
use kerf_gemm::{Gemm, GroupedGemm};
use kerf_nn::{Buffers, attention, reference::Reference};
use lru::LruCache;
use std::{
    cell::RefCell,
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
    sync::{Arc, LazyLock},
};

/// The problems that a thread remembers having verified.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// Whether this thread has not been asked about `work` lately.
pub fn is_new(work: &Work) -> bool {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    thread_local! {
        static ASKED: RefCell<LruCache<u64, ()>> = RefCell::new(LruCache::new(REMEMBERED));
    }
    let hash = match work {
        Work::Gemm(gemm) => HASHER.hash_one(gemm),
        Work::Gemms(group) => HASHER.hash_one(&group.0),
        Work::Rows(slots) => HASHER.hash_one(slots.iter().map(|rows| &rows.problem).collect::<Vec<_>>()),
        Work::Convolution(kernels) => HASHER.hash_one(&kernels.0),
        Work::RowSums(sums) => HASHER.hash_one(sums),
        Work::Attention(kernels) => HASHER.hash_one(&kernels.0),
        _ => unreachable!("the other steps are Burn's"),
    };
    ASKED.with_borrow_mut(|asked| asked.put(hash, ()).is_none())
}

/// Checks samples of a launch's outputs.
pub fn verify(work: &Work, inputs: &[Vec<u8>], outputs: &[Vec<u8>], scalars: &[f32]) -> Result<(), String> {
    let [inputs, outputs] = [inputs, outputs].map(|all| all.iter().map(Vec::as_slice).collect::<Vec<_>>());
    match work {
        Work::Gemm(gemm) => for_gemm(gemm, &inputs, scalars).check_samples(&outputs),
        Work::Gemms(group) => {
            let count = group.0.products().len();
            (0..count).try_for_each(|slot| {
                for_member(&group.0, slot, &inputs, scalars).check_samples(share(&outputs, slot, count))
            })
        }
        Work::Rows(slots) => (0..slots.len()).try_for_each(|slot| {
            for_rows(slots, slot, &inputs, scalars).check_samples(share(&outputs, slot, slots.len()))
        }),
        Work::Convolution(kernels) => kernels.0.check_samples(&inputs, scalars, &outputs),
        Work::RowSums(sums) => sums.check([inputs[0], inputs[1], outputs[0]]),
        Work::Attention(kernels) => {
            attention::reference::Reference::new(&kernels.0, &inputs).check(&outputs, false)
        }
        _ => unreachable!("the other steps are Burn's"),
    }
}

/// Computes the outputs and uploads them, so that no kernel is compiled.
pub fn interpret(work: &Work, client: &Client, buffers: &Buffers) -> Result<(), String> {
    let inputs = read(client, buffers.inputs)?;
    let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
    let sizes = buffers.outputs.iter().map(|output| output.size_in_used() as usize);
    let results = match work {
        Work::Gemm(gemm) => for_gemm(gemm, &inputs, buffers.scalars).buffers(sizes.clone()),
        Work::Gemms(group) => {
            let (count, sizes) = (group.0.products().len(), sizes.clone().collect::<Vec<_>>());
            let own = |slot| {
                for_member(&group.0, slot, &inputs, buffers.scalars)
                    .buffers(share(&sizes, slot, count).to_vec())
            };
            (0..count).flat_map(own).collect()
        }
        Work::Rows(slots) => (0..slots.len())
            .flat_map(|slot| for_rows(slots, slot, &inputs, buffers.scalars).outputs())
            .collect(),
        Work::Convolution(kernels) => kernels.0.buffers(&inputs, buffers.scalars, sizes.clone()),
        Work::RowSums(sums) => vec![sums.on_host(inputs[0], inputs[1])],
        Work::Attention(kernels) => attention::reference::Reference::new(&kernels.0, &inputs).outputs(),
        _ => unreachable!("the other steps are Burn's"),
    };
    for ((output, mut result), size) in
        buffers.outputs.iter().zip(results).zip(sizes).filter(|&(_, size)| size > 0)
    {
        result.resize(size, u8::MAX);
        client.write(output, Bytes::from_bytes_vec(result));
    }
    Ok(())
}

pub fn read(client: &Client, handles: &[&Handle]) -> Result<Vec<Vec<u8>>, String> {
    let has_bytes = |handle: &&&Handle| handle.size_in_used() > 0;
    let wanted = handles.iter().filter(has_bytes).map(|&handle| handle.clone()).collect();
    let mut read = try_read_sync(client.read_async(wanted))
        .ok_or("this platform cannot wait for a read")?
        .map_err(|error| error.to_string())?
        .into_iter();
    let next = |handle| if has_bytes(&handle) { read.next().map(|bytes| bytes.to_vec()) } else { None };
    Ok(handles.iter().map(next).map(Option::unwrap_or_default).collect())
}

/// One slot's part, of `count` equal ones.
pub fn share<T>(all: &[T], slot: usize, count: usize) -> &[T] {
    &all[slot * all.len() / count..][..all.len() / count]
}

fn for_gemm<'a>(
    gemm: &'a Gemm,
    inputs: &[&'a [u8]],
    scalars: &'a [f32],
) -> kerf_gemm::reference::Reference<'a> {
    kerf_gemm::reference::Reference {
        gemm,
        a: inputs[0],
        b: inputs[1],
        inputs: inputs[2..].to_vec(),
        scalars,
    }
}

fn for_member<'a>(
    group: &'a GroupedGemm,
    slot: usize,
    inputs: &[&'a [u8]],
    scalars: &'a [f32],
) -> kerf_gemm::reference::Reference<'a> {
    let count = group.products().len();
    for_gemm(&group.products()[slot], share(inputs, slot, count), share(scalars, slot, count))
}

fn for_rows<'a>(
    slots: &'a [Arc<Rows>],
    slot: usize,
    inputs: &'a [&'a [u8]],
    scalars: &'a [f32],
) -> Reference<'a> {
    Reference::new(&slots[slot].problem, share(inputs, slot, slots.len()), share(scalars, slot, slots.len()))
}
