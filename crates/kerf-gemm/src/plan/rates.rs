//! How fast each kind of device is, for the cost model.
//!
//! Hopper's figures are fitted. The others follow NVIDIA's data sheets.

use super::coefficients::Coefficients;
use kerf_core::{DType, Device};

/// A multiprocessor's registers, and the lanes that it issues an instruction to in a clock.
pub(super) const REGISTERS: usize = 65_536;
pub(super) const ISSUED_LANES: f64 = 128.0;

/// A device as the cost model sees it.
pub(super) struct Machine<'a> {
    pub device: &'a Device,
    pub rates: Rates,
    pub fitted: &'a Coefficients,
}

impl<'a> Machine<'a> {
    pub fn new(device: &'a Device, fitted: &'a Coefficients) -> Self {
        Self { device, rates: Rates::of(device, fitted), fitted }
    }
}

/// Throughputs are for one multiprocessor, for each clock.
pub(super) struct Rates {
    pub clocks_per_microsecond: f64,
    /// Multiply-adds in f32 and in f64, without tensor cores.
    pub f32: f64,
    pub f64: f64,
    /// 16-bit multiply-adds by `mma.sync`.
    pub mma: f64,
    /// Bytes from device memory and from the L2, when every multiprocessor is asking.
    pub memory: f64,
    pub l2: f64,
    pub l2_bytes: f64,
}

const MIB: f64 = (1 << 20) as f64;

impl Rates {
    fn of(device: &Device, fitted: &Coefficients) -> Self {
        let consumer = Self {
            clocks_per_microsecond: 1800.0,
            f32: 128.0,
            f64: 2.0,
            mma: 256.0,
            memory: 6.0,
            l2: 20.0,
            l2_bytes: 6.0 * MIB,
        };
        match device.sm {
            Some(80) => Self {
                clocks_per_microsecond: 1400.0,
                f32: 64.0,
                f64: 32.0,
                mma: 1024.0,
                memory: 10.0,
                l2: 28.0,
                l2_bytes: 40.0 * MIB,
            },
            Some(90..120) => Self {
                clocks_per_microsecond: fitted.clocks_per_microsecond,
                f32: fitted.simt_rate,
                f64: fitted.simt_rate / 2.0,
                mma: fitted.mma_rate,
                memory: fitted.memory_rate,
                l2: fitted.l2_rate,
                l2_bytes: 50.0 * MIB,
            },
            Some(89 | 120..) => Self {
                clocks_per_microsecond: 2500.0,
                memory: 3.5,
                l2: 16.0,
                l2_bytes: 48.0 * MIB,
                ..consumer
            },
            _ => consumer,
        }
    }

    /// Multiply-adds in the accumulator of `dtype`, without tensor cores.
    pub fn simt(&self, dtype: DType) -> f64 {
        match dtype.accumulator() {
            DType::F32 => self.f32,
            DType::F64 => self.f64,
            DType::I32 | DType::U32 => 64.0,
            _ => 16.0,
        }
    }
}
