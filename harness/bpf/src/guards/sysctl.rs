//! Changes a kernel setting for a while.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use kernbed_agent::{During, Result};

/// A setting under `/proc/sys`, which gets its old value back when this is dropped.
#[derive(Debug)]
#[must_use = "dropping this restores the old value"]
pub struct Sysctl {
    /// Kept open, so that it is the same setting whichever network namespace the thread is in by then.
    file: File,
    name: String,
    before: String,
}

impl Sysctl {
    /// The value of a setting, named as in `"net.ipv4.ip_forward"`, or with slashes if a part holds a dot.
    #[track_caller]
    pub fn get(name: &str) -> Result<String> {
        Ok(fs::read_to_string(path(name))
            .during(format_args!("reading the sysctl {name}"))?
            .trim_end()
            .to_owned())
    }

    /// Sets it.
    #[track_caller]
    pub fn set(name: &str, value: impl Display) -> Result<Self> {
        let before = Self::get(name)?;
        // The kernel may have taken the start of a value that it refused.
        let set = |file: File| write(&file, &value).inspect_err(|_| _ = write(&file, &before)).map(|()| file);
        let file = File::options().write(true).open(path(name)).and_then(set);
        Ok(Self {
            file: file.during(format_args!("setting the sysctl {name} to {value}"))?,
            name: name.into(),
            before,
        })
    }
}

impl Drop for Sysctl {
    fn drop(&mut self) {
        super::restored(
            write(&self.file, &self.before),
            format_args!("set the sysctl {} back to {}", self.name, self.before),
        );
    }
}

fn path(name: &str) -> PathBuf {
    let name = if name.contains('/') { name.trim_start_matches('/').into() } else { name.replace('.', "/") };
    Path::new("/proc/sys").join(name)
}

fn write(file: &File, value: &impl Display) -> io::Result<()> {
    // The kernel takes as much of the text as it has use for, so a short write is a wrong value.
    let text = format!("{value}\n");
    match file.write_at(text.as_bytes(), 0)? {
        len if len + 1 >= text.len() => Ok(()),
        _ => Err(io::Error::from_raw_os_error(libc::EINVAL)),
    }
}
