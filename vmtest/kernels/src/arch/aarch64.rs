//! arm64, on QEMU's `virt` machine.

use object::LittleEndian;
use object::pe::ImageNtHeaders64;
use object::read::pe::ImageNtHeaders;

use super::{Arch, ImageHeader, Images, MachineModel, ReportWording, Tools, little_endian};

pub static AARCH64: Arch = Arch {
    name: "aarch64",
    common_name: "arm64",
    debian_name: "arm64",
    elf_machine: object::elf::EM_AARCH64.0,
    tools: Tools {
        triple: "aarch64-linux-gnu",
        rust_target: "aarch64-unknown-linux-gnu",
        compiler_packages: ["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"],
        loader: "ld-linux-aarch64.so.1",
        ubuntu_archive: "http://ports.ubuntu.com/ubuntu-ports",
    },
    images: Images {
        folder: "arm64",
        make_target: "Image",
        built: "arch/arm64/boot/Image",
        boot_config: "CONFIG_SERIAL_AMBA_PL011=y\nCONFIG_SERIAL_AMBA_PL011_CONSOLE=y\nCONFIG_PCI_HOST_GENERIC=y\n",
        // The counters of perf, and the features of the CPU that change the code of the kernel and of its JIT.
        lean_config: "CONFIG_ARM_PMU=y\nCONFIG_ARM_PMUV3=y\nCONFIG_ARM64_PAN=y\nCONFIG_ARM64_USE_LSE_ATOMICS=y\n\
                      CONFIG_ARM64_PTR_AUTH=y\nCONFIG_ARM64_PTR_AUTH_KERNEL=y\nCONFIG_ARM64_BTI=y\nCONFIG_ARM64_E0PD=y\n",
        console_option: "SERIAL_AMBA_PL011_CONSOLE",
        bus_options: &["PCI_HOST_GENERIC"],
        numa_option: "OF_NUMA",
        elf_boot_option: None,
        own_flavours: &["16k"],
        read_header,
    },
    machine: MachineModel {
        qemu: "qemu-system-aarch64",
        qemu_packages: "qemu-system-arm (on Fedora, qemu-system-aarch64-core)",
        // Under KVM, the interrupt controller must be of the host's version. With no firmware, the kernel reads a
        // device tree and no ACPI tables.
        board: "virt,gic-version=max,acpi=off",
        // Pointers are signed as on any other CPU, but with a hash that costs far less to emulate. Linux before
        // 5.12 does not boot on a CPU that has LPA2.
        emulated_cpu: "max,pauth-impdef=on,lpa2=off",
        // QEMU plugs nothing into a bridge that has no controller for that. The init keeps the kernel from using it.
        bridge: "shpc=on,msi=off",
        // A kernel that dies before its console is up still says why.
        kernel_args: &["console=ttyAMA0,115200", "earlycon"],
        emulated_kernel_args: &[],
        no_hotplug: &[],
        pci_ports: None,
        // Linux makes no `/dev/kvm` on a CPU that cannot.
        cpu_virtualises: || true,
    },
    reports: ReportWording {
        halted: None,
        early_deaths: &[],
        traps: &["invalid opcode"],
        equivalents: &[
            ("Unable to handle kernel NULL pointer dereference", "BUG: kernel NULL pointer dereference"),
            ("Unable to handle kernel ", "BUG: unable to handle page fault"),
            ("Insufficient stack space to handle exception", "BUG: TASK stack guard page"),
            ("Internal error: Oops - Undefined instruction", "Oops: invalid opcode [#"),
            ("Internal error: ", "Oops: [#"),
            (
                "Kernel panic - not syncing: kernel stack overflow",
                "Kernel panic - not syncing: Fatal exception",
            ),
        ],
        impossible_address: Some("address between user and kernel address ranges"),
        program_counter: "pc : ",
        return_address: Some("lr : "),
        interrupt_entry: Some("el1h_64_irq"),
        syscall_prefix: "__arm64_",
        helpers: &[
            "pi_mem",
            "pi_str",
            "pi_copy_page",
            "pi_clear_page",
            "arch_copy_",
            "arch_clear_user",
            "arch_counter_",
            "arch_local_",
            "arch_timer_read",
            "switch_to",
            "el1_",
            "el1h_",
            "do_el1_",
        ],
    },
};

/// The header of an `Image`, as Documentation/arch/arm64/booting.rst lays it out.
fn read_header(head: &[u8]) -> Option<ImageHeader<'_>> {
    if head.get(0x38..0x3c)? != b"ARM\x64" {
        return None;
    }
    // The header's own size is of the memory that the kernel takes. Only one that EFI can start says its file's.
    let end_of_sections = || {
        let mut offset = little_endian(head, 0x3c, 4)? as u64;
        let sections = ImageNtHeaders64::parse(head, &mut offset).ok()?.0.sections(head, offset).ok()?;
        let ends = sections.iter().map(|section| {
            u64::from(section.pointer_to_raw_data.get(LittleEndian))
                + u64::from(section.size_of_raw_data.get(LittleEndian))
        });
        ends.max()
    };
    Some(ImageHeader { version: None, min_file_len: end_of_sections().unwrap_or(0), payload: None })
}
