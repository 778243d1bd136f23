//! What a case needs of a plan, be it a product's or a convolution's.

use cubecl::prelude::Client;
use kerf_core::{compile::Urgency, launch::Planned};
use kerf_gemm::{Buffers, ConvolutionPlan, Error, Plan};
use std::fmt::Display;

pub trait Launch: Display {
    fn compile(&self, client: &Client);
    fn run(&self, client: &Client, buffers: &Buffers) -> Result<(), Error>;
}

impl Launch for Plan {
    fn compile(&self, client: &Client) {
        self.compile_ahead(client, Urgency::Needed);
    }

    fn run(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        self.launch(client, buffers)
    }
}

impl Launch for ConvolutionPlan {
    fn compile(&self, client: &Client) {
        self.compile_ahead(client, Urgency::Needed);
    }

    fn run(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        self.launch(client, buffers)
    }
}
