//! QEMU's command line.
//!
//! Every file and socket is passed as a descriptor. So no path needs quoting for QEMU's option
//! syntax, and a killed run leaves nothing on disk.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::{Command, Stdio};

use kernbed_kernels::arch::Arch;
use kernbed_kernels::child::Tethered;
use kernbed_kernels::{Line, Share};
use serde_json::{Value, json};

use crate::accel::Accel;
use crate::disk::Drive;
use crate::qemu_program::Qemu;
use crate::secrets::Hidden;
use crate::vm::Vm;
use crate::{nine_p, share, wire};

/// Shares take the upper half of the PCI bus for plugged devices.
pub const FIRST_SHARE_SLOT: usize = 16;
pub const MAX_SHARES: usize = 16;

/// The arguments that shape the booted kernel, and so its snapshot.
pub fn shape(qemu: &Qemu, vm: &Vm, arch: &Arch, accel: Accel, line: Line) -> Vec<String> {
    let model = &arch.machine;
    let mut kernel_args = model.kernel_args.to_vec();
    if accel != Accel::Kvm {
        kernel_args.extend(model.emulated_kernel_args);
    }
    kernel_args.extend([
        // Reports reach the console, which is all that a dead kernel leaves us, and chatter does not.
        "loglevel=5",
        // With these a console line says when it was logged, and whether by the kernel.
        "console_msg_format=syslog",
        "printk.time=1",
        // Room for a burst of reports while the init waits for a CPU.
        "log_buf_len=1M",
        // A panic resets the machine at once, which ends QEMU.
        "panic=-1",
        // So that a hung guest can be asked what it is doing.
        "sysrq_always_enabled",
        // Otherwise KASAN's first report is its last, and one that is known hides all others.
        "kasan_multi_shot",
    ]);
    // For coverage, QEMU must know before it starts where the kernel's own code will be.
    if vm.gdb || vm.coverage {
        kernel_args.push("nokaslr");
    }
    kernel_args.extend(vm.coverage.then_some(wire::COVERAGE_ARGUMENT));
    kernel_args.extend(vm.kernel_args.iter().map(String::as_str));
    let threads = if qemu.has_a_thread_for_each_cpu(accel) { "" } else { ",thread=single" };
    let (accel_name, memory) = (format!("{accel}{threads}"), format!("{}M", vm.memory_mib));
    let (cpus, board) = match vm.numa_nodes {
        1 => (vm.cpus.to_string(), format!("{},memory-backend=ram0", model.board)),
        // The kernel warns of a socket that spans two nodes.
        _ => (format!("{0},sockets={0}", vm.cpus), model.board.into()),
    };
    let cpu = if accel == Accel::Kvm { "host" } else { model.emulated_cpu };
    let args = [
        &["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"][..],
        &["-accel", &accel_name, "-smp", &cpus, "-m", &memory],
        &["-machine", &board, "-cpu", cpu],
        &["-serial", "chardev:console", "-qmp", "chardev:qmp"],
        &[
            "-device",
            &format!("pci-bridge,id=plugged,addr={},chassis_nr=1,{}", wire::BRIDGE_SLOT, model.bridge),
        ],
        &["-append", &kernel_args.join(" ")],
    ];
    let mut args: Vec<_> = args.concat().into_iter().map(str::to_owned).collect();
    let (slot, name) = (wire::PORT_SLOT, wire::PORT_NAME);
    let devices = match line {
        Line::Virtio => vec![
            format!("virtio-serial-pci,addr={slot},max_ports=2,disable-legacy=on"),
            format!("virtserialport,chardev=port,name={name}"),
        ],
        Line::Serial => vec![format!("pci-serial,addr={slot},chardev=port")],
    };
    args.extend(devices.into_iter().flat_map(|device| ["-device".into(), device]));
    for node in (0..vm.numa_nodes).filter(|_| vm.numa_nodes > 1) {
        let [first, end] = [node, node + 1].map(|node| node * vm.cpus / vm.numa_nodes);
        args.extend(["-numa".into(), format!("node,memdev=ram{node},cpus={first}-{}", end - 1)]);
    }
    if vm.dump.is_some() {
        // The kernel leaves a note there, without which no debugger can read the dump.
        args.extend(["-device", "vmcoreinfo"].map(String::from));
    }
    args
}

pub fn disk_device(index: usize) -> Value {
    json!({
        "driver": "virtio-blk-pci", "drive": format!("disk{index}"), "serial": wire::disk_serial(index),
        "bus": "plugged", "addr": format!("{:x}", 2 + index), "disable-legacy": "on",
    })
}

