//! All that the host knows about an architecture, as data. Each architecture is one file beside this.

mod x86_64;

use std::fmt;
use std::ops::Range;

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("kernbed runs on x86-64 Linux only");

/// An architecture that a guest can have.
pub struct Arch {
    /// As `uname -m` prints it.
    pub name: &'static str,
    /// As Debian's packages spell it.
    pub debian_name: &'static str,
    /// The `e_machine` of its ELF files.
    pub elf_machine: u16,
    pub images: Images,
    pub machine: MachineModel,
    pub reports: ReportWording,
}

impl Arch {
    /// Every architecture that kernbed knows.
    pub const ALL: [&'static Self; 1] = [&x86_64::X86_64];
    /// That of this machine.
    pub const HOST: &'static Self = &x86_64::X86_64;

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|arch| arch.name == name)
    }
}

impl fmt::Debug for Arch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name)
    }
}

/// How its kernels are built, and what their images look like.
pub struct Images {
    /// Its folder in the source's `arch/`.
    pub folder: &'static str,
    /// What `make` is asked for, which is also the name of the image.
    pub make_target: &'static str,
    /// Where a build tree keeps that image.
    pub built: &'static str,
    /// The lines of a configuration that a guest needs on this architecture alone.
    pub boot_config: &'static str,
    /// The option for the serial console, which carries the report of a kernel that has died.
    pub console_option: &'static str,
    /// The option without which QEMU cannot start an uncompressed `vmlinux`.
    pub elf_boot_option: &'static str,
    /// Reads the start of a file, if that is one of its bootable images.
    pub read_header: fn(&[u8]) -> Option<ImageHeader<'_>>,
}

/// What a bootable image says of itself.
pub struct ImageHeader<'a> {
    /// The text that starts with the kernel's release.
    pub version: Option<&'a [u8]>,
    /// The shortest that the whole file can be.
    pub min_file_len: u64,
    /// Where the compressed `vmlinux` lies in the file.
    pub payload: Range<usize>,
}

impl<'a> ImageHeader<'a> {
    /// How much of a file [`Self::read`] needs.
    pub const SPAN: usize = 64 << 10;

    /// The header of an image of any architecture.
    pub fn read(head: &'a [u8]) -> Option<(&'static Arch, Self)> {
        Arch::ALL.into_iter().find_map(|arch| Some((arch, (arch.images.read_header)(head)?)))
    }
}

/// The machine that QEMU makes for it.
pub struct MachineModel {
    pub qemu: &'static str,
    /// What to install to get that program.
    pub qemu_packages: &'static str,
    /// The value of `-machine`, but for its memory.
    pub board: &'static str,
    /// The value of `-cpu` under emulation. Under KVM the guest has the host's.
    pub emulated_cpu: &'static str,
    pub kernel_args: &'static [&'static str],
    /// Further kernel arguments under emulation.
    pub emulated_kernel_args: &'static [&'static str],
    /// QEMU's arguments for a machine into which nothing will be plugged.
    pub no_hotplug: &'static [&'static str],
    /// `None` where a device cannot be replugged behind the kernel's back.
    pub pci_ports: Option<PciPorts>,
    /// Whether this machine's CPU says that it can run such guests. `/dev/kvm` can open where it cannot.
    pub cpu_virtualises: fn() -> bool,
}

/// The I/O ports through which PCI devices are configured and removed.
#[derive(Clone, Copy, Debug)]
pub struct PciPorts {
    pub config_address: u16,
    pub config_data: u16,
    pub eject_bus: u16,
    pub eject_slots: u16,
}

/// The words of a kernel's reports that differ between architectures.
pub struct ReportWording {
    /// The last words of the code that unpacks the image, after which it does not even end the line.
    pub halted: &'static str,
    /// What other early code prints before it stops for good.
    pub early_deaths: &'static [&'static str],
    /// The processor's exceptions, as an oops names them.
    pub traps: &'static [&'static str],
    /// How the line starts that gives the instruction at fault.
    pub program_counter: &'static str,
    /// How the names of its own helpers start, which never say where a fault lies.
    pub helpers: &'static [&'static str],
}
