//! The settings that hold where the command is run.

use std::path::PathBuf;

use kernbed_messages::{Context, Error, Result};
use kernbed_runner::adapters;
use kernbed_runner::settings::{Settings, VmFlags};

pub fn current_dir() -> Result<PathBuf> {
    std::env::current_dir().cannot("find the working directory")
}

/// For a command that takes any number of kernels.
pub fn load_for_several_kernels(flags: &VmFlags) -> Result<Settings> {
    let settings = Settings::load(flags, &current_dir()?)?;
    adapters::check(&settings)?;
    Ok(settings)
}

pub fn load(flags: &VmFlags) -> Result<Settings> {
    if flags.kernel.len() > 1 {
        return Err(Error::usage("-k is given twice, and this command takes one kernel")
            .help("`kernbed gate` takes several"));
    }
    load_for_several_kernels(flags)
}
