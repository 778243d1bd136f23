//! All inline PTX, one instruction to a function. Addresses are byte offsets in shared memory.
//!
//! CubeCL has some of these instructions too, but on typed slices: it takes no raw address, and has no multicast.
//!
//! Every block says which memory it touches. One that did not would count as writing every buffer, and a failed
//! launch would then make its inputs unreadable.

use super::math::Math;
use crate::{
    DType::{U16, U32},
    Major, Side,
};
use cubecl::{intrinsic, prelude::*};
use cubecl_cpp::cuda::ptx::{generic_to_shared, tensor_map_address};
use kerf_layout::{AlignedArray, Coord, PitchLinearCoord};

/// `gpu_asm!` takes a mutable variable, or another block's output, as a pointer unless it is loaded first.
#[cube]
pub fn loaded<T: CubePrimitive>(variable: T) -> T {
    intrinsic!(|scope| variable.read_value(scope).into())
}

/// The address of a block's shared memory.
#[cube]
pub fn shared_address(memory: &Shared<[u32]>) -> usize {
    generic_to_shared::<u32>(memory.as_slice().as_ptr()) as usize
}

/// This thread's index, read anew each time. What is computed from it in a loop then stays in the loop,
/// and takes no registers between iterations.
#[cube]
pub fn fresh_thread_index() -> usize {
    let thread: u32;
    gpu_asm!("mov.u32 {thread}, %%tid.x;", thread = out(_) thread, options(explicit_mem));
    thread as usize
}

/// This block's index, read again so that no register must keep it.
#[cube]
pub fn fresh_block_index() -> usize {
    let block: u32;
    gpu_asm!("mov.u32 {block}, {index};", block = out(_) block, index = in(_) loaded::<u32>(CUBE_POS_X), options(explicit_mem));
    block as usize
}

/// An entry in a `row` of the kernel's parameter `table`. The numbers are its offset in the first row, the distance
/// between rows and its size, all in bytes.
#[cube]
pub fn read_argument<T: CubePrimitive>(
    row: u32,
    #[comptime] table: &str,
    #[comptime] bytes: [usize; 3],
) -> T {
    let entry: T;
    gpu_asm!(
        "{{ .reg .u64 at; mov.u64 at, {table}; mad.wide.u32 at, {row}, {stride}, at; ld.param.b{bits} {entry}, [at+{offset}]; }}",
        table = const table, offset = const bytes[0], stride = const bytes[1], bits = const 8 * bytes[2],
        entry = out(_) entry, row = in(_) row, options(explicit_mem),
    );
    loaded::<T>(entry)
}

// Arithmetic

#[cube]
pub fn approximate(x: f32, #[comptime] instruction: &str) -> f32 {
    let y: f32;
    gpu_asm!("{instruction}.f32 {y}, {x};", instruction = const instruction, y = out(_) y, x = in(_) loaded::<f32>(x), options(pure, nomem));
    loaded::<f32>(y)
}

/// Within two units in the last place, over the whole range.
#[cube]
pub fn divide(x: f32, y: f32) -> f32 {
    let z: f32;
    gpu_asm!("div.full.f32 {z}, {x}, {y};", z = out(_) z, x = in(_) loaded::<f32>(x), y = in(_) loaded::<f32>(y), options(pure, nomem));
    loaded::<f32>(z)
}

/// Converting a pair is several times as fast as converting one, and with 0 as its low half a pair is an f32.
#[cube]
pub fn round_to_bf16(x: f32) -> f32 {
    let pair: u32;
    gpu_asm!("cvt.rn.bf16x2.f32 {pair}, {x}, 0f00000000;", pair = out(_) pair, x = in(_) loaded::<f32>(x), options(pure, nomem));
    f32::reinterpret(loaded::<u32>(pair))
}

#[cube]
pub fn round_to_tf32(bits: u32) -> u32 {
    let rounded: u32;
    gpu_asm!("cvt.rna.tf32.f32 {rounded}, {x};", rounded = out(_) rounded, x = in(_) f32::reinterpret(bits), options(pure, nomem));
    loaded::<u32>(rounded)
}

