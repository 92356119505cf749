//! All that the host knows about an architecture, as data. Each architecture is one file beside this.

mod aarch64;
mod x86_64;

use std::fmt;
use std::ops::Range;
use std::path::Path;

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::FileHeader;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("kernbed runs on Linux only, on x86-64 or arm64");

/// An architecture that a guest can have. It is displayed as people call it.
pub struct Arch {
    /// As `uname -m` prints it, and as results record it.
    pub name: &'static str,
    /// As people call it.
    pub common_name: &'static str,
    /// As Debian's packages, container images and Go spell it.
    pub debian_name: &'static str,
    /// The `e_machine` of its ELF files.
    pub elf_machine: u16,
    pub tools: Tools,
    pub images: Images,
    pub machine: MachineModel,
    pub reports: ReportWording,
}

impl Arch {
    /// Every architecture that kernbed knows.
    pub const ALL: [&'static Self; 2] = [&x86_64::X86_64, &aarch64::AARCH64];
    /// That of this machine.
    #[cfg(target_arch = "x86_64")]
    pub const HOST: &'static Self = &x86_64::X86_64;
    #[cfg(target_arch = "aarch64")]
    pub const HOST: &'static Self = &aarch64::AARCH64;

    /// By any of its names.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|arch| [arch.name, arch.common_name, arch.debian_name].contains(&name))
    }

    /// The same for what a user has written.
    pub fn parse(text: &str) -> Result<&'static Self, String> {
        Self::named(&text.trim().to_ascii_lowercase()).ok_or_else(|| {
            let known = Self::ALL.map(|arch| arch.common_name).join(" or ");
            format!("{text:?} is no architecture that kernbed knows; use {known}")
        })
    }

    /// That of the ELF file which starts with `head`.
    pub fn of_elf(head: &[u8]) -> Option<&'static Self> {
        let machine = FileHeader64::<LittleEndian>::parse(head).ok()?.e_machine(LittleEndian);
        Self::ALL.into_iter().find(|arch| arch.elf_machine == machine.0)
    }

    /// That of a program. A script has none.
    pub fn of_program(path: &Path) -> Option<&'static Self> {
        let head =
            path.is_file().then(|| crate::compression::head(path, size_of::<FileHeader64<LittleEndian>>()));
        Self::of_elf(&head?.ok()?)
    }

    /// Whether it is another than this machine's. Its guests are then emulated, and cannot run the host's programs.
    pub fn is_foreign(&self) -> bool {
        self != Self::HOST
    }

    /// What a command that is shown to the user needs to be for this architecture: nothing, or a flag and a space.
    pub fn flag(&self) -> String {
        if self.is_foreign() { format!("--arch {self} ") } else { String::new() }
    }
}

impl PartialEq for Arch {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Arch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name)
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.common_name)
    }
}

impl Serialize for Arch {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for &'static Arch {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Arch::parse(&String::deserialize(input)?).map_err(serde::de::Error::custom)
    }
}

/// What builds its programs on a machine of another architecture.
pub struct Tools {
    /// The start of the cross compiler's name, and Debian's folder of libraries.
    pub triple: &'static str,
    pub rust_target: &'static str,
    /// The packages with that compiler and its C library.
    pub compiler_packages: [&'static str; 2],
    /// The file name of the dynamic loader.
    pub loader: &'static str,
    /// Ubuntu does not keep all architectures in one archive.
    pub ubuntu_archive: &'static str,
}

/// How its kernels are built, and what their images look like.
pub struct Images {
    /// Its folder in the source's `arch/`, which is also its name in `ARCH=` and in libbpf's headers.
    pub folder: &'static str,
    /// What `make` is asked for, which is also the name of the image.
    pub make_target: &'static str,
    /// Where a build tree keeps that image.
    pub built: &'static str,
    /// The lines of a configuration that a guest needs on this architecture alone.
    pub boot_config: &'static str,
    /// Those that it adds to the lean configuration.
    pub lean_config: &'static str,
    /// The option for the serial console, which carries the report of a kernel that has died.
    pub console_option: &'static str,
    /// The options with which a kernel finds the machine's PCI bus, beyond `PCI`.
    pub bus_options: &'static [&'static str],
    /// The option with which it learns of NUMA nodes.
    pub numa_option: &'static str,
    /// The option without which QEMU cannot start an uncompressed `vmlinux`. `None` if it never can.
    pub elf_boot_option: Option<&'static str>,
    /// The endings of the names of Debian's flavours that no other architecture has.
    pub own_flavours: &'static [&'static str],
    /// Reads the start of a file, if that is one of its bootable images.
    pub read_header: fn(&[u8]) -> Option<ImageHeader<'_>>,
}

/// What a bootable image says of itself.
pub struct ImageHeader<'a> {
    /// The text that starts with the kernel's release, if the header points at that.
    pub version: Option<&'a [u8]>,
    /// The shortest that the whole file can be.
    pub min_file_len: u64,
    /// Where the compressed `vmlinux` lies in the file. `None` if the file is the kernel itself.
    pub payload: Option<Range<usize>>,
}

impl<'a> ImageHeader<'a> {
    /// How much of a file [`Self::read`] needs.
    pub const SPAN: usize = 64 << 10;

    /// The header of an image of any architecture.
    pub fn read(head: &'a [u8]) -> Option<(&'static Arch, Self)> {
        Arch::ALL.into_iter().find_map(|arch| Some((arch, (arch.images.read_header)(head)?)))
    }
}

/// The number in `len` bytes at `offset`, the lowest first.
fn little_endian(bytes: &[u8], offset: usize, len: usize) -> Option<usize> {
    let field = bytes.get(offset..offset + len)?;
    Some(field.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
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
    /// The options of the PCI bridge that devices are plugged into.
    pub bridge: &'static str,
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
    pub halted: Option<&'static str>,
    /// What other early code prints before it stops for good.
    pub early_deaths: &'static [&'static str],
    /// The processor's exceptions, as an oops names them.
    pub traps: &'static [&'static str],
    /// How a line starts, and what x86-64 prints in its place. Titles are made of the latter, so that one bug has one title.
    pub equivalents: &'static [(&'static str, &'static str)],
    /// Words in the report of a page fault which say that the address can never be valid. x86-64 has another trap for that.
    pub impossible_address: Option<&'static str>,
    /// How the line starts that gives the instruction at fault.
    pub program_counter: &'static str,
    /// How the line starts that gives its caller, where a stack may lack that.
    pub return_address: Option<&'static str>,
    /// The function in a stack above which an interrupt runs, where no line marks that.
    pub interrupt_entry: Option<&'static str>,
    /// What stands before `sys_` in the name of a system call's entry.
    pub syscall_prefix: &'static str,
    /// How the names of its own helpers start, which never say where a fault lies.
    pub helpers: &'static [&'static str],
}
