//! What each pass makes of a small graph. The texts are in `printed/`.
//!
//! After a change for the better, run this with `KERF_SAVE_PROGRAMS=1`, and read the difference.

use super::{h100, writer::Writer};
use crate::{
    GRAPH_PASSES, Stage, Target, compile,
    ir::{
        Attention, Geometry, Graph, Op, Order, Size, Span, Value, View,
        strides::{Map, constant},
    },
    ops::{self, Fold},
};
use kerf_core::{
    DType::{self, BF16},
    F32Policy,
    expr::{Binary, Unary},
};
use kerf_gemm::Direction;
use std::{fs, path::Path};

/// Compares what `pass` is given and what it makes with the saved text. A pass over graphs runs alone.
#[track_caller]
fn check(name: &str, pass: &str, graph: Graph) {
    let mut texts = Vec::new();
    if let Some((_, run)) = GRAPH_PASSES.iter().find(|(known, _)| *known == pass) {
        let f32_policy = if pass == "mixed" { F32Policy::Bf16 } else { F32Policy::default() };
        let after = run(&graph, &Target { f32_policy, ..h100() });
        after.check().unwrap();
        texts = vec![graph.to_string(), after.to_string()];
    } else {
        let mut last = String::new();
        let observe = |stage_name, stage: Stage| {
            let before = std::mem::replace(&mut last, format!("{}\n", stage.to_string().trim_end()));
            texts.extend([before, last.clone()].into_iter().filter(|_| stage_name == pass));
        };
        compile(graph, &h100(), observe).unwrap();
    }
    compare(name, &texts.join(&format!("\nafter {pass}:\n")));
}

#[track_caller]
fn compare(name: &str, found: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("src/tests/printed/{name}.txt"));
    if std::env::var_os("KERF_SAVE_PROGRAMS").is_some() {
        fs::write(&path, found).unwrap();
    }
    assert!(found == fs::read_to_string(&path).unwrap(), "{} should be:\n{found}", path.display());
}

/// A graph of inputs in rows, whose last value is its output.
fn graph<const N: usize>(
    dtype: DType,
    shapes: [&[usize]; N],
    write: impl FnOnce(&mut Writer, [View; N]) -> View,
) -> Graph {
    let mut writer = Writer::new(dtype);
    let inputs = shapes.map(|shape| writer.input(shape));
    let result = write(&mut writer, inputs);
    writer.output(&result);
    writer.finish()
}

#[test]
fn simplify_merges_equal_values_and_drops_a_factor_of_one() {
    let graph = graph(BF16, [&[4, 2]], |writer, [x]| {
        let ones = writer.builder.constant(1.0, &x.shape);
        let same = writer.binary(Binary::Mul, &ones, &x);
        let [first, second] = [&x, &same].map(|x| writer.builder.unary(Unary::Exp, x));
        let product = writer.binary(Binary::Mul, &first, &second);
        writer.fold(Fold::Sum, &product, &[1])
    });
    check("simplify", "simplify", graph);
}

#[test]
fn means_joins_a_mean_of_means() {
    let graph = graph(BF16, [&[4, 6, 8]], |writer, [x]| {
        let rows = writer.fold(Fold::Mean, &x, &[0]);
        writer.fold(Fold::Mean, &rows, &[2])
    });
    check("means", "means", graph);
}

#[test]
fn factor_lets_two_sums_take_one_pass() {
    let graph = graph(BF16, [&[64, 8], &[64, 8]], |writer, [x, gradient]| {
        let first = writer.fold(Fold::Sum, &gradient, &[0]).expand(&x.shape);
        let scaled = writer.binary(Binary::Mul, &first, &x);
        let terms = writer.binary(Binary::Add, &scaled, &gradient);
        writer.fold(Fold::Sum, &terms, &[0])
    });
    check("factor", "factor", graph);
}

fn with_indices(write: impl FnOnce(&mut Writer, &View, &View) -> View) -> Graph {
    let mut writer = Writer::new(DType::F32);
    let (x, index) = (
        writer.input(&[4, 9]),
        writer.input_as(DType::I32, &constant(&[4, 1]), Map::dense(&constant(&[4, 1]))),
    );
    let result = write(&mut writer, &x, &index);
    writer.output(&result);
    writer.finish()
}

#[test]
fn simplify_loads_before_it_applies_a_function() {
    let graph = with_indices(|writer, x, index| {
        let total = writer.fold(Fold::Sum, x, &[1]);
        let shifted = writer.binary(Binary::Sub, x, &total);
        ops::index::gather(&mut writer.builder, &shifted, index, 1)
    });
    check("simplify-load", "simplify", graph);
}

#[test]
fn attention_replaces_five_matmuls_by_two_kernels() {
    let graph = graph(BF16, [&[1, 2, 8, 16]; 4], |writer, [query, key, value, gradient]| {
        let scores = writer.matmul(&query, &key.transposed());
        let scores = writer.with_scalar(Binary::Mul, &scores, 0.25);
        let weights = writer.softmax(&scores);
        let output = writer.matmul(&weights, &value);
        for gradient in writer.attention_backward([&query, &key, &value], &weights, 0.25, &gradient) {
            writer.output(&gradient);
        }
        output
    });
    check("attention", "attention", graph);
}

