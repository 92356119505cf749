//! A probe made through `kprobe_events`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::sys;
use kernbed_agent::{During, Error, Result};

const GROUP: &str = "kernbed";

#[derive(Debug)]
pub struct TracefsProbe {
    tracefs: &'static Path,
    name: String,
}

impl TracefsProbe {
    pub fn create(symbol: &str, on_return: bool) -> Result<Self> {
        let tracefs = sys::tracefs().ok_or_else(|| Error::msg("tracefs is not mounted"))?;
        let name = format!("probe_{}", sys::unique_suffix('_'));
        command(tracefs, &format!("{}:{GROUP}/{name} {symbol}", if on_return { 'r' } else { 'p' }))
            .during("writing kprobe_events")?;
        Ok(Self { tracefs, name })
    }

    /// The `config` of its perf event.
    pub fn id(&self) -> Result<u64> {
        Ok(fs::read_to_string(self.tracefs.join(format!("events/{GROUP}/{}/id", self.name)))?
            .trim()
            .parse()?)
    }

    /// Its hits and misses.
    pub fn profile(&self) -> Result<(u64, u64)> {
        let profile =
            fs::read_to_string(self.tracefs.join("kprobe_profile")).during("reading kprobe_profile")?;
        let counts = profile.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, hits, misses] if name == self.name => Some((hits.parse().ok()?, misses.parse().ok()?)),
            _ => None,
        });
        counts.ok_or_else(|| Error::msg(format_args!("kprobe_profile does not list {}", self.name)))
    }
}

impl Drop for TracefsProbe {
    fn drop(&mut self) {
        // If it stays, the runner reports it as a leak.
        let _ = command(self.tracefs, &format!("-:{GROUP}/{}", self.name));
    }
}

fn command(tracefs: &Path, line: &str) -> io::Result<()> {
    // Appending, as truncating the file removes every probe on the machine.
    File::options().append(true).open(tracefs.join("kprobe_events"))?.write_all(line.as_bytes())
}
