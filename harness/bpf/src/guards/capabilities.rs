//! Takes capabilities from a thread for a while.

use std::str::FromStr;

use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::ThisThread;
use kernbed_agent::{During, Error, Result};

macro_rules! capabilities {
    ($($name:ident)*) => {
        /// One of the capabilities of Linux: `SysAdmin` is `CAP_SYS_ADMIN`, and parses from that name.
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "capabilities(7) describes them")]
        pub enum Capability { $($name),* }

        const ALL: &[Capability] = &[$(Capability::$name),*];
    };
}

// In the order of their numbers.
capabilities! {
    Chown DacOverride DacReadSearch Fowner Fsetid Kill Setgid Setuid Setpcap LinuxImmutable NetBindService
    NetBroadcast NetAdmin NetRaw IpcLock IpcOwner SysModule SysRawio SysChroot SysPtrace SysPacct SysAdmin
    SysBoot SysNice SysResource SysTime SysTtyConfig Mknod Lease AuditWrite AuditControl Setfcap
    MacOverride MacAdmin Syslog WakeAlarm BlockSuspend AuditRead Perfmon Bpf CheckpointRestore
}

impl Capability {
    /// What a user without privilege lacks, as far as BPF is concerned.
    pub const BPF_PRIVILEGES: &[Self] = &[Self::SysAdmin, Self::NetAdmin, Self::Perfmon, Self::Bpf];

    #[doc(hidden)]
    pub fn mask(capabilities: &[Self]) -> u64 {
        capabilities.iter().fold(0, |mask, capability| mask | 1 << *capability as u32)
    }
}

impl FromStr for Capability {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let bare = name.trim().to_ascii_uppercase();
        let bare = bare.strip_prefix("CAP_").unwrap_or(&bare).replace(['_', '-'], "");
        let found = ALL.iter().find(|capability| format!("{capability:?}").eq_ignore_ascii_case(&bare));
        found.copied().ok_or_else(|| {
            Error::msg(format_args!("{name:?} is no capability; write it as in CAP_SYS_ADMIN"))
        })
    }
}

/// While this lives, the calling thread lacks some effective capabilities.
#[derive(Debug)]
#[must_use = "dropping this gives the capabilities back"]
pub struct DroppedCapabilities {
    taken: CapabilitySet,
    thread: ThisThread,
}

impl DroppedCapabilities {
    /// Takes `capabilities` from the calling thread, and from the threads that it starts meanwhile.
    #[track_caller]
    pub fn new(capabilities: &[Capability]) -> Result<Self> {
        Self::of_mask(Capability::mask(capabilities))
    }

    #[track_caller]
    pub(crate) fn of_mask(mask: u64) -> Result<Self> {
        let mask = CapabilitySet::from_bits_retain(mask);
        let before = change_effective(|held| held - mask).during("dropping capabilities")?;
        Ok(Self { taken: before & mask, thread: ThisThread::default() })
    }
}

impl Drop for DroppedCapabilities {
    fn drop(&mut self) {
        super::restored(change_effective(|held| held | self.taken), "give capabilities back");
    }
}

/// Changes the calling thread's effective capabilities, and returns what they were.
fn change_effective(change: impl FnOnce(CapabilitySet) -> CapabilitySet) -> std::io::Result<CapabilitySet> {
    let before = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { effective: change(before.effective), ..before })?;
    Ok(before.effective)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_are_the_kernels() {
        let number = |name: &str| name.parse::<Capability>().ok().map(|capability| capability as u32);
        assert_eq!(
            ["CAP_CHOWN", "net_admin", " cap_sys_admin", "CAP_BPF", "CAP_ALL"].map(number),
            [Some(0), Some(12), Some(21), Some(39), None]
        );
    }
}
