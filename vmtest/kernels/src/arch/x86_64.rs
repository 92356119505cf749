//! x86-64, on QEMU's Q35 machine.

use std::fs::File;
use std::io::{BufRead, BufReader};

use super::{Arch, ImageHeader, Images, MachineModel, PciPorts, ReportWording};

pub static X86_64: Arch = Arch {
    name: "x86_64",
    debian_name: "amd64",
    elf_machine: object::elf::EM_X86_64.0,
    images: Images {
        folder: "x86",
        make_target: "bzImage",
        built: "arch/x86/boot/bzImage",
        boot_config: "CONFIG_SERIAL_8250=y\nCONFIG_SERIAL_8250_CONSOLE=y\nCONFIG_ACPI=y\n",
        console_option: "SERIAL_8250_CONSOLE",
        elf_boot_option: "PVH",
        read_header,
    },
    machine: MachineModel {
        qemu: "qemu-system-x86_64",
        qemu_packages: "qemu-system-x86 (on Fedora, qemu-system-x86-core)",
        // A Q35 routes interrupts by a table, where the older PC has a slow ACPI method. The devices
        // that are turned off would only be probed.
        board: "q35,i8042=off,vmport=off,sata=off,smbus=off",
        // Emulated, five-level paging and byte-wise string moves only cost time, and most real
        // machines lack the first and do not show the second.
        emulated_cpu: "max,la57=off,erms=off,fsrm=off",
        kernel_args: &[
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
        ],
        emulated_kernel_args: &[
            // Every emulated CPU reads the one host counter, but a descheduled one looks like drift.
            "tsc=reliable",
            // Emulation has no PMU, so no hard lock-up detector: our own NMI stands in for it.
            "unknown_nmi_panic",
        ],
        // Keeps the slots for plugging out of the firmware's tables, which spares the kernel their ACPI methods.
        no_hotplug: &["-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"],
        // The last two are the Q35's, as QEMU's docs/specs/acpi_pci_hotplug.rst lays them out.
        pci_ports: Some(PciPorts {
            config_address: 0xcf8,
            config_data: 0xcfc,
            eject_bus: 0xcd0,
            eject_slots: 0xcc8,
        }),
        cpu_virtualises,
    },
    reports: ReportWording {
        halted: "-- System halted",
        early_deaths: &["PANIC: early exception", "Unable to boot - please use"],
        traps: &[
            "general protection fault",
            "invalid opcode",
            "divide error",
            "stack segment",
            "double fault",
            "int3",
            "bounds",
            "alignment check",
            "Bad pagetable",
        ],
        program_counter: "RIP: ",
        helpers: &[
            "native_",
            "pv_",
            "read_tsc",
            "kvm_clock_",
            "x86_indirect_",
            "x86_return_",
            "srso_",
            "its_",
        ],
    },
};

fn cpu_virtualises() -> bool {
    let Ok(file) = File::open("/proc/cpuinfo") else { return false };
    // Only the first CPU's lines, as the whole file is slow to make on a large machine.
    let mut lines = BufReader::new(file).lines().map_while(Result::ok);
    let flags = lines.find(|line| line.starts_with("flags")).unwrap_or_default();
    flags.split(' ').any(|flag| flag == "vmx" || flag == "svm")
}

/// The set-up header of a `bzImage`, as Documentation/arch/x86/boot.rst lays it out.
fn read_header(head: &[u8]) -> Option<ImageHeader<'_>> {
    if head.len() < 0x250 || &head[0x202..0x206] != b"HdrS" {
        return None;
    }
    let little_endian = |offset: usize, len: usize| {
        head[offset..offset + len].iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))
    };
    let setup_len = (little_endian(0x1f1, 1) + 1) * 512;
    // The header counts the rest in units of 16 bytes, rounded up.
    let min_file_len = (setup_len + little_endian(0x1f4, 4) * 16).saturating_sub(15) as u64;
    let payload_start = setup_len + little_endian(0x248, 4);
    Some(ImageHeader {
        version: head.get(little_endian(0x20e, 2) + 0x200..),
        min_file_len,
        payload: payload_start..payload_start + little_endian(0x24c, 4),
    })
}
