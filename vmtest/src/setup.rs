//! Works out what the init must add to an idle kernel for it to feel like the user's machine.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::qemu;
use crate::vm::Vm;
use crate::wire::{self, Bytes, Job, Link, Module, Setup};
use kernbed_kernels::Context;
use kernbed_kernels::Kernel;
use kernbed_kernels::{Error, Result};

/// The parts of a [`Vm`] that name files, checked and made absolute.
pub struct Plan {
    writable: Vec<PathBuf>,
    modules: Vec<Module>,
    network: bool,
}

impl Plan {
    pub fn new(vm: &Vm) -> Result<Self> {
        let mut writable = vm.writable.iter().map(|dir| writable_dir(dir)).collect::<Result<Vec<_>>>()?;
        writable.sort();
        writable.dedup_by(|inner, outer| inner.starts_with(outer));
        if writable.len() >= qemu::MAX_SHARES {
            return Err(Error::usage(format_args!(
                "at most {} folders can be writable",
                qemu::MAX_SHARES - 1
            ))
            .help("name a folder that holds several of them"));
        }
        let module = |(name, parameters): &(std::ffi::OsString, String)| {
            let text = name.to_string_lossy();
            let name = match is_module_file(&text) {
                true => Path::new(name).canonicalize().map(PathBuf::into_os_string).map_err(|cause| {
                    Error::usage(format_args!("cannot find the module {text}")).detail(cause)
                })?,
                false => name.clone(),
            };
            Ok(Module { name, parameters: parameters.clone() })
        };
        Ok(Self {
            writable,
            modules: vm.modules.iter().map(module).collect::<Result<_>>()?,
            network: vm.network,
        })
    }

    /// Each folder to serve, and whether it is writable.
    pub fn shares(&self) -> impl Iterator<Item = (&Path, bool)> {
        [(Path::new("/"), false)].into_iter().chain(self.writable.iter().map(|dir| (dir.as_path(), true)))
    }

    pub fn setup(&self, kernel: &Kernel, job: &Job) -> Result<Setup> {
        let link =
            |dir: &str, name: &str, target: PathBuf| Link { path: real(Path::new(dir)).join(name), target };
        let release = kernel.release();
        let mut links = vec![link("/lib/modules", release, kernel.modules_dir())];
        links.extend(kernel.config_file().map(|config| link("/boot", &format!("config-{release}"), config)));
        if !Path::new("/sbin/modprobe").exists() {
            links.push(link("/sbin", "modprobe", "/proc/1/exe".into()));
        }
        if self.network {
            links.push(link("/etc", "resolv.conf", Path::new(wire::GUEST_MARKER).join("resolv.conf")));
        }

        let temporary = job.env.iter().filter_map(|pair| pair.to_str()?.strip_prefix("TMPDIR="));
        let named = job.argv.iter().chain(self.modules.iter().map(|module| &module.name)).map(PathBuf::from);
        let mut needed = vec![job.cwd.clone(), kernel.modules_dir()];
        needed.extend(self.writable.iter().cloned().chain(temporary.map(PathBuf::from)).chain(named));
        needed.retain(|path| path.starts_with("/dev/shm") || path.starts_with("/tmp"));

        let mut entropy = vec![0; 64];
        File::open("/dev/urandom")
            .and_then(|mut random| random.read_exact(&mut entropy))
            .cannot("read /dev/urandom")?;
        Ok(Setup {
            unix_nanos: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
            entropy: Bytes(entropy),
            writable: self.writable.clone(),
            needed,
            links,
            modules_dir: kernel.modules_dir(),
            modules: self.modules.clone(),
            network: self.network,
        })
    }
}

/// Whether a module is named by its file. Any other name is for the kernel's own modules to find.
pub fn is_module_file(name: &str) -> bool {
    name.contains('/') || name.contains(".ko")
}

fn writable_dir(dir: &Path) -> Result<PathBuf> {
    let refuse = |why: &dyn std::fmt::Display| {
        Error::usage(format_args!("cannot make {} writable", dir.display())).detail(why)
    };
    let real = dir.canonicalize().map_err(|cause| refuse(&cause).help("make the folder first"))?;
    if !real.is_dir() {
        return Err(refuse(&"it is not a folder").help("name the folder that holds it"));
    }
    let guests_own =
        ["/proc", "/sys", "/dev"].iter().any(|own| real.starts_with(own)) && !real.starts_with("/dev/shm");
    if guests_own || real.parent().is_none() {
        return Err(refuse(&"the guest has its own root, /proc, /sys and /dev")
            .help("name the folders that need writing to"));
    }
    Ok(real)
}

/// `path` without symbolic links, as far as it exists. `/lib` often leads to `/usr/lib`.
fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => real(parent).join(name),
        _ => path.to_owned(),
    })
}
