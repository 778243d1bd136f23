//! A grouped kernel: one body, which reads its arguments from a table with a row for each member of the group.
//!
//! The table is the launch's own arguments: those of each member in turn, and then the block at which each member starts.
//! A body is written for one problem, and so reads the first row. Here each such read becomes one of the block's own row.

use crate::arch::ptx;
use cubecl::{
    ir::{
        Builtin, ElemType, ExpandValue, OpInserter,
        dialect::general::{ReadBuiltinOp, ReadScalarOp, SelectOp},
        pliron::{builtin::types::FunctionType, context::Ptr, operation::Operation},
        prelude::{FunctionTypeInterface, OneResultInterface, Op, Typed, Value, visit_all_ops_of_type},
    },
    prelude::*,
};
use cubecl_cpp::cuda::ptx::TensorMapAddrOp;

/// The type of the table's first blocks. No other scalar has it.
pub(crate) type FirstBlock = i64;

define_scalar!(Entry);

/// The member that this block works for, the block's number among that member's blocks, and how many those are.
#[cube]
fn find_member(firsts: &Sequence<FirstBlock>) -> (u32, u32, u32) {
    let (mut member, mut start, mut end) = (0u32, 0u32, firsts[1usize] as u32);
    #[unroll]
    for next in 1..comptime![firsts.len() - 1] {
        let is_past = CUBE_POS_X >= firsts[next] as u32;
        member += u32::cast_from(is_past);
        start = select(is_past, firsts[next] as u32, start);
        end = select(is_past, firsts[next + 1] as u32, end);
    }
    (ptx::loaded::<u32>(member), CUBE_POS_X - start, end - start)
}

#[cube]
fn is_member(member: u32, #[comptime] number: u32) -> bool {
    member == number
}

/// `builder` has the arguments of all `members`, and a body that reads those of the first.
pub(super) fn build(mut builder: KernelBuilder, members: usize) -> KernelDefinition {
    let (builtins, scalars, maps) =
        (all::<ReadBuiltinOp>(&builder), all::<ReadScalarOp>(&builder), all(&builder));
    let (function, context) = (builder.state().entry_func, builder.ctx());
    let buffers: Vec<_> = function.get_entry_block(context).deref(context).arguments().collect();
    let top = builder.child(OpInserter::new_at_block_start(function.get_entry_block(context)));
    let body = std::mem::replace(&mut builder.scope, top);
    let firsts = <Sequence<FirstBlock>>::expand(&vec![(); members + 1].into_iter().collect(), &mut builder);
    let top = std::mem::replace(&mut builder.scope, body);
    let (member, block, blocks) = find_member::expand(&top, &firsts);
    let (context, row) = (top.ctx(), buffers.len() / members);

    for read in builtins {
        let own = match read.builtin(context).0 {
            Builtin::CubePosX => block,
            Builtin::CubeCountX => blocks,
            _ => continue,
        };
        read.get_result(context).replace_all_uses_with(context, &own.read_value(&top));
    }
    let own = |column: &mut dyn Iterator<Item = Value>| {
        let pick = |(_, others), (number, next)| {
            let is_next = is_member::expand(&top, member, number as u32).read_value(&top);
            (number, top.register_with_result(&SelectOp::new(top.ctx_mut(), is_next, next, others)))
        };
        Vec::from_iter(column).into_iter().enumerate().reduce(pick).expect("a group has members").1
    };
    for (place, &first) in buffers[..row].iter().enumerate() {
        let (uses, mut column) = (first.uses(context), buffers[place..].iter().step_by(row).copied());
        let is_its =
            |address: &&TensorMapAddrOp| address.get_operation().deref(context).get_operand(0) == first;
        if maps.iter().any(|address| is_its(&address)) {
            let own =
                own(&mut column
                    .map(|map| top.register_with_result(&TensorMapAddrOp::new(top.ctx_mut(), map))));
            maps.iter()
                .filter(is_its)
                .for_each(|old| old.get_result(context).replace_all_uses_with(context, &own));
        } else {
            // The body reads no slice that was made of the other members' buffers.
            let slices = Vec::from_iter(column.clone().skip(1).flat_map(|buffer| buffer.uses(context)));
            slices.into_iter().for_each(|slice| erase(&top, slice.user_op()));
            // A pointer's type names its buffer, and says whether the kernel may write there.
            column.clone().for_each(|buffer| buffer.set_type(context, first.get_type(context)));
            let own = own(&mut column);
            uses.into_iter().for_each(|old| first.replace_use_with(context, old, &own));
        }
    }
    let types = buffers.iter().map(|buffer| buffer.get_type(context)).collect();
    let results =
        function.get_type(context).deref(context).downcast_ref::<FunctionType>().map(|old| old.res_types());
    let signature = FunctionType::get(context, types, results.unwrap_or_default());
    function.set_attr_builtin_func_type(context, signature.to_handle().into());
    let member = member.read_value(&top);
    drop(top);

    // Scalars that were all read at the top would stay in registers, and spill. Each is read where it is used instead.
    let definition = builder.build();
    let (scope, info, settings) = (&definition.body, &definition.info, &definition.settings);
    let table =
        format!("{}_param_{}", settings.kernel_name, buffers.len() + usize::from(info.has_dynamic_meta));
    for read in scalars {
        let (context, value) = (scope.ctx(), read.get_result(scope.ctx()));
        let is_its = |element: ElemType| element.to_type(scope.ctx_mut()) == value.get_type(context);
        let field = info.scalars.iter().find(|field| is_its(field.ty)).expect("every scalar has a field");
        let size = field.ty.expand_size(settings.address_type);
        let (offset, stride) = (field.offset + read.id(context).0 * size, field.count / members * size);
        scope.register_type::<Entry>(field.ty);
        for old in value.uses(context) {
            let here = scope.child(OpInserter::new_before_operation(old.user_op()));
            let member = ExpandValue::from(member).into();
            let own = ptx::read_argument::expand::<Entry>(&here, member, &table, [offset, stride, size]);
            value.replace_use_with(context, old, &own.read_value(&here));
        }
    }
    definition
}

/// Removes an operation, and all that read its results.
fn erase(scope: &Scope, operation: Ptr<Operation>) {
    while let Some(reader) = { operation.deref(scope.ctx()).uses().next() } {
        erase(scope, reader.user_op());
    }
    Operation::erase(operation, scope.ctx_mut());
}

/// The operations of one kind in the kernel so far.
fn all<T: Op>(scope: &Scope) -> Vec<T> {
    let mut found = Vec::new();
    visit_all_ops_of_type(scope.ctx(), &mut found, scope.state().entry_func.get_operation(), |_, all, op| {
        all.push(op)
    });
    found
}
