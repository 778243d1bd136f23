//! Chats with a Llama-style model.

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use kerf_chat::{Llama, Message, Sampling, Sizes, Template, Writer, projections};
use kerf_examples::{
    hardware::Hardware,
    hub::Files,
    note,
    output::write_now,
    quantize::{BLOCK, Quantize},
    say,
};
use std::{io, num::NonZeroUsize, time::Instant};

/// The GPU waits while the host reads, so that reads several tokens at once.
const TOKENS_IN_A_READ: usize = 4;

/// Chats with a Llama-style model, and prints each answer as it is made.
#[derive(Parser)]
struct Options {
    /// What to say, in turn [default: each line of standard input]
    messages: Vec<String>,
    /// A folder, or a name on the Hugging Face hub.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// What the model is told first [default: what its template says]
    #[arg(long)]
    system: Option<String>,
    /// Quantize the matrices of each layer first.
    #[arg(long, value_enum, ignore_case = true)]
    quantize: Option<Quantize>,
    /// The most tokens of the conversation [default: 2048, or the model's limit]
    #[arg(long)]
    context: Option<NonZeroUsize>,
    /// The most tokens of an answer.
    #[arg(long, default_value = "512")]
    tokens: NonZeroUsize,
    /// 0 always takes the likeliest token.
    #[arg(long, default_value_t = 0.6)]
    temperature: f64,
    /// Draw from only this many of the likeliest tokens.
    #[arg(long, default_value = "16")]
    top: NonZeroUsize,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    hardware: Hardware,
}

fn main() -> Result<()> {
    // Choosing a device starts it, and one that starts before this compiles its kernels one at a time.
    burn_kerf::install()?;
    let options = Options::parse();
    ensure!(options.temperature >= 0.0, "--temperature must be 0 or more");
    let files = Files::new(&options.model)?;
    let (sizes, template) = (Sizes::read(&files)?, Template::read(&files)?);
    let context = options.context.map_or(sizes.positions().min(2048), NonZeroUsize::get);
    ensure!(context <= sizes.positions(), "--context is over the model's limit of {}", sizes.positions());
    let divides = sizes.outputs().iter().all(|outputs| outputs.is_multiple_of(BLOCK.into()));
    ensure!(
        options.quantize.is_none() || divides,
        "--quantize needs matrices whose sizes are multiples of {BLOCK}"
    );

    let device = options.hardware.open()?;
    options.hardware.check_size(&device, sizes.vocabulary, sizes.width)?;
    note!("Loading {} on {}.", options.model, options.hardware.describe(&device));
    let mut model = Llama::load(&files, &sizes, context, &device)?;
    if let Some(to) = options.quantize {
        model = to.apply(model, projections());
    }
    device.seed(options.seed);
    let mut writer = Writer::new(model, &sizes, context, &device);

    let mut messages =
        Vec::from_iter(options.system.clone().map(|content| Message { role: "system", content }));
    let mut turn = |content: &str| {
        messages.push(Message { role: "user", content: content.to_owned() });
        let tokens = template.tokens(&messages)?;
        ensure!(
            tokens.len() < context,
            "the conversation has {} tokens, and --context is {context}",
            tokens.len()
        );
        let most = options.tokens.get().min(context - tokens.len());
        messages.push(Message {
            role: "assistant",
            content: answer(&mut writer, &template, tokens, most, &options)?,
        });
        Ok(())
    };
    if options.messages.is_empty() {
        note!("Type a message on each line.");
        for line in io::stdin().lines() {
            Some(line?.trim_matches(['\u{feff}', '\r', ' ']))
                .filter(|line| !line.is_empty())
                .map_or(Ok(()), &mut turn)?;
        }
    } else {
        options.messages.iter().try_for_each(|message| turn(message))?;
    }
    note!("{}", burn_kerf::report());
    Ok(())
}

/// Prints up to `most` tokens that follow `tokens`, and returns their text.
fn answer(
    writer: &mut Writer,
    template: &Template,
    mut tokens: Vec<u32>,
    most: usize,
    options: &Options,
) -> Result<String> {
    let sampling = Sampling { temperature: options.temperature, top: options.top.get() };
    let (mut text, mut stream, mut times) =
        (String::new(), template.tokenizer.decode_stream(true), Vec::new());
    let (start, mut has_ended) = (tokens.len(), false);
    while !has_ended && tokens.len() < start + most {
        let (started, count) = (Instant::now(), TOKENS_IN_A_READ.min(start + most - tokens.len()));
        let (drawn, _) = writer.next(&tokens, count, sampling)?;
        times.push(started.elapsed() / count as u32);
        has_ended = drawn.iter().any(|token| template.ends.contains(token));
        for token in drawn.into_iter().take_while(|token| !template.ends.contains(token)) {
            let piece = stream.step(token).map_err(|error| anyhow!(error))?.unwrap_or_default();
            write_now(&piece);
            text += &piece;
            tokens.push(token);
        }
    }
    say!("");
    times.sort();
    let count = tokens.len() - start + usize::from(has_ended);
    note!("{count} tokens, at a median of {:.2?} each.", times[times.len() / 2]);
    Ok(text)
}
