//! Chooses between KVM and emulation.

use std::fs::OpenOptions;

use crate::cache::Cache;
use crate::{Accel, arch, fingerprint, notice};

/// What we have learnt about KVM since the host started: the boot's id, and whether a guest failed under it.
type Lesson = (String, bool);
const NOTE: &str = "kvm";

/// Why KVM cannot be used, as far as can be told without starting a guest.
pub fn kvm_problem() -> Option<String> {
    match OpenOptions::new().read(true).write(true).open("/dev/kvm") {
        Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {
            Some("/dev/kvm is closed to this user; `sudo usermod -aG kvm $USER` opens it".into())
        }
        Err(cause) => Some(format!("/dev/kvm cannot be opened: {cause}")),
        Ok(_) if !arch::cpu_virtualises() => Some("/dev/kvm opens, but this CPU cannot run guests".into()),
        Ok(_) => None,
    }
}

/// What `wanted` comes to here.
pub fn choose(wanted: Accel, cache: &Cache) -> Accel {
    if wanted != Accel::Auto {
        return wanted;
    }
    let lesson = cache.recall::<Lesson>(NOTE).filter(|(boot, _)| *boot == fingerprint::host_boot());
    match (kvm_problem(), lesson) {
        (None, None | Some((_, false))) => return Accel::Kvm,
        (Some(problem), None) => announce(cache, &problem, false),
        _ => {}
    }
    Accel::Tcg
}

/// Records that a kernel which boots under emulation did not under KVM.
pub fn kvm_failed(cache: &Cache, reason: &str) {
    announce(cache, &format!("KVM could not run the guest: {reason}"), true);
}

fn announce(cache: &Cache, problem: &str, guest_failed: bool) {
    notice::say(format_args!("using emulation ({problem})"));
    // Failing to note it only means saying it again.
    let _ = cache.remember(NOTE, &(fingerprint::host_boot(), guest_failed));
}
