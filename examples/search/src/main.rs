//! Semantic search over the lines of a text file, with a pretrained sentence encoder.
//!
//! Only `settings` and the report know about Kerf.

mod index;
mod settings;

use anyhow::{Result, ensure};
use clap::Parser;
use index::Index;
use kerf_examples::{note, say};
use kerf_search::encoder::{Encoder, MINI_LM};
use settings::Settings;
use std::{io, num::NonZeroUsize, path::PathBuf};

/// Finds the lines of a text that are nearest in meaning to a query. Prints the cosine, number and text of each.
#[derive(Parser)]
struct Options {
    /// A UTF-8 text.
    file: PathBuf,
    /// What to look for [default: each line of standard input]
    queries: Vec<String>,
    /// The lines to print for each query.
    #[arg(long, default_value = "3")]
    top: NonZeroUsize,
    /// A TOML file with any of the keys backend, device, dtype and model, and a table `kerf`.
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    #[command(flatten)]
    flags: Settings,
}

fn main() -> Result<()> {
    let Options { file, queries, top, settings, flags } = Options::parse();
    let settings = match settings {
        Some(path) => flags.or_from(&path)?,
        None => flags,
    };
    let text = kerf_examples::text::read(&file)?;
    let lines = index::lines(&text);
    ensure!(!lines.is_empty(), "{} has no text to search", file.display());

    let device = settings.start()?;
    let model = settings.model.as_deref().unwrap_or(MINI_LM);
    note!("Loading {model}, and embedding {} lines.", lines.len());
    let index = Index::new(Encoder::load(model, &device)?, lines)?;

    let answer = |query: &str| {
        say!("{query}");
        for (cosine, line) in index.rank(query)?.into_iter().take(top.get()) {
            say!("{cosine:>8.3} {:>6}: {}", line.number, line.text);
        }
        anyhow::Ok(())
    };
    if queries.is_empty() {
        note!("Type a query on each line.");
        io::stdin().lines().try_for_each(|line| line?.split_terminator('\r').try_for_each(answer))?;
    } else {
        queries.iter().try_for_each(|query| answer(query))?;
    }
    if settings.uses_kerf() {
        note!("{}", burn_kerf::report());
    }
    Ok(())
}
