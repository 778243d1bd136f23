//! Every fitted number of the cost model.
//!
//! Each has a value for the H100 and one for the H200, from `kerf-profiler --sweep` on that card. `kerf-profiler fit` prints
//! a replacement for either. Cards of other families take the H100's, with the rates of `rates.rs`.
//! They serve to rank plans, and are no measurements of the card. Times are in clocks unless their name says otherwise.

use kerf_core::Device;

macro_rules! coefficients {
    ($($(#[doc = $doc:literal])+ $name:ident: [$h100:literal, $h200:literal],)*) => {
        /// The coefficients of the cost model. This is for `kerf-profiler fit`, and may change.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Coefficients {
            $($(#[doc = $doc])+ pub(super) $name: f64,)*
        }

        impl Coefficients {
            /// The coefficients that plans for `device` are chosen by.
            pub fn of(device: &Device) -> &'static Self {
                if device.has_hbm3e { &Self { $($name: $h200,)* } } else { &Self { $($name: $h100,)* } }
            }

            /// Each one's name and value. All are positive.
            pub fn entries(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name),)*]
            }
        }
    };
}

coefficients! {
    // Hopper and Blackwell cards. Throughputs are for one multiprocessor and one clock.

    /// The clock, which sets the scale of all other times.
    clocks_per_microsecond: [2330.0, 2330.0],
    /// Multiply-adds in f32, without tensor cores.
    simt_rate: [92.0, 92.0],
    /// 16-bit multiply-adds by `mma.sync`.
    mma_rate: [1250.0, 1250.0],
    /// Bytes from device memory.
    memory_rate: [11.0, 13.6],
    /// Bytes from the L2.
    l2_rate: [58.6, 92.8],

    // Any main loop.

    /// The share of the shorter of arithmetic and traffic that is not hidden behind the longer.
    contention: [0.346, 0.323],
    /// The share of a load from the L2 that is saved when a neighbour makes it too.
    coalescing: [0.395, 0.396],
    /// What the lower clock of a fully busy device adds to its tensor cores' time.
    throttling: [0.187, 0.267],
    /// Loading this many bytes from the L2 draws as much power as a clock of the tensor cores.
    bytes_per_clock_of_power: [22.7, 39.0],
    /// The weight in device memory's traffic of an operand that crosses between the halves of the L2.
    crossing: [0.0503, 0.0665],
    /// The weight in that traffic of an operand that stream-K reads again.
    scattered: [0.386, 0.262],
    /// The weight in that traffic of the epilogue's tensors.
    epilogue_traffic: [1.05, 0.850],

    // Packing, and the sum of split tiles.

    /// The launch of the packing kernel.
    pack_start_microseconds: [3.23, 3.16],
    /// The weight of its traffic.
    pack_traffic: [0.887, 0.968],
    /// The traffic that one of its tiles is worth, however little of it is inside the operand.
    pack_tile_bytes: [8192.0, 8192.0],
    /// The launch of the sum of split tiles.
    reduce_start_microseconds: [2.45, 2.59],
    /// The weight of its traffic.
    reduce_traffic: [0.674, 1.20],
    /// The weight of that sum's traffic for a swapped product.
    swapped_reduce_traffic: [2.93, 5.91],
    /// The bytes of partials that a block stores in a clock.
    partial_store_rate: [51.4, 50.2],

    // The Hopper loop.

    /// The way from a launch to the first step.
    hopper_start_microseconds: [1.95, 1.96],
    /// The way from a launch to the first step, under multicast.
    multicast_start_microseconds: [1.96, 1.99],
    /// The shortest step.
    hopper_shortest_step: [224.3, 201.2],
    /// The shortest step under multicast.
    multicast_shortest_step: [240.4, 216.9],
    /// The way from a stage's release to its next use.
    hopper_refill: [2089.5, 2126.2],
    /// The way from a stage's release to its next use, under multicast.
    multicast_refill: [2643.1, 2300.3],
    /// What a stage takes on the tensor cores besides its multiplications.
    wgmma_overhead: [8.69, 8.24],
    /// What shared memory takes to receive a line, where reading one takes a clock.
    shared_write: [0.315, 0.199],
    /// What TMA takes for a box.
    tma_box: [64.4, 83.0],
    /// What it takes for a line of the L2.
    tma_line: [0.871, 0.537],
    /// What it takes to clear a row past the edge.
    tma_cleared_row: [1.24, 1.30],
    /// The share of lines that an operand touches in addition, if its pitch is not a whole number of them.
    misalignment: [0.644, 0.846],
    /// What a consumer takes between two tiles.
    hopper_item: [252.0, 315.4],
    /// The bytes of output that a block stores in a clock.
    hopper_store_rate: [34.0, 28.7],
    /// The bytes that a block stores in a clock, in the short lines of a swapped product.
    swapped_store_rate: [19.8, 19.8],
    /// What two blocks take to add their sums up.
    exchange_start: [791.0, 729.3],
    /// What each subtile of each consumer adds to that.
    exchange_subtile: [239.8, 245.2],
    /// What a subtile of a light epilogue takes besides its arithmetic.
    light_subtile: [142.0, 110.6],
    /// What a subtile of a heavy epilogue takes besides its arithmetic.
    heavy_subtile: [350.0, 350.0],
    /// The share of a light epilogue that ping-pong hides.
    light_hidden: [0.478, 0.474],
    /// The share of a heavy epilogue that ping-pong hides.
    heavy_hidden: [0.62, 0.62],
    /// The instructions for each element of an output that TMA stores.
    mapped_output_instructions: [2.23, 2.01],
    /// The further instructions for each element of an output that threads must copy out.
    copied_output_instructions: [17.3, 19.8],

    // The tensor-op loop.

    /// The way from a launch to the first step.
    tensor_op_start_microseconds: [1.5, 1.5],
    /// A step, as a multiple of what the busier of tensor cores and shared memory takes.
    tensor_op_step: [1.0, 1.0],
    /// The shortest step.
    tensor_op_latency: [520.0, 520.0],
    /// What each register of the accumulator adds to that.
    tensor_op_register_latency: [6.0, 6.0],
    /// The start of a tile.
    tensor_op_item: [2700.0, 2700.0],
    /// The instructions that store an element, besides the epilogue's.
    tensor_op_store_instructions: [80.0, 80.0],
    /// What it takes to find a line of patches.
    gathered_line: [2.0, 2.0],

    // The SIMT loop.

    /// The way from a launch to the first step.
    simt_start_microseconds: [2.5, 2.5],
    /// A step, as a multiple of its multiply-adds' time, before its loads are counted.
    simt_step: [0.6, 0.6],
    /// What a load from shared memory costs, in multiply-adds.
    simt_load: [3.0, 3.0],
    /// The shortest step, less one clock for each of a thread's multiply-adds.
    simt_latency: [700.0, 700.0],
    /// The weight of its traffic to device memory, of which it keeps little in flight.
    simt_traffic: [1.8, 1.8],
    /// The start of a tile.
    simt_item: [800.0, 800.0],
    /// The instructions that store an element, besides the epilogue's.
    simt_store_instructions: [8.0, 8.0],

    // The matrix-vector loop.

    /// The way from a launch to the first step.
    vector_start_microseconds: [1.48, 1.45],
    /// The shortest step.
    vector_latency: [1240.6, 1126.1],
    /// What an element of the wide operand costs, in multiply-adds.
    vector_element: [2.78, 2.55],
    /// What each row of the thin one adds to that.
    vector_row: [2.24, 2.08],
    /// What a load takes for each line of the cache that it touches.
    vector_line: [1.41, 1.25],
    /// The weight of its traffic to device memory.
    vector_traffic: [1.25, 1.42],
    /// The bytes that a short run of the wide operand costs besides its own.
    vector_run_bytes: [26.9, 37.7],
    /// The start and the end of a tile.
    vector_item: [995.9, 1018.3],
    /// The weight of adding up the threads' sums.
    vector_exchange: [8.13, 8.75],

    // The loop for quantized weights.

    /// The shortest step.
    quantized_latency: [2400.0, 2400.0],
    /// What a weight costs, in instructions.
    quantized_element: [4.0, 7.2],
    /// The start and the end of a tile.
    quantized_item: [2500.0, 2500.0],

    // Hopper's loop for quantized weights.

    /// What a weight costs, in instructions.
    mixed_element: [7.2, 7.2],
    /// What each pair of scales adds to a step.
    mixed_scale: [0.5, 0.5],
    /// What a subtile of the epilogue takes besides its arithmetic.
    mixed_subtile: [400.0, 400.0],
}
