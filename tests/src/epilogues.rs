//! What each operation of an epilogue means.

use kerf_gemm::{Activation, Binary, Builder, Epilogue, Expr, Unary};

fn assert_close(found: &[f64], expected: &[f64]) {
    let is_close = |(found, expected): (&f64, &f64)| (found - expected).abs() < 1e-6;
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_close), "{found:?}");
}

#[test]
fn every_operation_of_an_epilogue_has_its_meaning() {
    let value = |describe: &dyn Fn(&Builder) -> Expr<'_>| {
        Epilogue::build(|graph| graph.store(describe(graph))).unwrap().evaluate(0.5, &[], &[])
    };
    let x = 0.5f64;
    for (function, expected) in [
        (Unary::Neg, -x),
        (Unary::Abs, x),
        (Unary::Exp, x.exp()),
        (Unary::Log, x.ln()),
        (Unary::Log1p, x.ln_1p()),
        (Unary::Tanh, x.tanh()),
        (Unary::Erf, 0.5204999),
        (Unary::Sqrt, x.sqrt()),
        (Unary::Sin, x.sin()),
        (Unary::Cos, x.cos()),
        (Unary::IsNan, 0.0),
    ] {
        assert_close(&value(&|graph| graph.accumulator().unary(function)), &[expected]);
    }
    for (function, expected) in [
        (Binary::Add, 3.5),
        (Binary::Sub, -2.5),
        (Binary::Mul, 1.5),
        (Binary::Div, 0.5 / 3.0),
        (Binary::Pow, 0.125),
        (Binary::Less, 1.0),
        (Binary::LessOrEqual, 1.0),
        (Binary::Equal, 0.0),
    ] {
        assert_close(&value(&|graph| graph.accumulator().binary(function, graph.constant(3.0))), &[expected]);
    }
    for (activation, expected) in [
        (Activation::Identity, -1.0),
        (Activation::Relu, 0.0),
        (Activation::Gelu, -0.1586553),
        (Activation::GeluTanh, -0.158808),
        (Activation::Silu, -0.2689414),
    ] {
        assert_close(&value(&|graph| graph.constant(-1.0).activate(activation)), &[expected]);
        assert_close(&Epilogue::activation(activation).evaluate(-1.0, &[], &[]), &[expected]);
        assert_close(&Epilogue::bias(activation).evaluate(2.0, &[-3.0], &[]), &[expected]);
    }
    assert_eq!(Epilogue::identity().evaluate(7.0, &[], &[]), [7.0]);

    let epilogue = Epilogue::build(|graph| {
        let (x, y, scale) = (graph.accumulator(), graph.input(), graph.scalar());
        graph.keep_full_precision();
        graph.store(-((x + y) * scale - x) / y);
        graph.store(((x + 1.0) * 3.0 - 1.0) / 2.0);
        graph.store(y.select(x, scale));
        graph.store((x * 683.25).round_to_f16());
        graph.store((x * 683.25).round_to_bf16());
    })
    .unwrap();
    assert_eq!([epilogue.inputs(), epilogue.scalars(), epilogue.outputs()], [1usize, 1, 5]);
    assert_eq!(epilogue.evaluate(3.0, &[2.0], &[4.0]), [-8.5, 5.5, 3.0, 2050.0, 2048.0]);
}