/// `x * y + z` for two elements of `math` in each word.
#[cube]
pub fn fma_pairs(x: u32, y: u32, z: u32, #[comptime] math: Math) -> u32 {
    let pair: u32;
    gpu_asm!(
        "fma.rn.{element}x2 {pair}, {x}, {y}, {z};", element = const math.ptx_operand(Side::A), pair = out(_) pair,
        x = in(_) loaded::<u32>(x), y = in(_) loaded::<u32>(y), z = in(_) loaded::<u32>(z), options(pure, nomem),
    );
    loaded::<u32>(pair)
}

/// `(x & mask) ^ flips`. With two constants, the compiler would make two instructions of it.
#[cube]
pub fn mask_and_flip(x: u32, #[comptime] mask: u32, #[comptime] flips: u32) -> u32 {
    let y: u32;
    gpu_asm!("lop3.b32 {y}, {x}, {mask}, {flips}, 0x6a;", y = out(_) y, x = in(_) loaded::<u32>(x), mask = const mask, flips = const flips, options(pure, nomem));
    loaded::<u32>(y)
}

/// Asks for `vector`, in global memory, to be brought into the L2.
#[cube]
pub fn prefetch<T: Scalar, S: Size>(vector: &Vector<T, S>) {
    gpu_asm!("prefetch.global.L2 [{vector}];", vector = mem_in(_) vector, options(explicit_mem));
}

// Shared memory

/// The registers that carry a value through `ld` or `st`: an unsigned type, how many, and the suffix.
fn carrier(bytes: usize) -> (ElemType, usize, &'static str) {
    match bytes {
        2 => (U16.into(), 1, "b16"),
        4 => (U32.into(), 1, "b32"),
        8 => (U32.into(), 2, "v2.b32"),
        16 => (U32.into(), 4, "v4.b32"),
        _ => unreachable!("no shared-memory access has {bytes} bytes"),
    }
}

#[cube]
pub fn load_shared<V: CubePrimitive>(address: usize) -> V {
    let bytes = V::size().comptime();
    let define!(Word) = comptime![carrier(bytes).0];
    let size!(Words) = comptime![carrier(bytes).1];
    let words: Vector<Word, Words>;
    gpu_asm!("ld.shared.{suffix} {words}, [{address}];", suffix = const carrier(bytes).2, words = out(_) words, address = in(_) address as u32, options(explicit_mem, reads_address_space shared));
    V::reinterpret(words)
}

#[cube]
pub fn store_shared<V: CubePrimitive>(address: usize, value: V) {
    let bytes = V::size().comptime();
    let define!(Word) = comptime![carrier(bytes).0];
    let size!(Words) = comptime![carrier(bytes).1];
    let words = Vector::<Word, Words>::reinterpret(value);
    gpu_asm!("st.shared.{suffix} [{address}], {words};", suffix = const carrier(bytes).2, address = in(_) address as u32, words = in(_) words, options(explicit_mem, writes_address_space shared));
}

/// Four 8 x 16-byte matrices. Each lane gives the address of one line.
#[cube]
pub fn load_matrices(address: usize, #[comptime] transpose: bool) -> AlignedArray<u32, Const<4>> {
    let suffix = comptime![if transpose { ".trans" } else { "" }];
    let words: Vector<u32, Const<4>>;
    gpu_asm!("ldmatrix.sync.aligned.m8n8.x4{suffix}.shared.b16 {words}, [{address}];", suffix = const suffix, words = out(_) words, address = in(_) address as u32, options(explicit_mem, reads_address_space shared));
    loaded::<Vector<u32, Const<4>>>(words)
}

/// The reverse of `load_matrices`.
#[cube]
pub fn store_matrices(address: usize, words: AlignedArray<u32, Const<4>>, #[comptime] transpose: bool) {
    let suffix = comptime![if transpose { ".trans" } else { "" }];
    gpu_asm!("stmatrix.sync.aligned.m8n8.x4{suffix}.shared.b16 [{address}], {words};", suffix = const suffix, address = in(_) address as u32, words = in(_) loaded::<Vector<u32, Const<4>>>(words), options(explicit_mem, writes_address_space shared));
}

// cp.async

