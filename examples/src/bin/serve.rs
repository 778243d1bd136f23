//! Serves a device through burn-remote. Kerf is installed where the kernels run, so clients need none.

use anyhow::{Context, Result};
use burn::server::{RemoteServer, WebSocketTransport};
use clap::Parser;
use kerf_examples::{choices::DeviceName, say};
use std::net::TcpListener;

/// Serves a device to Burn programs until Ctrl+C, and then prints Kerf's report.
#[derive(Parser)]
struct Options {
    /// auto, cuda, cuda:INDEX, wgpu or wgpu:INDEX.
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// Where to listen. Traffic is not encrypted, and whoever can reach this can use the device.
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:3000")]
    listen: String,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let listener =
        TcpListener::bind(&options.listen).with_context(|| format!("cannot listen on {}", options.listen))?;

    // ANCHOR: serve
    burn_kerf::install()?;
    let device = options.device.open()?;
    say!("Serving {} at ws://{}", options.device, listener.local_addr()?);
    RemoteServer::new([device]).serve(WebSocketTransport::from_listener(listener))?;
    say!("{}", burn_kerf::report());
    // ANCHOR_END: serve
    Ok(())
}
