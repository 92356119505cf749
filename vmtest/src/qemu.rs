//! QEMU's command line.
//!
//! Every file and socket is passed as a descriptor. So no path needs quoting for QEMU's option
//! syntax, and a killed run leaves nothing on disk.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use kernbed_kernels::arch::Arch;
use serde_json::{Value, json};

use crate::accel::Accel;
use crate::vm::Vm;
use crate::wire;
use kernbed_kernels::cache::Cache;
use kernbed_kernels::child::{self, Tethered};
use kernbed_kernels::{Error, Result, fingerprint};

/// Shares take the upper half of the PCI bus for plugged devices.
pub const FIRST_SHARE_SLOT: usize = 16;
pub const MAX_SHARES: usize = 16;

/// The QEMU that `vm` asks for.
pub fn find(vm: &Vm) -> Result<PathBuf> {
    let model = &vm.kernel.arch.machine;
    let name = vm.qemu.as_deref().unwrap_or(Path::new(model.qemu));
    kernbed_kernels::search::find_program(name).ok_or_else(|| match vm.qemu {
        Some(_) => Error::infrastructure(format_args!("cannot find the QEMU {}", name.display()))
            .help("correct or unset KERNBED_QEMU, or vm.qemu in kernbed.toml"),
        None => {
            Error::infrastructure(format_args!("QEMU is not installed: there is no {} in PATH", model.qemu))
                .help(format_args!(
                    "sudo apt-get install {}, or name one with KERNBED_QEMU",
                    model.qemu_packages
                ))
        }
    })
}

/// A QEMU to run.
pub struct Qemu {
    pub program: PathBuf,
    /// Whether its emulator may give each CPU a thread. In 7.2, one CPU can go on running its
    /// translation of an instruction that another has rewritten. Attaching a probe rewrites the
    /// kernel by way of a breakpoint, so the guest then dies of `Oops: int3`. 10.0 does not do that.
    threads_are_safe: bool,
}

impl Qemu {
    pub fn has_a_thread_for_each_cpu(&self, accel: Accel) -> bool {
        accel == Accel::Kvm || self.threads_are_safe
    }

    pub fn new(program: PathBuf, cache: &Cache) -> Self {
        let note = format!("qemu-{}", fingerprint::key([fingerprint::of_path(&program)]));
        let ask = || {
            let mut command = Command::new(&program);
            command.arg("--version");
            let major: u32 =
                child::run(command, || {}).ok()?.split_once("version ")?.1.split('.').next()?.parse().ok()?;
            let _ = cache.remember(&note, &major);
            Some(major)
        };
        Self { threads_are_safe: cache.recall(&note).or_else(ask).is_some_and(|major| major >= 10), program }
    }
}

/// The arguments that shape the booted kernel, and so its snapshot.
pub fn shape(qemu: &Qemu, vm: &Vm, arch: &Arch, accel: Accel) -> Vec<String> {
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
    ]);
    if vm.gdb {
        kernel_args.push("nokaslr");
    }
    kernel_args.extend(vm.kernel_args.iter().map(String::as_str));
    let threads = if qemu.has_a_thread_for_each_cpu(accel) { "" } else { ",thread=single" };
    let (accel_name, cpus, memory) =
        (format!("{accel}{threads}"), vm.cpus.to_string(), format!("{}M", vm.memory_mib));
    let board = format!("{},memory-backend=ram", model.board);
    let cpu = if accel == Accel::Kvm { "host" } else { model.emulated_cpu };
    let port = format!("virtserialport,chardev=port,name={}", wire::PORT_NAME);
    let args = [
        &["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"][..],
        &["-accel", &accel_name, "-smp", &cpus, "-m", &memory],
        &["-machine", &board, "-cpu", cpu],
        &["-serial", "chardev:console", "-mon", "chardev=qmp,mode=control"],
        &["-device", "virtio-serial-pci,addr=2,max_ports=2,disable-legacy=on", "-device", &port],
        &[
            "-device",
            "pci-bridge,id=plugged,addr=4,chassis_nr=1,shpc=off,mem-reserve=2M,pref64-reserve=2M,io-reserve=0",
        ],
        &["-append", &kernel_args.join(" ")],
    ];
    args.concat().into_iter().map(str::to_owned).collect()
}

/// The device of share `index`. QEMU will neither save nor restore a machine that has one.
pub fn share_device(index: usize) -> Value {
    let (tag, slot) = (wire::share_tag(index), format!("{:x}", FIRST_SHARE_SLOT + index));
    json!({ "driver": "vhost-user-fs-pci", "chardev": tag, "tag": tag, "bus": "plugged", "addr": slot })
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
    pub fn memory(&mut self, file: impl Into<OwnedFd>, mib: u64) {
        let fd = self.pass(file);
        self.command
            .arg("-object")
            .arg(format!("memory-backend-file,id=ram,size={mib}M,share=on,mem-path=/proc/self/fd/{fd}"));
    }

    /// `option` is `-kernel` or `-initrd`.
    pub fn file(&mut self, option: &str, file: impl Into<OwnedFd>) {
        let fd = self.pass(file);
        self.command.arg(option).arg(format!("/proc/self/fd/{fd}"));
    }

    pub fn socket(&mut self, id: &str, connected: impl Into<OwnedFd>) {
        let fd = self.pass(connected);
        self.command.arg("-chardev").arg(format!("socket,id={id},fd={fd}"));
    }

    /// Connects share `index` to its server.
    pub fn share(&mut self, index: usize, connection: OwnedFd) {
        self.socket(&wire::share_tag(index), connection);
    }

    /// Makes the network, without its device.
    pub fn network(&mut self) {
        self.command.args(["-netdev", "user,id=net,ipv6=off"]);
    }

    pub fn device(&mut self, device: &Value) {
        self.command.arg("-device").arg(device.to_string());
    }

    pub fn gdb(&mut self, listener: impl Into<OwnedFd>) {
        let fd = self.pass(listener);
        self.command
            .arg("-chardev")
            .arg(format!("socket,id=gdb,fd={fd},server=on,wait=off"))
            .args(["-gdb", "chardev:gdb"]);
    }

    pub fn args(&mut self, args: &[&str]) {
        self.command.args(args);
    }

    pub fn await_snapshot(&mut self) {
        self.command.args(["-incoming", "defer"]);
    }

    pub fn spawn(mut self, vm: &Vm) -> std::io::Result<Tethered> {
        self.command.args(&vm.qemu_args);
        Tethered::spawn(self.command, self.passed, libc::SIGKILL)
    }
}
