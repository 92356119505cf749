//! What the user is told. A command's answer goes to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Prints a line of the answer. A reader that has gone is no reason to panic.
pub fn print(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Says one thing. A closed standard error is no reason to panic.
pub fn say(text: impl Display) {
    let _ = std::io::stderr().write_all(format!("kernbed: {text}\n").as_bytes());
}

static HAS_SEVERAL_WRITERS: AtomicBool = AtomicBool::new(false);

/// For when other threads may write lines meanwhile, which would tear a bar.
pub fn draw_no_more_bars() {
    HAS_SEVERAL_WRITERS.store(true, Ordering::Relaxed);
}

/// A bar over `total` bytes, or a spinner without one. Off a terminal it is one line.
pub fn progress(what: impl Display, total: Option<u64>) -> ProgressBar {
    if !std::io::stderr().is_terminal() || HAS_SEVERAL_WRITERS.load(Ordering::Relaxed) {
        say(what);
        return ProgressBar::hidden();
    }
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{msg} [{wide_bar}] {bytes}/{total_bytes} {eta}"),
        None => (ProgressBar::new_spinner(), "{msg} {spinner} {elapsed}"),
    };
    let style = ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> ");
    let bar = bar.with_style(style).with_message(what.to_string()).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
