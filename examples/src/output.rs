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
    let Err(error) = writeln!(stream, "{line}") else { return };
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