#[test]
fn simplify_makes_one_cat_of_the_gradients_of_slices() {
    let graph = graph(BF16, [&[4, 8]; 3], |writer, pieces| {
        let zeros = writer.builder.constant(0.0, &constant(&[4, 24]));
        let [first, second, third] = [0, 1, 2].map(|part| {
            let spans = [0, 8 * part].map(|start| Span { start: Size::new(start), step: 1 });
            ops::slice::assign(&mut writer.builder, &zeros, &pieces[part], &spans, true)
        });
        let some = writer.binary(Binary::Add, &third, &first);
        writer.binary(Binary::Add, &some, &second)
    });
    check("simplify-cat", "simplify", graph);
}

#[test]
fn relu_has_its_gradient_test_its_result() {
    let graph = graph(BF16, [&[4, 4]; 3], |writer, [x, weights, gradient]| {
        let product = writer.matmul(&x, &weights);
        let result = writer.gate(&product, &product);
        writer.output(&result);
        writer.gate(&product, &gradient)
    });
    check("relu", "relu", graph);
}

#[test]
fn causal_replaces_a_triangle_of_minus_infinities() {
    let graph = graph(BF16, [&[1, 2, 8, 16]; 3], |writer, [query, key, value]| {
        let (builder, scores) = (&mut writer.builder, constant(&[1, 2, 8, 8]));
        let [queries, keys] = [2, 3].map(|axis| builder.position(&scores, axis));
        let is_future =
            builder.with_dtype(DType::U8, |builder| builder.binary(Binary::Less, &queries, &keys));
        let options = Attention { masks: 1, ..Attention::default() };
        let call = ops::AttentionCall::new(
            builder,
            &h100(),
            options,
            &scores,
            [&query, &key, &value],
            ([is_future], None),
            None,
        );
        call.forward(builder, &h100()).unwrap()[0].clone()
    });
    check("causal", "causal", graph);
}

#[test]
fn cats_loads_the_pieces_that_an_expression_reads() {
    let graph = graph(BF16, [&[4, 8], &[4, 16]], |writer, pieces| {
        let joined = ops::slice::cat(&mut writer.builder, &pieces, 1);
        writer.builder.unary(Unary::Exp, &joined)
    });
    check("cats", "cats", graph);
}

#[test]
fn products_write_their_parts_of_a_cat() {
    let graph = graph(BF16, [&[64, 64]; 3], |writer, [x, first, second]| {
        let products = [first, second].map(|weights| writer.matmul(&x, &weights));
        ops::slice::cat(&mut writer.builder, &products, 1)
    });
    check("lower-cat", "lower", graph);
}

#[test]
fn batch_sums_lengthens_k() {
    let graph = graph(BF16, [&[3, 8, 16]; 2], |writer, [x, gradient]| {
        let product = writer.matmul(&x.transposed(), &gradient);
        writer.fold(Fold::Sum, &product, &[0])
    });
    check("batch-sums", "batch-sums", graph);
}

#[test]
fn mixed_rounds_each_operand_once_and_no_gradient_of_a_weight() {
    let graph = graph(DType::F32, [&[8, 16], &[16, 16], &[8, 16]], |writer, [x, weight, gradient]| {
        for [a, b] in [[&x, &weight], [&gradient, &weight.transposed()]] {
            let product = writer.matmul(a, b);
            writer.output(&product);
        }
        writer.matmul(&x.transposed(), &gradient)
    });
    check("mixed", "mixed", graph);
}

#[test]
fn legalize_hides_a_zero_from_the_driver() {
    let graph = with_indices(|writer, x, index| {
        let (loaded, zeros) = (
            ops::index::gather(&mut writer.builder, x, index, 1),
            writer.builder.constant(0.0, &index.shape),
        );
        writer.binary(Binary::Mul, &loaded, &zeros)
    });
    check("legalize", "legalize", graph);
}

/// Metal's compiler takes a value to equal itself, so such a comparison would never find a NaN.
#[test]
fn no_value_is_compared_with_itself() {
    let graph = graph(DType::F32, [&[4]], |writer, [x]| {
        let [equal, at_most] = [Binary::Equal, Binary::LessOrEqual].map(|test| writer.binary(test, &x, &x));
        writer.binary(Binary::Add, &equal, &at_most)
    });
    let mut last = String::new();
    compile(graph, &h100(), |pass, stage| last.extend((pass == "layout").then(|| stage.to_string())))
        .unwrap();
    assert!(last.matches("isnan(v0)").count() == 2 && !last.contains("(v0, v0)"), "{last}");
}

#[test]
fn precision_approximates_16_bits_but_not_a_mean() {
    let graph = graph(BF16, [&[4, 8]], |writer, [x]| {
        let terms = writer.builder.unary(Unary::Exp, &x);
        let mean = writer.fold(Fold::Mean, &terms, &[1]);
        writer.binary(Binary::Div, &terms, &mean)
    });
    check("precision", "precision", graph);
}

