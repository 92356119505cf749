//! The ways to give a restored guest the device of its root share.

use kernbed_kernels::Share;
use kernbed_kernels::arch::{Arch, PciPorts};

use crate::coverage::QTEST_ARGS;

#[derive(Clone, Copy)]
pub enum Strategy {
    /// For 9p, whose device QEMU can save for as long as it is not mounted.
    Kept,
    /// For virtiofs: the kernel boots with the device, and is given another without its noticing.
    Replug(PciPorts),
    /// The kernel boots with no share, and finds one that is plugged in after the restore. This uses only QEMU's
    /// documented commands. Finding the device is what makes it slower.
    Plain,
}

impl Strategy {
    /// Those that can work for `share` on `arch`, the fastest first.
    pub fn all_for(arch: &Arch, share: Share) -> Vec<Self> {
        match (share, arch.machine.pci_ports) {
            (Share::NineP, _) => vec![Self::Kept, Self::Plain],
            (Share::Virtiofs, Some(ports)) => vec![Self::Replug(ports), Self::Plain],
            (Share::Virtiofs, None) => vec![Self::Plain],
        }
    }

    /// What the user is told, and what tells its snapshots from those of another.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kept => "kept",
            Self::Replug(_) => "replug",
            Self::Plain => "plain",
        }
    }

    /// What it needs on QEMU's command line.
    pub fn qemu_args(self) -> &'static [&'static str] {
        match self {
            Self::Replug(_) => &QTEST_ARGS,
            Self::Kept | Self::Plain => &[],
        }
    }

    /// Whether the kernel finds the device as it boots. Otherwise it looks for it after each restore.
    pub fn boots_with_the_device(self) -> bool {
        !matches!(self, Self::Plain)
    }

    /// Whether the snapshot has the device too. Otherwise one is plugged in after each restore.
    pub fn saves_the_device(self) -> bool {
        matches!(self, Self::Kept)
    }
}
