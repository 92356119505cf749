//! Decides which of the host's paths stay in their places where the guest has folders of its own.

use std::path::{Path, PathBuf};

use kernbed_kernels::{Kernel, Root};

use super::{Plan, real};
use crate::wire::Job;

/// The folders of a userland that the host's must not cover.
const OF_THE_ROOT: [&str; 15] = [
    "/bin",
    "/etc",
    "/lib",
    "/lib64",
    "/sbin",
    "/usr/bin",
    "/usr/include",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/sbin",
    "/usr/sbin",
    "/usr/share",
];

/// What `/run` has that is no state of a running service: removable disks, and the programs of NixOS.
const USERS_OWN_IN_RUN: [&str; 4] =
    ["/run/booted-system", "/run/current-system", "/run/media", "/run/wrappers"];

impl Plan {
    /// The guest has a `/dev/shm` and a `/run` of its own, and without overlayfs a `/tmp`.
    pub(super) fn needed_in_temporary_folders(&self, kernel: &Kernel, job: &Job) -> Vec<PathBuf> {
        let named = job.argv.iter().chain(self.modules.iter().map(|module| &module.name)).map(PathBuf::from);
        let mut needed = vec![job.cwd.clone(), kernel.modules_dir()];
        needed.extend(self.writable.iter().cloned().chain(folder_in(job, "TMPDIR")));
        needed.extend(USERS_OWN_IN_RUN.iter().map(PathBuf::from).filter(|path| path.exists()));
        // A command that names `/run/systemd` asks about the guest's.
        let is_the_users = |path: &PathBuf| {
            !path.starts_with("/run") || path.starts_with("/run/user") && path.iter().count() > 4
        };
        needed.extend(named.filter(is_the_users));
        let of_the_suite =
            self.in_reach.iter().filter(|path| is_the_users(path) || job.cwd.starts_with(path));
        let of_cargo = folder_in(job, "CARGO_TARGET_DIR");
        needed.extend(of_the_suite.cloned().chain(of_cargo).filter(|path| path.starts_with("/run")));
        needed.retain(|path| ["/dev/shm", "/run", "/tmp"].iter().any(|own| path.starts_with(own)));
        needed.sort();
        needed
    }

    pub(super) fn needed_under(&self, root: &Root, job: &Job) -> Vec<PathBuf> {
        let program = Some(Path::new(&job.argv[0])).filter(|path| path.components().count() > 1);
        let modules =
            self.modules.iter().map(|module| Path::new(&module.name)).filter(|name| name.is_absolute());
        let mut needed: Vec<_> = program.into_iter().chain(modules).map(|path| job.cwd.join(path)).collect();
        let in_real_folder = |file: &PathBuf| Some(real(file.parent()?).join(file.file_name()?));
        needed.extend(needed.clone().iter().filter_map(in_real_folder));
        // A suite that names a file such as /etc/passwd asks about the root's.
        needed.extend(self.in_reach.iter().filter(|path| !is_of_the_system(path)).cloned());
        needed.extend(folder_in(job, "TMPDIR").filter(|dir| !root.has(dir)));
        // So does a command such as /bin/sh. Any other file is the host's, even if the root has an older copy.
        let is_the_hosts = |path: &PathBuf| path.exists() && !(is_of_the_system(path) && root.has(path));
        needed.retain(is_the_hosts);
        // A link is shown with what it leads to.
        needed.extend(needed.clone().iter().map(|path| real(path)).filter(is_the_hosts));
        needed.extend(self.writable.iter().chain([&job.cwd]).flat_map(|dir| [dir.clone(), real(dir)]));
        let covers_the_root = |path: &Path| OF_THE_ROOT.iter().any(|own| Path::new(own).starts_with(path));
        needed.retain(|path| {
            !covers_the_root(path) && !is_the_guests(path) && !path.iter().any(|part| part == "..")
        });
        needed = needed.iter().map(|path| path.components().collect()).collect();
        needed.sort();
        needed.dedup_by(|inner, outer| inner.starts_with(&outer) && *outer != Path::new("/tmp"));
        needed
    }
}

/// Whether `path` lies in one of a userland's own folders.
pub fn is_of_the_system(path: &Path) -> bool {
    OF_THE_ROOT.iter().any(|own| path.starts_with(own))
}

pub(super) fn folder_in(job: &Job, variable: &str) -> Option<PathBuf> {
    job.env.iter().find_map(|pair| Some(pair.to_str()?.strip_prefix(variable)?.strip_prefix('=')?.into()))
}

/// Whether `path` lies in a file system that every guest has for itself.
pub(super) fn is_the_guests(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|own| path.starts_with(own)) && !path.starts_with("/dev/shm")
}
