//! Kerf's kernels on the host, in f64: to check a launch, or in place of one.

use burn_std::{Bytes, reader::try_read_sync};
use cubecl::{prelude::Client, server::Handle};
use kerf_compiler::program::Output;
use kerf_core::launch::{Buffers, HostBuffers, Planned};

/// Computes the outputs and uploads them, so that no kernel is compiled.
pub fn interpret(
    plan: &dyn Planned,
    client: &Client,
    buffers: &Buffers,
    outputs: &[Output],
) -> Result<(), String> {
    let present = |(output, handle): (&Output, &Handle)| match output.is_part {
        true => read(client, &[handle]).map(|mut read| read.remove(0)),
        false => Ok(vec![u8::MAX; handle.size_in_used() as usize]),
    };
    let each = || outputs.iter().zip(buffers.outputs.iter().copied());
    let blanks: Vec<_> = each().map(present).collect::<Result<_, _>>()?;
    let results = with_buffers([&read(client, buffers.inputs)?, &blanks], buffers, |host| plan.on_host(host));
    for ((output, blank), result) in
        each().zip(blanks).zip(results).filter(|((_, blank), _)| !blank.is_empty())
    {
        // Two outputs may be parts of one buffer, so only the changes are kept.
        let mut bytes = present(output)?;
        bytes
            .iter_mut()
            .zip(result)
            .zip(blank)
            .filter(|((_, new), old)| new != old)
            .for_each(|((byte, new), _)| *byte = new);
        client.write(output.1, Bytes::from_bytes_vec(bytes));
    }
    Ok(())
}

/// Calls `launch`, and checks samples of its outputs.
pub fn verify(
    plan: &dyn Planned,
    client: &Client,
    buffers: &Buffers,
    launch: impl FnOnce() -> Result<(), String>,
) -> Result<(), String> {
    // The launch may overwrite its inputs.
    let inputs = read(client, buffers.inputs);
    launch()?;
    // A launch that failed has nothing to verify, and reading its result gives the true cause.
    let (Ok(inputs), Ok(outputs)) = (inputs, read(client, buffers.outputs)) else { return Ok(()) };
    with_buffers([&inputs, &outputs], buffers, |host| plan.verify(host))
        .map_err(|error| format!("Kerf failed its check against f64: {error}"))
}

/// Calls `work` with these bytes in the place of the inputs and the outputs of `buffers`.
fn with_buffers<T>(bytes: [&[Vec<u8>]; 2], buffers: &Buffers, work: impl FnOnce(&HostBuffers) -> T) -> T {
    let [inputs, outputs] = &bytes.map(|all| Vec::from_iter(all.iter().map(Vec::as_slice)));
    work(&Buffers { inputs, outputs, scalars: buffers.scalars })
}

fn read(client: &Client, handles: &[&Handle]) -> Result<Vec<Vec<u8>>, String> {
    let has_bytes = |handle: &&&Handle| handle.size_in_used() > 0;
    let wanted = handles.iter().filter(has_bytes).map(|&handle| handle.clone()).collect();
    let mut read = try_read_sync(client.read_async(wanted))
        .ok_or("this platform cannot wait for a read")?
        .map_err(|error| error.to_string())?
        .into_iter();
    let next = |handle| if has_bytes(&handle) { read.next().map(|bytes| bytes.to_vec()) } else { None };
    Ok(handles.iter().map(next).map(Option::unwrap_or_default).collect())
}
