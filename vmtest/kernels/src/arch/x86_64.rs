//! x86-64, on QEMU's Q35 machine.

use std::fs::File;
use std::io::{BufRead, BufReader};

use super::{Arch, ImageHeader, Images, MachineModel, PciPorts, ReportWording, Tools, little_endian};

pub static X86_64: Arch = Arch {
    name: "x86_64",
    common_name: "x86-64",
    debian_name: "amd64",
    elf_machine: object::elf::EM_X86_64.0,
    tools: Tools {
        triple: "x86_64-linux-gnu",
        rust_target: "x86_64-unknown-linux-gnu",
        compiler_packages: ["gcc-x86-64-linux-gnu", "libc6-dev-amd64-cross"],
        loader: "ld-linux-x86-64.so.2",
        ubuntu_archive: "http://archive.ubuntu.com/ubuntu",
    },
    images: Images {
        folder: "x86",
        make_target: "bzImage",
        built: "arch/x86/boot/bzImage",
        boot_config: "CONFIG_SERIAL_8250=y\nCONFIG_SERIAL_8250_CONSOLE=y\nCONFIG_ACPI=y\n",
        lean_config: "CONFIG_HYPERVISOR_GUEST=y\nCONFIG_KVM_GUEST=y\nCONFIG_KERNEL_GZIP=y\nCONFIG_UNWINDER_ORC=y\n",
        console_option: "SERIAL_8250_CONSOLE",
        bus_options: &[],
        numa_option: "ACPI_NUMA",
        elf_boot_option: Some("PVH"),
        own_flavours: &[],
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
        // The machine plugs devices in through ACPI, so the bridge needs no controller of its own.
        bridge: "shpc=off,mem-reserve=2M,pref64-reserve=2M,io-reserve=0",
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
        halted: Some("-- System halted"),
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
        equivalents: &[],
        impossible_address: None,
        program_counter: "RIP: ",
        return_address: None,
        interrupt_entry: None,
        syscall_prefix: "__x64_",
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
    if head.get(0x202..0x206)? != b"HdrS" {
        return None;
    }
    let setup_len = (little_endian(head, 0x1f1, 1)? + 1) * 512;
    // The header counts the rest in units of 16 bytes, rounded up.
    let min_file_len = (setup_len + little_endian(head, 0x1f4, 4)? * 16).saturating_sub(15) as u64;
    let payload_start = setup_len + little_endian(head, 0x248, 4)?;
    Some(ImageHeader {
        version: head.get(little_endian(head, 0x20e, 2)? + 0x200..),
        min_file_len,
        payload: Some(payload_start..payload_start + little_endian(head, 0x24c, 4)?),
    })
}
