//! Finding the driver's handle of a CubeCL stream. Only the `Debug` text of CubeCL's server has it, so each is tested.

use super::driver::{CudaServer, Raw, fall_back};
use cubecl::{
    config::{CubeClRuntimeConfig, RuntimeConfig},
    prelude::{Client, CubeElement},
    server::Server,
};
use cubecl_common::device_handle::DeviceHandle;
use cubecl_environment::stream::StreamId;
use cudarc::driver::sys::{self, CUstream};
use std::{collections::BTreeMap, ffi::c_void, ptr::null_mut, time::Duration};

/// A handle follows this in the text.
const BEFORE: &str = "Stream { sys: 0x";
/// Far longer than a read on another stream would take to start.
const DELAY: Duration = Duration::from_millis(2);

pub struct Streams {
    /// CubeCL gives one stream to all ids that are equal modulo this.
    count: u64,
    known: BTreeMap<u64, Option<Raw<CUstream>>>,
}

impl Default for Streams {
    fn default() -> Self {
        Self { count: CubeClRuntimeConfig::get().streaming.max_streams.into(), known: BTreeMap::new() }
    }
}

impl Streams {
    pub fn current(&mut self, client: &Client, server: &DeviceHandle<CudaServer>) -> Option<Raw<CUstream>> {
        let index = StreamId::current().value % self.count;
        let find = || {
            // This makes the stream, if it is new.
            let word = client.create_from_slice(u32::as_bytes(&[0]));
            let address = client.get_resource::<CudaServer>(word.clone()).ok()?;
            let (text, ids) =
                server.submit_blocking(|server| (format!("{server:?}"), server.stream_ids())).ok()?;
            let stream = nth_handle(&text, ids.iter().position(|id| id.value == index)?)? as CUstream;
            client.read_one(word.clone()).ok()?;
            write_one_late(stream, address.resource().ptr)?;
            (u32::from_bytes(&client.read_one(word).ok()?) == [1]).then_some(Raw(stream))
        };
        *self.known.entry(index).or_insert_with(|| find().or_else(|| fall_back("its stream was not found")))
    }
}

fn nth_handle(text: &str, place: usize) -> Option<usize> {
    let rest = text.split(BEFORE).nth(place + 1)?;
    usize::from_str_radix(rest.split(|letter: char| !letter.is_ascii_hexdigit()).next()?, 16).ok()
}

/// Only a read that is in order with `stream` sees the word.
fn write_one_late(stream: CUstream, address: u64) -> Option<()> {
    unsafe extern "C" fn wait(_: *mut c_void) {
        std::thread::sleep(DELAY);
    }
    // SAFETY: the handle is that of one of the server's streams, which are never destroyed, and the address has a word.
    unsafe {
        sys::cuLaunchHostFunc(stream, Some(wait), null_mut()).result().ok()?;
        sys::cuMemsetD32Async(address, 1, 1, stream).result().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handles_are_counted_in_the_order_of_the_text() {
        let text =
            "comm_stream: 0x1, [None, Some(Stream { sys: 0x7f10, a: 0x2 }), Some(Stream { sys: 0xab })]";
        assert_eq!([0, 1, 2].map(|place| nth_handle(text, place)), [Some(0x7f10), Some(0xab), None]);
    }
}
