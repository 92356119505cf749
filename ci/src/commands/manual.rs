//! The files that describe the command to a shell and to `man`.

use std::fs::File;
use std::io;
use std::path::Path;

use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use kernbed_messages::notice::print;
use kernbed_messages::{Context, Result};

pub fn print_completions(shell: clap_complete::Shell, mut command: clap::Command) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "kernbed", &mut script);
    print(String::from_utf8_lossy(&script).trim_end());
    Ok(0)
}

/// Writes `kernbed.1`, and a page for each command below it.
pub fn write_pages(dir: &Path, command: clap::Command) -> Result<u8> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    write_page(dir, command).cannot_write(format_args!("manual pages to {}", dir.display()))?;
    Ok(0)
}

/// clap_mangen's own synopsis would leave out the values of flags, and the `--` before a command.
fn write_page(dir: &Path, mut command: clap::Command) -> io::Result<()> {
    let below: Vec<_> = command.get_subcommands().filter(|below| !below.is_hide_set()).cloned().collect();
    let page = Man::new(command.clone()).source(concat!("kernbed ", env!("CARGO_PKG_VERSION")));
    let file = &mut File::create(dir.join(page.get_filename()))?;
    page.render_title(file)?;
    page.render_name_section(file)?;
    let usage = command.render_usage().to_string();
    section("SYNOPSIS", usage.trim_start_matches("Usage: ")).to_writer(file)?;
    page.render_description_section(file)?;
    page.render_options_section(file)?;
    if !below.is_empty() {
        page.render_subcommands_section(file)?;
    }
    if let Some(notes) = command.get_after_help() {
        section("NOTES", &notes.to_string()).to_writer(file)?;
    }
    section("SEE ALSO", "The manual, in share/doc/kernbed beside these pages.").to_writer(file)?;
    below.into_iter().try_for_each(|command| write_page(dir, command))
}

/// Its lines stay as they are.
fn section(title: &str, text: &str) -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", [title]).control("nf", []).text([roman(text)]).control("fi", []);
    roff
}