/// Copies `valid` of `bytes` bytes, and fills the rest with zeros.
#[cube]
pub fn copy_async<V: CubePrimitive>(to: usize, from: &V, valid: usize, #[comptime] bytes: usize) {
    let cache = comptime![if bytes == 16 { "cg" } else { "ca" }];
    gpu_asm!(
        "cp.async.{cache}.shared.global.L2::128B [{to}], [{from}], {bytes}, {valid};",
        cache = const cache, bytes = const bytes, to = in(_) to as u32, from = mem_in(_) from, valid = in(_) valid as u32,
        options(explicit_mem, writes_address_space shared),
    );
}

#[cube]
pub fn commit_copies() {
    gpu_asm!("cp.async.commit_group;", options(explicit_mem, writes_address_space shared));
}

#[cube]
pub fn wait_for_copies(#[comptime] pending: usize) {
    gpu_asm!("cp.async.wait_group {pending};", pending = const pending, options(explicit_mem, writes_address_space shared));
}

// mma.sync

/// `a x b + c` for a 16 x 8 tile, 32 bytes deep.
#[cube]
pub fn mma<Acc: Numeric>(
    a: Vector<u32, Const<4>>,
    b: Vector<u32, Const<2>>,
    c: Vector<Acc, Const<4>>,
    #[comptime] math: Math,
) -> Vector<Acc, Const<4>> {
    let d: Vector<Acc, Const<4>>;
    gpu_asm!(
        "mma.sync.aligned.m16n8k{depth}.row.col.{sum}.{left}.{right}.{sum} {d}, {a}, {b}, {c};",
        depth = const math.depth(), sum = const math.ptx_sum(),
        left = const math.ptx_operand(Side::A), right = const math.ptx_operand(Side::B),
        d = out(_) d, a = in(_) loaded::<Vector<u32, Const<4>>>(a), b = in(_) loaded::<Vector<u32, Const<2>>>(b),
        c = in(_) loaded::<Vector<Acc, Const<4>>>(c),
        options(nomem),
    );
    loaded::<Vector<Acc, Const<4>>>(d)
}

// Barriers

/// Until this, the kernel before may still run, so memory may only be prefetched. It must stand outside any branch or loop.
#[cube]
pub fn wait_for_earlier_kernels() {
    gpu_asm!("griddepcontrol.wait;", options(explicit_mem, writes_address_space shared));
}

/// True in one lane of the warp. The compiler then knows that a single thread takes the branch.
#[cube]
pub fn elect() -> bool {
    let elected: u32;
    gpu_asm!("{{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 {elected}, 1, 0, one; }}", elected = out(_) elected, options(explicit_mem));
    elected != 0
}

#[cube]
pub fn barrier_arrive(id: usize, #[comptime] threads: usize) {
    gpu_asm!("bar.arrive {id}, {threads};", id = in(_) id as u32, threads = const threads, options(explicit_mem, writes_address_space shared));
}

#[cube]
pub fn barrier_sync(id: usize, #[comptime] threads: usize) {
    gpu_asm!("bar.sync {id}, {threads};", id = in(_) id as u32, threads = const threads, options(explicit_mem, writes_address_space shared));
}

/// `sync_cube`, which also says whether `condition` holds in any thread of the block.
#[cube]
pub fn barrier_any(condition: bool) -> bool {
    let any: u32;
    gpu_asm!(
        "{{ .reg .pred own, some; setp.ne.b32 own, {condition}, 0; bar.red.or.pred some, 0, own; selp.b32 {any}, 1, 0, some; }}",
        any = out(_) any, condition = in(_) loaded::<u32>(u32::cast_from(condition)),
        options(explicit_mem, writes_address_space shared),
    );
    any != 0
}

#[cube]
pub fn cluster_arrive() {
    gpu_asm!("barrier.cluster.arrive.relaxed.aligned;", options(explicit_mem, writes_address_space shared));
}

#[cube]
pub fn cluster_wait() {
    gpu_asm!("barrier.cluster.wait.aligned;", options(explicit_mem, writes_address_space shared));
}

/// The address that `address` has in block `rank` of the cluster.
#[cube]
pub fn in_block(address: usize, rank: usize) -> usize {
    let mapped: u32;
    gpu_asm!("mapa.shared::cluster.u32 {mapped}, {address}, {rank};", mapped = out(_) mapped, address = in(_) address as u32, rank = in(_) rank as u32, options(pure, nomem));
    mapped as usize
}

