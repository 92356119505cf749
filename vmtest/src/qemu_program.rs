//! Finds QEMU, and what its version can do.

use std::path::{Path, PathBuf};
use std::process::Command;

use kernbed_kernels::arch::Arch;
use kernbed_kernels::cache::Cache;
use kernbed_kernels::search::find_program;
use kernbed_kernels::{child, fingerprint};
use kernbed_messages::{Error, Result};

use crate::accel::Accel;
use crate::vm::Vm;

/// The first in which a PC's keyboard controller can be turned off.
const OLDEST: (u32, u32) = (7, 0);
/// Red Hat's distributions have only this one, which runs the host's architecture.
const RED_HATS: &str = "/usr/libexec/qemu-kvm";

/// A QEMU to run.
pub struct Qemu {
    /// Its file.
    pub program: PathBuf,
    /// `None` if it does not say.
    version: Option<(u32, u32)>,
}

/// The QEMU that `vm` asks for.
pub fn find(vm: &Vm) -> Result<PathBuf> {
    let arch = vm.kernel.arch();
    let model = &arch.machine;
    if let Some(name) = &vm.qemu {
        // One setting serves guests of several architectures, whose QEMUs lie side by side.
        let is_usual = Arch::ALL.iter().any(|known| name.ends_with(known.machine.qemu));
        let name = &if is_usual { name.with_file_name(model.qemu) } else { name.clone() };
        return find_program(name).ok_or_else(|| {
            Error::infrastructure(format_args!("cannot find the QEMU {}", name.display()))
                .help("correct or unset KERNBED_QEMU, or vm.qemu in kernbed.toml")
        });
    }
    let of_red_hat = || find_program(RED_HATS).filter(|_| !arch.is_foreign());
    find_program(model.qemu).or_else(of_red_hat).ok_or_else(|| {
        Error::infrastructure(format_args!("QEMU is not installed: there is no {} in PATH", model.qemu))
            .help(format_args!("sudo apt-get install {}, or name one with KERNBED_QEMU", model.qemu_packages))
    })
}

fn ask_version(program: &Path) -> Option<(u32, u32)> {
    let mut command = Command::new(program);
    command.arg("--version");
    let said = child::run(command, || {}).ok()?;
    let mut numbers =
        said.split_once("version ")?.1.split(['.', ' ', '\n']).map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

impl Qemu {
    /// Refuses one that is too old.
    pub fn new(program: PathBuf, cache: &Cache) -> Result<Self> {
        let note = format!("qemu-version-{}", fingerprint::key([fingerprint::of_path(&program)]));
        // A wrapper script stays the same when its QEMU is upgraded, so only a good answer is kept.
        let ask = || {
            let found = ask_version(&program)?;
            if found >= OLDEST {
                let _ = cache.remember(&note, &found);
            }
            Some(found)
        };
        let version = cache.recall(&note).or_else(ask);
        if let Some((major, minor)) = version.filter(|version| *version < OLDEST) {
            return Err(Error::infrastructure(format_args!("QEMU {major}.{minor} is too old"))
                .detail(format_args!("kernbed needs {}.{} or newer, and has found {}", OLDEST.0, OLDEST.1, program.display()))
                .help("use a newer system, such as Debian 12 or Ubuntu 24.04, or name another QEMU with KERNBED_QEMU"));
        }
        Ok(Self { program, version })
    }

    /// In 7.2, one emulated CPU can go on running its translation of an instruction that another has rewritten.
    /// Attaching a probe rewrites the kernel by way of a breakpoint, so the guest then dies of `Oops: int3`.
    /// 10.0 does not do that.
    pub fn has_a_thread_for_each_cpu(&self, accel: Accel) -> bool {
        accel == Accel::Kvm || self.version >= Some((10, 0))
    }

    /// Whether it has the fault that [`crate::garbled`] describes.
    pub fn may_garble_the_flags(&self, accel: Accel) -> bool {
        accel == Accel::Tcg && self.version.is_some_and(|version| version < (8, 0))
    }
}
