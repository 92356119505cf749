//! A cgroup of the test's own.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::sys;
use kernbed_agent::{During, Error, Result};

/// A new, empty cgroup (version 2). When this is dropped, its processes go back to the cgroup that
/// the test was in, and it is removed.
#[derive(Debug)]
#[must_use = "dropping this removes the cgroup"]
pub struct Cgroup {
    dir: File,
    path: PathBuf,
    home: PathBuf,
    id: u64,
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}

impl Cgroup {
    /// Makes one below the cgroup that this process is in.
    #[track_caller]
    pub fn new() -> Result<Self> {
        let root = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
            .map(Path::new)
            .into_iter()
            .find(|root| root.join("cgroup.controllers").exists());
        let Some(root) = root else {
            return Err(Error::msg("cgroup2 is not mounted (is CONFIG_CGROUPS set?)"));
        };
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let home =
            root.join(memberships.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
        let path = home.join(format!("kernbed-{}", sys::unique_suffix('-')));
        fs::create_dir(&path).during(format_args!("making the cgroup {}", path.display()))?;
        let opened = File::open(&path).and_then(|dir| Ok((dir.metadata()?.ino(), dir)));
        let (id, dir) = opened.inspect_err(|_| drop(fs::remove_dir(&path)))?;
        Ok(Self { dir, path, home, id })
    }

    /// Makes one, and moves this process into it.
    #[track_caller]
    pub fn join() -> Result<Self> {
        let cgroup = Self::new()?;
        cgroup.add(std::process::id()).map(|()| cgroup)
    }

    /// Moves a process into it, with all its threads.
    #[track_caller]
    pub fn add(&self, pid: u32) -> Result<()> {
        fs::write(self.path.join("cgroup.procs"), pid.to_string())
            .during(format_args!("moving process {pid} to a cgroup"))
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What `bpf_get_current_cgroup_id` gives in it.
    pub fn id(&self) -> u64 {
        self.id
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for pid in fs::read_to_string(self.path.join("cgroup.procs")).unwrap_or_default().lines() {
            // It may have exited, and if it is still there the removal says so.
            let _ = fs::write(self.home.join("cgroup.procs"), pid);
        }
        super::restored(
            fs::remove_dir(&self.path),
            format_args!("remove the cgroup {}", self.path.display()),
        );
    }
}