#[cube]
pub fn mbarrier_init(barrier: usize, arrivals: usize) {
    gpu_asm!("mbarrier.init.shared::cta.b64 [{barrier}], {arrivals};", barrier = in(_) barrier as u32, arrivals = in(_) arrivals as u32, options(explicit_mem, writes_address_space shared));
}

#[cube]
pub fn fence_mbarrier_init() {
    gpu_asm!("fence.mbarrier_init.release.cluster;", options(explicit_mem, writes_address_space shared));
}

/// Arrives, and makes the phase wait for `bytes` of TMA traffic too.
#[cube]
pub fn mbarrier_expect(barrier: usize, bytes: usize) {
    gpu_asm!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{barrier}], {bytes};", barrier = in(_) barrier as u32, bytes = in(_) bytes as u32, options(explicit_mem, writes_address_space shared));
}

/// Arrives on a barrier of any block in the cluster. See `in_block`.
#[cube]
pub fn mbarrier_arrive(barrier: usize) {
    gpu_asm!("mbarrier.arrive.shared::cluster.b64 _, [{barrier}];", barrier = in(_) barrier as u32, options(explicit_mem, writes_address_space shared));
}

/// Stores 16 bytes in any block of the cluster, and counts them at that block's `barrier`. See `in_block`.
#[cube]
pub fn store_async(address: usize, words: Vector<u32, Const<4>>, barrier: usize) {
    gpu_asm!(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [{address}], {words}, [{barrier}];",
        address = in(_) address as u32, words = in(_) loaded::<Vector<u32, Const<4>>>(words), barrier = in(_) barrier as u32,
        options(explicit_mem, writes_address_space shared),
    );
}

/// Returns once the phase of that parity is complete.
#[cube]
pub fn mbarrier_wait(barrier: usize, parity: usize) {
    gpu_asm!(
        "{{ .reg .pred done; WAIT: mbarrier.try_wait.parity.shared::cta.b64 done, [{barrier}], {parity}; @!done bra WAIT; }}",
        barrier = in(_) barrier as u32, parity = in(_) parity as u32,
        options(explicit_mem, writes_address_space shared),
    );
}

// TMA

#[cube]
pub fn prefetch_tensor_map(map: &TensorMap<u8, Tiled>) {
    gpu_asm!("prefetch.tensormap [{map}];", map = in(_) tensor_map_address(map), options(explicit_mem));
}

/// Loads the box at `at` of matrix `batch`. With `multicast` it lands in both blocks of the cluster.
#[cube]
pub fn tma_load(
    map: &TensorMap<u8, Tiled>,
    batch: Coord<3>,
    at: PitchLinearCoord,
    to: usize,
    barrier: usize,
    #[comptime] multicast: bool,
) {
    let suffix = comptime![if multicast { ".multicast::cluster" } else { "" }];
    let blocks = comptime![if multicast { ", 3" } else { "" }];
    gpu_asm!(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes{suffix}",
        "[{to}], [{map}, {{{x}, {y}, {inner}, {middle}, {outer}}}], [{barrier}]{blocks};",
        suffix = const suffix, blocks = const blocks, to = in(_) to as u32, barrier = in(_) barrier as u32,
        map = in(_) tensor_map_address(map), x = in(_) at.contiguous() as u32, y = in(_) at.strided() as u32,
        inner = in(_) batch[2] as u32, middle = in(_) batch[1] as u32, outer = in(_) batch[0] as u32,
        options(explicit_mem, writes_address_space shared),
    );
}

/// Where a box of patches starts. Its axes run from the innermost out, and there are two or three.
#[derive(CubeType)]
pub struct Im2colAt {
    pub channel: usize,
    /// The first pixel, and what is added to each pixel that is walked.
    pub corner: Sequence<i32>,
    pub offset: Sequence<i32>,
    pub image: usize,
}

