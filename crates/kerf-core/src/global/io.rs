//! Telling CubeCL which buffers a kernel writes. A failed launch makes those unreadable, and no others.

use cubecl::{
    ir::attributes::{ATTR_BUFFER_IO, BufferIOAttr, FuncInterface},
    prelude::KernelBuilder,
};

/// Says what the kernel does with the argument that it was just given.
///
/// CubeCL works that out again for a pointer. It cannot see through a tensor map, and takes this word for it.
pub(super) fn declare_last_buffer(builder: &KernelBuilder, io: BufferIOAttr) {
    let (function, context) = (builder.scope.state().entry_func, builder.scope.ctx());
    let arguments = function.get_entry_block(context).deref(context).get_num_arguments();
    function.set_arg_attr(context, arguments - 1, &ATTR_BUFFER_IO, Box::new(io));
}