/// The device of share `index`. QEMU will neither save nor restore a machine that has one for virtiofs, or a
/// mounted one for 9p.
pub fn share_device(share: Share, index: usize) -> Value {
    let (tag, slot) = (wire::share_tag(index), format!("{:x}", FIRST_SHARE_SLOT + index));
    match share {
        Share::Virtiofs => {
            json!({ "driver": "vhost-user-fs-pci", "chardev": tag, "tag": tag, "bus": "plugged", "addr": slot })
        }
        Share::NineP => json!({
            "driver": "virtio-9p-pci", "fsdev": tag, "mount_tag": tag, "bus": "plugged", "addr": slot, "disable-legacy": "on",
        }),
    }
}

/// The network's device, which is plugged too so that it needs no snapshot of its own.
pub fn network_device() -> Value {
    json!({
        "driver": "virtio-net-pci", "netdev": "net", "bus": "plugged", "addr": "1", "romfile": "", "disable-legacy": "on",
    })
}

/// A command line, and the descriptors that it names.
pub struct Invocation {
    command: Command,
    passed: Vec<OwnedFd>,
}

impl Invocation {
    /// `shape` is what [`shape`] gives.
    pub fn new(qemu: &Qemu, shape: Vec<String>) -> Self {
        let mut command = Command::new(&qemu.program);
        command.args(shape).stdin(Stdio::null()).stdout(Stdio::null());
        Self { command, passed: Vec::new() }
    }

    fn pass(&mut self, fd: impl Into<OwnedFd>) -> i32 {
        let fd = fd.into();
        let number = fd.as_raw_fd();
        self.passed.push(fd);
        number
    }

    /// Shared with the file servers, which read requests straight from it.
    pub fn memory(&mut self, node: usize, file: impl Into<OwnedFd>, mib: u64) {
        let fd = self.pass(file);
        self.command.arg("-object").arg(format!(
            "memory-backend-file,id=ram{node},size={mib}M,share=on,mem-path=/proc/self/fd/{fd}"
        ));
    }

    /// `option` is one that takes a path, such as `-kernel`.
    pub fn file(&mut self, option: &str, file: impl Into<OwnedFd>) {
        let fd = self.pass(file);
        self.command.arg(option).arg(format!("/proc/self/fd/{fd}"));
    }

    pub fn socket(&mut self, id: &str, connected: impl Into<OwnedFd>) {
        let fd = self.pass(connected);
        self.command.arg("-chardev").arg(format!("socket,id={id},fd={fd}"));
    }

    /// Has QEMU itself serve `dir` as share `index`, over 9p.
    pub fn serve(&mut self, index: usize, dir: File, writable: bool) {
        let (tag, fd, read_only) =
            (wire::share_tag(index), self.pass(dir), if writable { "off" } else { "on" });
        // With `none`, what the guest makes is the user's. `remap` keeps the files of different mounts apart.
        self.command.arg("-fsdev").arg(format!(
            "local,id={tag},path=/proc/self/fd/{fd}/.,security_model=none,multidevs=remap,readonly={read_only}"
        ));
    }

    /// For a QEMU that serves any folder.
    pub fn guard_shares(&mut self, hidden: &Hidden) -> std::io::Result<()> {
        share::drop_rights_of_root(&mut self.command);
        nine_p::guard(&mut self.command, hidden.entries.clone())
    }

    /// Opens disk `index`, without its device.
    pub fn drive(&mut self, index: usize, Drive { file, format, is_protected }: Drive) {
        let (fd, snapshot) = (self.pass(file), if is_protected { "on" } else { "off" });
        // A full disk on the host is then an error in the guest, where it would stop the machine.
        self.command.arg("-drive").arg(format!(
            "if=none,id=disk{index},file=/proc/self/fd/{fd},format={format},snapshot={snapshot},werror=report"
        ));
    }

    pub fn gdb(&mut self, listener: impl Into<OwnedFd>) {
        let fd = self.pass(listener);
        self.args(&["-chardev", &format!("socket,id=gdb,fd={fd},server=on,wait=off"), "-gdb", "chardev:gdb"]);
    }

    pub fn args(&mut self, args: &[&str]) {
        self.command.args(args);
    }

    pub fn spawn(mut self, vm: &Vm) -> std::io::Result<Tethered> {
        self.command.args(&vm.qemu_args);
        Tethered::spawn(self.command, self.passed, libc::SIGKILL)
    }
}
