//! Runs a build, shows how it is going, and mends what an interrupted one has left.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use kernbed_messages::{Context, Error, Result, notice};
use walkdir::DirEntry;

use crate::child::Tethered;
use crate::files::{files_below, name_of};

/// In a build folder: what the last build has printed.
pub const BUILD_LOG: &str = "kernbed.log";
/// Where there is no terminal to redraw, a long build says this often that it is alive.
const REMINDER: Duration = Duration::from_secs(60);
/// How long before a build was killed its tools may have begun a file that they never finished.
const IN_FLIGHT: Duration = Duration::from_secs(3);
const ERROR_LINES: usize = 12;

/// A command that [`run`] can start, with its two outputs in one.
pub fn logged(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("sh");
    // A caller's make is none of this one's business.
    command.args(["-c", r#"exec "$@" 2>&1"#, "sh"]).arg(program).env_remove("MAKEFLAGS").env("LC_ALL", "C");
    command
}

/// The flag that has `make` use every core.
pub fn jobs() -> String {
    format!("-j{}", std::thread::available_parallelism().map_or(1, usize::from))
}

/// Why a build has given no kernel.
#[derive(Debug)]
pub enum BuildError {
    /// The source is at fault.
    DoesNotBuild(Error),
    /// The machine or a setting is, so nothing is known of the source.
    Other(Error),
}

impl From<Error> for BuildError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<BuildError> for Error {
    fn from(error: BuildError) -> Self {
        let (BuildError::DoesNotBuild(error) | BuildError::Other(error)) = error;
        error
    }
}

/// Where a build takes place.
pub struct Site {
    /// The source.
    pub copy: PathBuf,
    /// The build folder.
    pub dir: PathBuf,
}

/// Runs `command`, which builds `subject`. `what` is shown meanwhile.
pub fn run(
    mut command: Command,
    Site { copy, dir }: &Site,
    subject: &str,
    what: &str,
) -> Result<(), BuildError> {
    let (log, unfinished) = (dir.join(BUILD_LOG), dir.join("kernbed.unfinished"));
    if let Ok(start) = unfinished.metadata().and_then(|meta| meta.modified()) {
        remove_half_written(dir, start);
    }
    let output = fs::write(&unfinished, "").and_then(|()| File::create(&log)).cannot("write to the cache")?;
    command.stdin(Stdio::null()).stdout(output);
    let mut lines = BufReader::new(File::open(&log).cannot("read the build's log")?).split(b'\n');
    let mut child = Tethered::spawn(command, Vec::new(), libc::SIGKILL).cannot("start the build")?;

    let (bar, mut steps, mut reminded) = (notice::progress(what, None), 0, Instant::now());
    let status = loop {
        if let Some(status) = child.wait_for(Duration::from_millis(200)) {
            break status;
        }
        let new: Vec<_> = lines.by_ref().map_while(|line| line.ok()).collect();
        steps += new.len();
        // make's own lines name a folder that it enters, and no step.
        let last_step = new.iter().rfind(|line| !line.starts_with(b"make"));
        if let Some(last) = last_step.map(|line| String::from_utf8_lossy(line)) {
            let progress = format!(
                "{what}: step {steps}, {:.60}",
                last.split_whitespace().last().unwrap_or_default().escape_debug().to_string()
            );
            if bar.is_hidden() && reminded.elapsed() > REMINDER {
                notice::say(&progress);
                reminded = Instant::now();
            }
            bar.set_message(progress);
        }
    };
    if status.success() {
        return Ok(fs::remove_file(unfinished).cannot("write to the cache")?);
    }
    let said = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
    if said.contains("No space left on device") {
        return Err(
            Error::of_io(format_args!("build {subject}"), std::io::ErrorKind::StorageFull.into()).into()
        );
    }
    Err(BuildError::DoesNotBuild(
        Error::infrastructure(format_args!("{subject} does not build"))
            // The compiler's paths are shown from the top of the tree.
            .detail(first_error(&said).replace(&format!("{}/", copy.display()), ""))
            .help(format_args!("the whole log is {}", log.display())),
    ))
}

/// The compiler's first complaint and the lines that explain it, else the end of the log.
fn first_error(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    let marks = ["error: ", "ERROR: ", "undefined reference", "*** "];
    let start = lines.iter().position(|line| marks.iter().any(|mark| line.contains(mark)));
    let rest = &lines[start.unwrap_or(lines.len().saturating_sub(ERROR_LINES))..];
    let is_progress = |line: &str| {
        line.strip_prefix("  ").is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_uppercase()))
    };
    let own = rest
        .iter()
        .enumerate()
        .take_while(|(index, line)| *index == 0 || start.is_none() || !line.starts_with("make"))
        .map(|(_, line)| *line);
    own.filter(|line| !is_progress(line)).take(ERROR_LINES).collect::<Vec<_>>().join("\n")
}

/// make trusts a file that is newer than its sources, even if its writer was killed. Kbuild writes a
/// `.NAME.cmd` once `NAME` is whole, so what is newer than that is not, and nor may the newest of those be.
fn remove_half_written(dir: &Path, since: SystemTime) {
    let with_time = |file: DirEntry| Some((file.path().to_owned(), file.metadata().ok()?.modified().ok()?));
    let files: Vec<_> = files_below(dir).filter_map(with_time).filter(|(_, time)| *time >= since).collect();
    let end = files.iter().map(|(_, time)| *time).max().unwrap_or(since);
    for (file, time) in files {
        let name = name_of(&file);
        let finished =
            file.with_file_name(format!(".{name}.cmd")).metadata().and_then(|meta| meta.modified());
        if finished.is_ok_and(|finished| finished < time) || name.ends_with(".cmd") && time + IN_FLIGHT > end
        {
            let _ = fs::remove_file(&file);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::entries_of;

    #[test]
    fn the_first_error_is_shown_without_the_noise_around_it() {
        let log = "  CC      a.o\nb.c: In function 'f':\nb.c:3:1: error: expected ';'\n  CC      c.o\n    3 | }\nmake[2]: *** [b.o] Error 1\nd.c:1:1: error: later\n";
        assert_eq!(first_error(log), "b.c:3:1: error: expected ';'\n    3 | }");
        assert_eq!(first_error("it just\nmake: stopped"), "it just\nmake: stopped");
    }

    #[test]
    fn only_what_a_killed_build_was_writing_is_removed() {
        let (dir, start) = (tempfile::tempdir().unwrap(), SystemTime::now());
        for (name, seconds) in [
            ("whole.o", 1),
            (".whole.o.cmd", 2),
            (".cut.o.cmd", 0),
            ("cut.o", 10),
            (".last.o.cmd", 20),
            ("config.h", 20),
        ] {
            File::create(dir.path().join(name))
                .unwrap()
                .set_modified(start + Duration::from_secs(seconds))
                .unwrap();
        }
        remove_half_written(dir.path(), start);
        let left: Vec<_> =
            entries_of(dir.path()).iter().map(|file| file.file_name().unwrap().to_owned()).collect();
        assert_eq!(left, [".cut.o.cmd", ".whole.o.cmd", "config.h", "whole.o"]);
    }
}
