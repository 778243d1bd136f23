//! The time of `a.matmul(b)` for each of a list of shapes, as CSV.

use crate::{
    burst::microseconds_each,
    shapes::{Layout, Shape, ShapeOptions},
};
use anyhow::{Context, Result};
use burn::{prelude::*, tensor::Distribution};

pub fn run(device: &Device, shapes: &ShapeOptions) -> Result<()> {
    let mut table = csv::Writer::from_writer(std::io::stdout());
    table.write_record(["suite", "name", "us"])?;
    for shape in shapes.list()? {
        let time = time(device, &shape).with_context(|| format!("at the shape {}", shape.name))?;
        table.write_record([shape.suite, shape.name, format!("{time:.1}")])?;
        table.flush()?;
    }
    Ok(())
}

fn time(device: &Device, shape: &Shape) -> Result<f64> {
    let random = |sizes: [usize; 3]| Tensor::<3>::random(sizes, Distribution::Normal(0.0, 1.0), device);
    let operand = |rows, columns, layout| match layout {
        Layout::Row => random([shape.batch, rows, columns]),
        Layout::Col => random([shape.batch, columns, rows]).transpose(),
    };
    let (a, b) = (operand(shape.m, shape.k, shape.a_layout), operand(shape.k, shape.n, shape.b_layout));
    let burst = |calls: usize| {
        // Results are held until the sync, or Burn could skip their work.
        let _results: Vec<_> = (0..calls).map(|_| a.clone().matmul(b.clone())).collect();
        Ok(device.sync()?)
    };
    // The first burst compiles, or tunes.
    device.sync()?;
    // Only a read tells of a result that does not fit.
    let product = a.clone().matmul(b.clone());
    product.clone().slice(s![0, 0, 0]).try_into_data()?;
    drop(product);
    burst(3)?;
    burst(3)?;
    microseconds_each(burst)
}