/// `tma_load` in im2col mode.
#[cube]
pub fn tma_load_im2col(
    map: &TensorMap<u8, Tiled>,
    at: &Im2colAt,
    to: usize,
    barrier: usize,
    #[comptime] multicast: bool,
) {
    let suffix = comptime![if multicast { ".multicast::cluster" } else { "" }];
    let blocks = comptime![if multicast { ", 3" } else { "" }];
    let last = comptime![at.corner.len() - 1];
    let (depth, offset) = comptime![if last == 2 { ("z, ", ", k") } else { ("", "") }];
    gpu_asm!(
        "{{ .reg .b32 z; .reg .b16 i, j, k; mov.b32 z, {z}; cvt.u16.u32 i, {i}; cvt.u16.u32 j, {j}; cvt.u16.u32 k, {k};",
        "cp.async.bulk.tensor.{rank}d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes{suffix}",
        "[{to}], [{map}, {{{channel}, {x}, {y}, {depth}{image}}}], [{barrier}], {{i, j{offset}}}{blocks}; }}",
        rank = const last + 3, depth = const depth, offset = const offset, suffix = const suffix, blocks = const blocks,
        to = in(_) to as u32, barrier = in(_) barrier as u32, map = in(_) tensor_map_address(map),
        channel = in(_) at.channel as u32, image = in(_) at.image as u32,
        x = in(_) at.corner[0usize] as u32, y = in(_) at.corner[1usize] as u32, z = in(_) at.corner[last] as u32,
        i = in(_) at.offset[0usize] as u32, j = in(_) at.offset[1usize] as u32, k = in(_) at.offset[last] as u32,
        options(explicit_mem, writes_address_space shared),
    );
}

/// Loads `bytes` that lie in one run, with no tensor map. They and both addresses are multiples of 16.
#[cube]
pub fn bulk_load<V: CubePrimitive>(from: &V, to: usize, barrier: usize, #[comptime] bytes: usize) {
    gpu_asm!(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{to}], [{from}], {bytes}, [{barrier}];",
        bytes = const bytes, to = in(_) to as u32, from = mem_in(_) from, barrier = in(_) barrier as u32,
        options(explicit_mem, writes_address_space shared),
    );
}

#[cube]
pub fn tma_store(map: &TensorMap<u8, Tiled>, batch: Coord<3>, at: PitchLinearCoord, from: usize) {
    gpu_asm!(
        "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [{map}, {{{x}, {y}, {inner}, {middle}, {outer}}}], [{from}];",
        from = in(_) from as u32,
        map = in(_) tensor_map_address(map), x = in(_) at.contiguous() as u32, y = in(_) at.strided() as u32,
        inner = in(_) batch[2] as u32, middle = in(_) batch[1] as u32, outer = in(_) batch[0] as u32,
        options(explicit_mem, reads_address_space shared),
    );
}

#[cube]
pub fn commit_stores() {
    gpu_asm!("cp.async.bulk.commit_group;", options(explicit_mem, writes_address_space shared));
}

/// Returns once all but the last `pending` groups of stores have read their shared memory.
#[cube]
pub fn wait_for_store_sources(#[comptime] pending: usize) {
    gpu_asm!("cp.async.bulk.wait_group.read {pending};", pending = const pending, options(explicit_mem, writes_address_space shared));
}

/// Lets TMA see this thread's earlier writes to shared memory.
#[cube]
pub fn fence_for_tma() {
    gpu_asm!("fence.proxy.async.shared::cta;", options(explicit_mem, writes_address_space shared));
}

// wgmma. `gpu_asm!` has no in-out operands, so accumulators live in named registers.

#[cube]
pub fn set_register_budget(#[comptime] direction: &str, #[comptime] registers: usize) {
    gpu_asm!("setmaxnreg.{direction}.sync.aligned.u32 {registers};", direction = const direction, registers = const registers, options(explicit_mem));
}

#[cube]
pub fn declare_registers(#[comptime] bank: &str, #[comptime] count: usize) {
    gpu_asm!(".reg .b32 {bank}<{count}>;", bank = const bank, count = const count, options(explicit_mem));
}

#[cube]
pub fn read_register<Acc: Numeric>(#[comptime] bank: &str, #[comptime] index: usize) -> Acc {
    let value: Acc;
    gpu_asm!("mov.b32 {value}, {bank}{index};", value = out(_) value, bank = const bank, index = const index, options(nomem));
    loaded::<Acc>(value)
}

#[cube]
pub fn write_register<Acc: Numeric>(#[comptime] bank: &str, #[comptime] index: usize, value: Acc) {
    gpu_asm!("mov.b32 {bank}{index}, {value};", value = in(_) loaded::<Acc>(value), bank = const bank, index = const index, options(nomem));
}

