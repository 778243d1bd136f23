//! A user's first program. `scripts/packages` builds it outside the checkout, with the README's dependencies.

use burn::{
    nn::{Initializer, LinearConfig},
    prelude::*,
    tensor::{DeviceKind, activation::relu},
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    burn_kerf::install()?;

    let device = Device::wgpu(DeviceKind::DefaultDevice);
    let linear = LinearConfig::new(3, 2).with_initializer(Initializer::Constant { value: 2.0 }).init(&device);
    let x = Tensor::<2>::from_data([[1.0, 2.0, 3.0], [-1.0, -2.0, -3.0]], &device);
    let y = relu(linear.forward(x)).into_data();
    assert_eq!(y.as_slice::<f32>()?, [14.0, 14.0, 0.0, 0.0]);

    let report = burn_kerf::report();
    println!("{report}");
    assert_eq!((report.matmuls, report.on_kerf, report.fused_ops), (1, 1, 3));
    Ok(())
}
