//! Printing that ends the program quietly when its reader has left, as in `gpt | head`.
//!
//! `println!` panics there. Dying of every SIGPIPE is no cure, since a lost connection raises one too.

use std::{
    fmt,
    io::{self, Write},
};

/// Prints a line to standard output.
#[macro_export]
macro_rules! say {
    ($($line:tt)*) => { $crate::output::write_line(std::io::stdout(), format_args!($($line)*)) };
}

/// Prints a line to standard error.
#[macro_export]
macro_rules! note {
    ($($line:tt)*) => { $crate::output::write_line(std::io::stderr(), format_args!($($line)*)) };
}

#[doc(hidden)]
pub fn write_line(mut stream: impl Write, line: fmt::Arguments) {
    end_unless(writeln!(stream, "{line}"));
}

/// Prints a part of a line to standard output, at once.
pub fn write_now(text: &str) {
    let mut stream = io::stdout();
    end_unless(stream.write_all(text.as_bytes()).and_then(|()| stream.flush()));
}

fn end_unless(printed: io::Result<()>) {
    let Err(error) = printed else { return };
    if error.kind() == io::ErrorKind::BrokenPipe {
        #[cfg(unix)]
        // SAFETY: the default action ends the process, and runs none of its code.
        unsafe {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::raise(libc::SIGPIPE);
        }
    } else {
        _ = writeln!(io::stderr(), "Error: cannot print: {error}");
    }
    std::process::exit(1);
}
