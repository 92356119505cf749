//! Pins a BPF object for a while.

use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use crate::sys;
use kernbed_agent::{During, Result};

/// A map, a program or a link that has a path in bpffs, which is removed when this is dropped.
#[derive(Debug)]
#[must_use = "dropping this removes the pin"]
pub struct BpfPin(PathBuf);

impl BpfPin {
    /// Pins `object` under a new name in `/sys/fs/bpf`.
    #[track_caller]
    pub fn new(object: &impl AsFd) -> Result<Self> {
        let path = format!("/sys/fs/bpf/kernbed_{}", sys::unique_suffix('_'));
        let text = CString::new(&path[..])?;
        // SAFETY: the call reads a C string.
        let result = unsafe { libbpf_rs::libbpf_sys::bpf_obj_pin(object.as_fd().as_raw_fd(), text.as_ptr()) };
        sys::check(result).during(format_args!("pinning {path}"))?;
        Ok(Self(path.into()))
    }

    /// Where it is pinned.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for BpfPin {
    fn drop(&mut self) {
        // The test may have removed it. If it stays, the runner reports it as a leak.
        let _ = std::fs::remove_file(&self.0);
    }
}