#[cube]
pub fn clear_register(#[comptime] bank: &str, #[comptime] index: usize) {
    gpu_asm!("mov.b32 {bank}{index}, 0;", bank = const bank, index = const index, options(nomem));
}

#[cube]
pub fn add_register(
    #[comptime] to: &str,
    #[comptime] sum: usize,
    #[comptime] from: &str,
    #[comptime] term: usize,
) {
    gpu_asm!("add.f32 {to}{sum}, {to}{sum}, {from}{term};", to = const to, sum = const sum, from = const from, term = const term, options(nomem));
}

#[cube]
pub fn wgmma_fence() {
    gpu_asm!("wgmma.fence.sync.aligned;", options(explicit_mem, writes_address_space shared));
}

/// The registers of an accumulator that is `width` columns wide.
fn register_list(bank: &str, width: usize) -> String {
    (0..width / 2).map(|index| format!("{bank}{index}")).collect::<Vec<_>>().join(",")
}

/// The last arguments of `wgmma`: the signs of A and B, and whether each one in shared memory is transposed.
fn wgmma_modifiers(math: Math, majors: &[Major]) -> String {
    match math {
        Math::I8 => String::new(),
        Math::Tf32 | Math::Fp8(_) => ", 1, 1".to_owned(),
        _ => majors
            .iter()
            .fold(", 1, 1".to_owned(), |text, &major| format!("{text}, {}", u8::from(major == Major::MN))),
    }
}

/// `bank = a x b`, plus `bank` if `accumulate` is not zero, for a 64 x `width` tile, 32 bytes deep.
#[cube]
pub fn wgmma(
    #[comptime] bank: &str,
    a: u64,
    b: u64,
    accumulate: usize,
    #[comptime] width: usize,
    #[comptime] math: Math,
    #[comptime] majors: [Major; 2],
) {
    gpu_asm!(
        "{{ .reg .pred add; setp.ne.b32 add, {accumulate}, 0;",
        "wgmma.mma_async.sync.aligned.m64n{width}k{depth}.{sum}.{left}.{right} {{{registers}}}, {a}, {b}, add{modifiers}; }}",
        width = const width, depth = const math.depth(), sum = const math.ptx_sum(),
        left = const math.ptx_operand(Side::A), right = const math.ptx_operand(Side::B),
        registers = const register_list(bank, width), modifiers = const wgmma_modifiers(math, &majors),
        a = in(_) loaded::<u64>(a), b = in(_) loaded::<u64>(b), accumulate = in(_) accumulate as u32,
        options(explicit_mem, reads_address_space shared),
    );
}

/// A `wgmma` whose A is in registers, with 16 rows for each warp.
#[cube]
pub fn wgmma_from_registers(
    #[comptime] bank: &str,
    a: Vector<u32, Const<4>>,
    b: u64,
    accumulate: usize,
    #[comptime] width: usize,
    #[comptime] math: Math,
    #[comptime] b_major: Major,
) {
    gpu_asm!(
        "{{ .reg .pred add; setp.ne.b32 add, {accumulate}, 0;",
        "wgmma.mma_async.sync.aligned.m64n{width}k{depth}.{sum}.{left}.{right} {{{registers}}}, {a}, {b}, add{modifiers}; }}",
        width = const width, depth = const math.depth(), sum = const math.ptx_sum(),
        left = const math.ptx_operand(Side::A), right = const math.ptx_operand(Side::B),
        registers = const register_list(bank, width), modifiers = const wgmma_modifiers(math, &[b_major]),
        a = in(_) loaded::<Vector<u32, Const<4>>>(a), b = in(_) loaded::<u64>(b), accumulate = in(_) accumulate as u32,
        options(explicit_mem, reads_address_space shared),
    );
}

#[cube]
pub fn wgmma_commit() {
    gpu_asm!("wgmma.commit_group.sync.aligned;", options(explicit_mem, writes_address_space shared));
}

#[cube]
pub fn wgmma_wait(#[comptime] pending: usize) {
    gpu_asm!("wgmma.wait_group.sync.aligned {pending};", pending = const pending, options(explicit_mem, writes_address_space shared));
}
