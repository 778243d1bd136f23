//! The source of a [merged](crate::launch::Merger) kernel.
//!
//! CubeCL writes a body that reads the first member's arguments, and a signature that has those of all. It cannot choose
//! a buffer or a scalar at run time. So a prologue is added that finds the block's member, and gives the body's names to
//! that member's arguments.

use crate::compile::kernel::FirstBlock;
use cubecl::{ir::metadata::Info, prelude::*};

const TENSOR_MAP: &str = "__grid_constant__ CUtensorMap const";

/// `text` for that many `members`, each with that many `buffers`. `None` if CubeCL did not write it as expected.
pub(super) fn merged(text: &str, entry: &str, info: &Info, members: usize, buffers: usize) -> Option<String> {
    let (head, rest) = text.split_once(&format!(" {entry}("))?;
    let (signature, body) = rest.split_once(") {\n")?;
    let parameters = signature.split(", ").map(|own| own.rsplit_once(' ')).collect::<Option<Vec<_>>>()?;
    let (own, shared) = (parameters.get(..buffers)?, parameters.get(members * buffers..)?);
    let (scalars, marks) = (shared.last()?.1, FirstBlock::elem_type_native());

    let first = |member: &str| format!("(uint32_t){scalars}.scalars_{marks}[{member}]");
    let passed: Vec<_> =
        (1..members).map(|member| format!("(blockIdx.x >= {})", first(&member.to_string()))).collect();
    let (start, end) = (first("member"), first("member + 1"));
    let mut prologue = format!(
        "const uint32_t member = {};\n\
         const auto opaque = [](uint32_t x) {{ asm volatile(\"\" : \"+r\"(x)); return x; }};\n\
         const uint3 own_block = {{blockIdx.x - {start}, 0, 0}};\n\
         const uint3 blockIdx = own_block, gridDim = {{{end} - {start}, 1, 1}};\n",
        passed.join(" + ")
    );
    for &(kind, name) in own {
        let (kind, pointer, address) =
            if kind == TENSOR_MAP { ("CUtensorMap const&", "*", "&") } else { (kind, "", "") };
        let later: String =
            (1..members).map(|member| format!("member == {member} ? {address}{name}_{member} : ")).collect();
        prologue += &format!("{kind} {name} = {pointer}({later}{address}{name}_0);\n");
    }

    // Scalars that were all read at the top would stay in registers, and spill. Each is read where it is used instead.
    let mut statements = String::new();
    for statement in body.split_inclusive(';') {
        let Some((declaration, read)) = statement.split_once(&format!(" = {scalars}.scalars_")) else {
            statements += statement;
            continue;
        };
        let (name, (kind, index)) =
            (declaration.rsplit_once(" const ")?.1, read.strip_suffix("];")?.split_once('[')?);
        let count = info.scalars.iter().find(|field| field.ty.to_string() == kind)?.count / members;
        (declaration.split_whitespace().count() == 3).then_some(())?;
        statements +=
            &format!("\n#define {name} ({scalars}.scalars_{kind}[opaque(member) * {count} + {index}])\n");
    }
    (statements.matches(".scalars_").count() == statements.matches("[opaque(member) * ").count())
        .then_some(())?;
    let each =
        (0..members).flat_map(|member| own.iter().map(move |(kind, name)| format!("{kind} {name}_{member}")));
    let signature: Vec<_> = each.chain(shared.iter().map(|(kind, name)| format!("{kind} {name}"))).collect();
    Some(format!("{head} {entry}({}) {{\n{prologue}{statements}", signature.join(", ")))
}
