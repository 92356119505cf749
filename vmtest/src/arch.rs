//! All that the host knows about x86-64 guests. Another architecture replaces this file.

use std::fs::File;
use std::io::{BufRead, BufReader};

use crate::Accel;

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("kernbed runs on x86-64 Linux only");

pub const QEMU: &str = "qemu-system-x86_64";
pub const QEMU_PACKAGES: &str = "qemu-system-x86 (on Fedora, qemu-system-x86-core)";
pub const DEBIAN_ARCH: &str = "amd64";
pub const ELF_MACHINE: u16 = 62;
/// Where a build tree keeps its bootable image, best first.
pub const BUILT_IMAGES: [&str; 2] = ["arch/x86/boot/bzImage", "vmlinux"];
/// What `make` is asked for.
pub const IMAGE_TARGET: &str = "bzImage";
/// The option for the serial console, which carries the report of a kernel that has died.
pub const CONSOLE_OPTION: &str = "SERIAL_8250_CONSOLE";
/// The option without which QEMU cannot start an uncompressed `vmlinux`.
pub const ELF_BOOT_OPTION: &str = "PVH";
/// What the decompressor and the earliest handlers print before they stop for good.
pub const EARLY_DEATHS: [&str; 3] =
    ["-- System halted", "PANIC: early exception", "Unable to boot - please use"];

/// Keeps the slots for plugging out of the firmware's tables, which spares the kernel their ACPI methods.
pub const NO_HOTPLUG: [&str; 2] = ["-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"];
/// The ports of PCI's configuration space.
pub const PCI_ADDRESS_PORT: u16 = 0xcf8;
pub const PCI_DATA_PORT: u16 = 0xcfc;
/// Those of the Q35's controller for plugging, as QEMU's docs/specs/acpi_pci_hotplug.rst lays it out.
pub const PCI_EJECT_PORT: u16 = 0xcc8;
pub const PCI_EJECT_BUS_PORT: u16 = 0xcd0;

pub fn machine_args(accel: Accel) -> [&'static str; 4] {
    let cpu = match accel {
        Accel::Kvm => "host",
        // Emulated, five-level paging and byte-wise string moves only cost time, and most real
        // machines lack the first and do not show the second.
        _ => "max,la57=off,erms=off,fsrm=off",
    };
    // Of the PC's devices that `-nodefaults` leaves, these two would only be probed.
    ["-machine", "q35,memory-backend=ram,i8042=off,vmport=off,sata=off,smbus=off", "-cpu", cpu]
}

pub fn kernel_args(accel: Accel) -> Vec<&'static str> {
    let mut args = vec![
        "console=ttyS0,115200",
        // A kernel that dies before its console is up still says why.
        "earlyprintk=ttyS0,115200",
        // The check times interrupts against a delay loop, and panics on a busy host.
        "no_timer_check",
        // Other ways to reset are tried at length before this one, which QEMU sees at once.
        "reboot=triple",
        // The init finds a plugged share by scanning the bus. This event would start a second,
        // slower search through ACPI beside it.
        "acpi_mask_gpe=1",
    ];
    if accel != Accel::Kvm {
        // Every emulated CPU reads the one host counter, but a descheduled one looks like drift.
        args.push("tsc=reliable");
        // Emulation has no PMU, so no hard lock-up detector: our own NMI stands in for it.
        args.push("unknown_nmi_panic");
    }
    args
}

/// Whether this CPU says that it can run guests. `/dev/kvm` can open where it cannot.
pub fn cpu_virtualises() -> bool {
    // Only the first CPU's lines, as the whole file is slow to make on a large machine.
    let mut lines = File::open("/proc/cpuinfo")
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let flags = lines.find(|line| line.starts_with("flags")).unwrap_or_default();
    flags.split(' ').any(|flag| flag == "vmx" || flag == "svm")
}

/// The set-up header of a `bzImage`, as Documentation/arch/x86/boot.rst lays it out.
pub struct BootHeader<'a>(&'a [u8]);

impl<'a> BootHeader<'a> {
    /// How much of the file `new` needs.
    pub const SPAN: usize = 64 << 10;

    pub fn new(head: &'a [u8]) -> Option<Self> {
        (head.len() >= 0x250 && &head[0x202..0x206] == b"HdrS").then_some(Self(head))
    }

    fn number(&self, offset: usize, len: usize) -> usize {
        self.0[offset..offset + len].iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))
    }

    /// The text that starts with the kernel's release.
    pub fn version(&self) -> Option<&'a [u8]> {
        self.0.get(self.number(0x20e, 2) + 0x200..)
    }

    fn setup_len(&self) -> usize {
        (self.number(0x1f1, 1) + 1) * 512
    }

    /// The shortest that the whole file can be. The header counts 16-byte units, rounded up.
    pub fn min_file_len(&self) -> u64 {
        (self.setup_len() + self.number(0x1f4, 4) * 16).saturating_sub(15) as u64
    }

    /// Where the compressed `vmlinux` lies in the file.
    pub fn payload(&self) -> std::ops::Range<usize> {
        let start = self.setup_len() + self.number(0x248, 4);
        start..start + self.number(0x24c, 4)
    }
}
