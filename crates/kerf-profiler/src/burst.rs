//! Timing a launch in bursts, on normal random data.

use crate::bench::Timing;
use anyhow::Result;
use cubecl::{future::block_on, prelude::Client, server::Handle};
use kerf_core::{DType, host::encode};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::StandardNormal;
use std::time::Instant;

/// Normal values are drawn for this many elements, and repeated. It is prime, so no two rows are alike.
const POOL: usize = 1_000_003;
const BURST_SECONDS: f64 = 0.02;
const ROUNDS: usize = 5;

/// A buffer, on the device and on the host.
pub type Data = (Handle, Vec<u8>);

pub struct Pool(Vec<u8>);

impl Pool {
    pub fn new(dtype: DType, seed: u64) -> Self {
        let (mut random, mut pool) = (StdRng::seed_from_u64(seed), vec![0; POOL * dtype.size()]);
        (0..POOL).for_each(|index| encode(dtype, &mut pool, index, random.sample(StandardNormal)));
        Self(pool)
    }

    pub fn upload(&self, client: &Client, bytes: usize) -> Data {
        let mut data = self.0.repeat(bytes.div_ceil(self.0.len()));
        data.truncate(bytes);
        (client.create_from_slice(&data), data)
    }
}

/// The median time of a launch in a burst.
pub fn microseconds(client: &Client, launch: impl Fn() -> Result<()>) -> Result<f64> {
    microseconds_each(|launches| {
        (0..launches).try_for_each(|_| launch())?;
        Ok(block_on(client.sync())?)
    })
}

/// The same where `burst` makes that many calls, and waits for them.
pub fn microseconds_each(burst: impl Fn(usize) -> Result<()>) -> Result<f64> {
    let seconds = |launches: usize| -> Result<f64> {
        let started = Instant::now();
        burst(launches)?;
        Ok(started.elapsed().as_secs_f64() / launches as f64)
    };
    let launches = ((BURST_SECONDS / seconds(3)?) as usize).max(3);
    let times = (0..ROUNDS).map(|_| seconds(launches)).collect::<Result<_>>()?;
    Ok(Timing::of(times).median * 1e6)
}