#[test]
fn layout_keeps_channels_last_through_a_group_norm() {
    let graph = graph(BF16, [&[2, 8, 5], &[8, 8, 1]], |writer, operands| {
        let ones = || [1][..].into();
        let geometry = Geometry {
            direction: Direction::Forward,
            stride: ones(),
            dilation: ones(),
            padding: vec![(0, 0)],
            groups: 1,
        };
        let image = ops::convolution(&mut writer.builder, &geometry, &operands, None, &operands[0].shape);
        let groups = writer.builder.reshape(&image, &constant(&[2, 2, 20]));
        let largest = writer.fold(Fold::Sum, &groups, &[2]);
        let centred = writer.binary(Binary::Sub, &groups, &largest);
        writer.builder.reshape(&centred, &image.shape)
    });
    check("layout-image", "layout", graph);
}

#[test]
fn layout_pads_rows_and_conforms_an_external_result() {
    let graph = graph(BF16, [&[4, 19]], |writer, [x]| {
        let negated = writer.external(&x, Order::Rows);
        writer.builder.unary(Unary::Exp, &negated)
    });
    check("layout-rows", "layout", graph);
}

fn layer() -> Graph {
    graph(BF16, [&[1024, 256], &[256, 256], &[256]], |writer, [x, weights, bias]| {
        let product = writer.matmul(&x, &weights);
        let biased = writer.binary(Binary::Add, &product, &bias);
        writer.softmax(&biased)
    })
}

#[test]
fn fuse_says_why_a_softmax_is_no_epilogue() {
    check("fuse", "fuse", layer());
}

#[test]
fn lower_makes_a_step_of_each_piece() {
    check("lower", "lower", layer());
}

#[test]
fn group_gives_projections_one_launch() {
    let graph = graph(BF16, [&[256, 256]; 3], |writer, [x, first, second]| {
        let product = writer.matmul(&x, &first);
        writer.output(&product);
        writer.matmul(&x, &second)
    });
    check("group", "group", graph);
}

#[test]
fn order_gives_eight_small_updates_one_launch() {
    let graph = graph(BF16, [&[64]; 9], |writer, [last, others @ ..]| {
        for x in others {
            let scaled = writer.with_scalar(Binary::Mul, &x, 0.5);
            writer.output(&scaled);
        }
        last
    });
    check("order", "order", graph);
}

#[test]
fn memory_overwrites_a_temporary() {
    let graph = graph(BF16, [&[1024, 256], &[256, 256]], |writer, [x, weights]| {
        let product = writer.matmul(&x, &weights);
        let total = writer.fold(Fold::Sum, &product, &[0]);
        let centred = writer.binary(Binary::Sub, &product, &total);
        writer.matmul(&centred, &weights)
    });
    check("memory", "memory", graph);
}

#[test]
fn memory_takes_the_largest_input_before_it_overwrites_that() {
    let graph = graph(BF16, [&[1024, 256], &[256, 8]], |writer, [x, weights]| {
        writer.give_up(&x);
        writer.builder.graph.repeated = 1;
        let weighted = writer.builder.unary(Unary::Exp, &x);
        writer.matmul(&weighted, &weights)
    });
    check("memory-of-input", "memory", graph);
}

#[test]
fn the_checker_names_the_value_and_the_rule() {
    let broken = |change: fn(&mut Value)| {
        let mut graph = graph(BF16, [&[4, 8]], |writer, [x]| writer.builder.unary(Unary::Exp, &x));
        change(&mut graph.values[1]);
        graph.check().unwrap_err()
    };
    assert_eq!(
        broken(|value| value.operands[0].map.offset = Size::ONE),
        "v1 breaks the rule that a view stays inside its value"
    );
    assert!(broken(|value| value.operands[0].value += 1).ends_with("operands come first"));
    assert!(
        broken(|value| value.layout.strides[0] = Size::new(4))
            .ends_with("each element has a place of its own")
    );
    assert!(broken(|value| value.op = Op::Scatter(None)).ends_with("the operands fit the operation"));
}

/// The tutorial's last chapter includes each part of this text, and names its values.
#[test]
fn the_tutorials_layers_become_three_kernels() {
    let shapes: [&[usize]; 4] = [&[1024, 512], &[512, 2048], &[2048, 512], &[1024, 512]];
    let graph = graph(DType::F32, shapes, |writer, [x, first, second, target]| {
        let hidden = writer.matmul(&x, &first);
        let squares = writer.binary(Binary::Mul, &hidden, &hidden);
        let mean = writer.fold(Fold::Mean, &squares, &[1]);
        let root = writer.builder.unary(Unary::Sqrt, &mean);
        let normed = writer.binary(Binary::Div, &hidden, &root);
        let product = writer.matmul(&normed, &second);
        writer.binary(Binary::Sub, &product, &target)
    });
    let mut text = String::new();
    let observe = |pass, stage: Stage| {
        if ["import", "fuse", "memory"].contains(&pass) {
            text += &format!("ANCHOR: {pass}\n{}\nANCHOR_END: {pass}\n", stage.to_string().trim_end());
        }
    };
    compile(graph, &h100(), observe).unwrap();
    compare("tutorial", &text);
}
