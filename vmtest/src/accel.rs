//! Chooses between KVM and emulation.

use std::fmt;
use std::fs::OpenOptions;
use std::str::FromStr;

use kernbed_kernels::arch::Arch;
use kernbed_kernels::cache::Cache;
use kernbed_messages::{Error, Result, notice};

use crate::boot_notes;

/// How guest code is run.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum Accel {
    /// KVM where it works, else emulation.
    #[default]
    Auto,
    /// KVM, or an error.
    Kvm,
    /// QEMU's emulator.
    Tcg,
}

impl FromStr for Accel {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim() {
            "auto" => Ok(Self::Auto),
            "kvm" => Ok(Self::Kvm),
            "tcg" => Ok(Self::Tcg),
            _ => Err(Error::usage(format_args!("{name:?} is no accelerator")).help("use auto, kvm or tcg")),
        }
    }
}

impl fmt::Display for Accel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Kvm => "kvm",
            Self::Tcg => "tcg",
        })
    }
}

/// Why the user has been told that guests are emulated.
#[derive(serde::Deserialize, serde::Serialize)]
enum NoKvm {
    Unavailable,
    GuestFailed,
}

const NOTE: &str = "kvm";

/// Why KVM cannot be used, as far as can be told without starting a guest.
pub fn kvm_problem(arch: &Arch) -> Option<String> {
    if arch.is_foreign() {
        return Some(format!("this machine is {}, and the guest is {arch}", Arch::HOST));
    }
    match OpenOptions::new().read(true).write(true).open("/dev/kvm") {
        Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {
            Some("/dev/kvm is closed to this user; `sudo usermod -aG kvm $USER` opens it".into())
        }
        Err(cause) => Some(format!("/dev/kvm cannot be opened: {cause}")),
        Ok(_) if !(arch.machine.cpu_virtualises)() => {
            Some("/dev/kvm opens, but this CPU cannot run guests".into())
        }
        Ok(_) => None,
    }
}

/// Refuses KVM for a guest that can only be emulated.
pub fn check(wanted: Accel, arch: &Arch) -> Result<()> {
    if wanted == Accel::Kvm && arch.is_foreign() {
        return Err(Error::usage("KVM cannot run this guest")
            .details(kvm_problem(arch))
            .help("use --accel auto or tcg"));
    }
    Ok(())
}

/// What `wanted` comes to here.
pub fn choose(wanted: Accel, arch: &Arch, cache: &Cache) -> Accel {
    if wanted != Accel::Auto {
        return wanted;
    }
    if arch.is_foreign() {
        return Accel::Tcg;
    }
    match (kvm_problem(arch), boot_notes::recall(cache, NOTE)) {
        (None, None | Some(NoKvm::Unavailable)) => return Accel::Kvm,
        (Some(problem), None) => announce(cache, &problem, NoKvm::Unavailable),
        _ => {}
    }
    Accel::Tcg
}

/// Records that a kernel which boots under emulation did not under KVM.
pub fn kvm_failed(cache: &Cache, reason: &str) {
    announce(cache, &format!("KVM could not run the guest: {reason}"), NoKvm::GuestFailed);
}

fn announce(cache: &Cache, problem: &str, why: NoKvm) {
    notice::say(format_args!("using emulation ({problem})"));
    boot_notes::remember(cache, NOTE, why);
}
