//! Works out what the init must add to an idle kernel for it to feel like the user's machine.

mod visible_paths;

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use self::visible_paths::folder_in;
use crate::secrets::Hidden;
use crate::vm::is_module_file;

pub use self::visible_paths::is_of_the_system;
use kernbed_kernels::cache::Cache;
use kernbed_kernels::files::{entries_of, name_of};
use kernbed_kernels::{Headers, Kernel, OwnModules, Root};
use kernbed_messages::{Context, Error, Result};

use self::visible_paths::is_the_guests;
use crate::disk::{self, CheckedDisk, Drive};
use crate::dump::DumpFile;
use crate::vm::Vm;
use crate::wire::{self, Bytes, Job, Link, Module, Setup};
use crate::{etc_files, qemu, wrong_arch};

/// The parts of a [`Vm`] that name files, checked and made absolute.
pub struct Plan {
    writable: Vec<PathBuf>,
    pub hidden: Hidden,
    modules: Vec<Module>,
    root: Option<Root>,
    /// What keeps its path under that root.
    in_reach: Vec<PathBuf>,
    disks: Vec<CheckedDisk>,
    headers: Option<Headers>,
    pub dump: Option<Arc<DumpFile>>,
    /// Those whose modules have been built, and their copies.
    pub module_folders: Vec<PathBuf>,
    _built: Vec<OwnModules>,
}

impl Plan {
    pub fn new(vm: &Vm, cache: &Cache) -> Result<Self> {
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
        vm.root.as_deref().map_or(Ok(()), Root::check_name)?;
        let disks = disk::checked(&vm.disks, &writable)?;
        let images: Vec<_> = disks.iter().filter_map(CheckedDisk::image).collect();
        Ok(Self {
            dump: vm.dump.as_deref().map(|file| DumpFile::check(file, &images)).transpose()?.map(Arc::new),
            module_folders: Vec::new(),
            hidden: Hidden::but_for(&vm.exposed),
            disks,
            headers: None,
            _built: Vec::new(),
            writable,
            modules: checked_modules(&vm.modules)?,
            root: None,
            // The kernel's modules are in the cache, and so is what kernbed builds for a suite.
            in_reach: vm.in_reach.iter().cloned().chain([cache.root().into()]).collect(),
        })
    }

    /// Gets what differs from kernel to kernel: its root, its headers, and the modules that are named by their source.
    pub fn fit_to(&mut self, kernel: &Kernel, vm: &Vm, cache: &Cache) -> Result<()> {
        let wanted = vm.kernel_options();
        if let Some(config) = Some(kernel).filter(|_| !wanted.is_empty()).and_then(Kernel::config)
            && let Some(missing) = wanted.iter().find(|option| config.get(option).is_none())
        {
            return Err(Error::infrastructure(format_args!(
                "kernel {} lacks CONFIG_{missing}",
                kernel.release()
            ))
            .help(format_args!(
                "--disk, --numa, --dump or --coverage needs it; for this machine, set {}",
                wanted.join(", ")
            )));
        }
        self.root = vm.resolve_root(cache, false)?;
        if vm.headers {
            let headers = self.headers.insert(kernel.headers(cache)?);
            self.in_reach.extend([headers.build.clone(), headers.source.clone()]);
        }
        for module in std::mem::take(&mut self.modules) {
            let path = Path::new(&module.name);
            if path.is_absolute() && path.is_dir() {
                let built = kernel.build_own_modules(cache, path)?;
                self.modules
                    .extend(built.files.iter().map(|file| Module { name: file.into(), ..module.clone() }));
                self.module_folders.extend([path.into(), built.source.clone()]);
                self._built.push(built);
            } else {
                if path.is_absolute() {
                    wrong_arch::check_module(path, kernel.arch())?;
                }
                self.modules.push(module);
            }
        }
        // The user's own build of a module may have other parameters than the kernel's.
        let is_of_our_own = |argument: &&str| {
            let name = argument.split('.').next().map(|name| format!("{name}.ko").replace('-', "_"));
            self.module_files().iter().any(|file| Some(name_of(file).replace('-', "_")) == name)
        };
        let mut arguments =
            vm.kernel_args.iter().flat_map(|words| words.split(' ')).filter(|it| !is_of_our_own(it));
        arguments.try_for_each(|argument| kernel.check_argument(argument))
    }

    pub fn module_files(&self) -> Vec<PathBuf> {
        self.modules
            .iter()
            .map(|module| PathBuf::from(&module.name))
            .filter(|path| path.is_absolute())
            .collect()
    }

    pub fn drives(&self, cache: &Cache) -> Result<Vec<Drive>> {
        self.disks.iter().map(|disk| disk.drive(cache)).collect()
    }

    /// Each folder to serve, and whether it is writable.
    pub fn shares(&self) -> impl Iterator<Item = (&Path, bool)> {
        [(Path::new("/"), false)].into_iter().chain(self.writable.iter().map(|dir| (dir.as_path(), true)))
    }

    /// Under another root, `job` is changed to find that root's programs.
    pub fn setup(&self, kernel: &Kernel, vm: &Vm, job: &mut Job) -> Result<Setup> {
        let working_dir = real(&job.cwd);
        let hides_it = |place: &PathBuf| working_dir.starts_with(real(place));
        if let Some(place) = self.disks.iter().filter_map(CheckedDisk::place).find(hides_it) {
            return Err(Error::usage(format_args!(
                "a disk on {} would hide the working directory",
                place.display()
            ))
            .help("mount it elsewhere, or start in another folder"));
        }
        if let Some(dir) = self.writable.iter().chain([&working_dir]).find(|dir| self.hidden.has(dir)) {
            return Err(Error::usage(format_args!(
                "{} is a store of credentials, which a guest does not see",
                dir.display()
            ))
            .help("use another folder, or let it in with --expose"));
        }
        let needed = match &self.root {
            Some(root) => {
                job.found = None;
                add_usual_folders_to_path(job);
                self.needed_under(root, job)
            }
            None => self.needed_in_temporary_folders(kernel, job),
        };
        let name = Path::new(&job.argv[0]);
        if let Some(program) =
            job.found.as_deref().or(Some(name).filter(|name| name.components().count() > 1))
        {
            let is_the_hosts =
                |path: &Path| self.root.is_none() || needed.iter().any(|shown| path.starts_with(shown));
            wrong_arch::check_program(
                &job.cwd.join(program).components().collect::<PathBuf>(),
                kernel.arch(),
                is_the_hosts,
            )?;
        }
        let mut entropy = vec![0; 64];
        File::open("/dev/urandom")
            .and_then(|mut random| random.read_exact(&mut entropy))
            .cannot("read /dev/urandom")?;
        Ok(Setup {
            unix_nanos: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
            entropy: Bytes(entropy),
            writable: self.writable.clone(),
            needed,
            root: self.root.as_ref().map(|root| root.dir().into()),
            links: self.links(kernel, vm),
            modules_dir: kernel.modules_dir(),
            modules: self.modules.clone(),
            covered_modules: Vec::new(),
            network: vm.network,
            runtime_dir: folder_in(job, "XDG_RUNTIME_DIR").filter(|dir| dir.starts_with("/run")),
            files: etc_files::of_guest(&self.hidden, |path| {
                self.root.as_ref().map_or(path.into(), |root| root.on_host(path))
            }),
            stand_ins: self.hidden.stand_ins.clone(),
            disks: self.disks.iter().map(CheckedDisk::place).collect(),
            is_debugged: vm.gdb,
            is_dumped: self.dump.is_some(),
        })
    }

    fn links(&self, kernel: &Kernel, vm: &Vm) -> Vec<Link> {
        let real = |dir: &Path| self.root.as_ref().map_or_else(|| real(dir), |root| root.real(dir));
        let link =
            |dir: &str, name: &str, target: PathBuf| Link { path: real(dir.as_ref()).join(name), target };
        let release = kernel.release();
        let mut links = vec![link("/lib/modules", release, kernel.modules_dir())];
        if let Some(Headers { build, source, .. }) = &self.headers {
            // The kernel's entry in the cache is shared, so the guest gets a folder of its own.
            let folder = links.remove(0).path;
            let own = [("build", build), ("source", source)].map(|(name, dir)| (name.into(), dir.clone()));
            let of_kernel = entries_of(&kernel.modules_dir())
                .into_iter()
                .filter_map(|path| Some((path.file_name()?.to_owned(), path)));
            links.extend(of_kernel.chain(own).map(|(name, target)| Link { path: folder.join(name), target }));
        }
        links.extend(kernel.config_file().map(|config| link("/boot", &format!("config-{release}"), config)));
        let modprobe = Path::new("/sbin/modprobe");
        if !self.root.as_ref().map_or_else(|| modprobe.exists(), |root| root.has(modprobe)) {
            links.push(link("/sbin", "modprobe", "/proc/1/exe".into()));
        }
        if vm.network {
            links.push(link("/etc", "resolv.conf", Path::new(wire::GUEST_MARKER).join("resolv.conf")));
        }
        links
    }
}

/// The host's `PATH` may have none of them, as on NixOS.
fn add_usual_folders_to_path(job: &mut Job) {
    for pair in job.env.iter_mut().filter(|pair| pair.as_encoded_bytes().starts_with(b"PATH=")) {
        pair.push(":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    }
}

/// A module that is named twice is loaded once, and of two values for a parameter the kernel takes the later.
fn checked_modules(named: &[(OsString, String)]) -> Result<Vec<Module>> {
    let mut modules: Vec<Module> = Vec::new();
    for (name, parameters) in named {
        let text = name.to_string_lossy();
        if text.ends_with(".c") && Path::new(name).is_file() {
            return Err(
                Error::usage(format_args!("{text} is no module")).help("name the folder that it lies in")
            );
        }
        let name = match is_module_file(&text) {
            true => Path::new(name).canonicalize().map(PathBuf::into_os_string).map_err(|cause| {
                let error = Error::usage(format_args!("cannot find the module {text}")).detail(cause);
                error.help("name a .ko file or a folder; a space ends the path, and starts the parameters")
            })?,
            false => name.clone(),
        };
        match modules.iter_mut().find(|earlier| earlier.name == name) {
            Some(earlier) => earlier.parameters += &format!(" {parameters}"),
            None => modules.push(Module { name, parameters: parameters.clone(), named_as: text.into() }),
        }
    }
    Ok(modules)
}

fn writable_dir(dir: &Path) -> Result<PathBuf> {
    let refuse = |why: &dyn std::fmt::Display| {
        Error::usage(format_args!("cannot make {} writable", dir.display())).detail(why)
    };
    let real = dir.canonicalize().map_err(|cause| refuse(&cause).help("make the folder first"))?;
    if !real.is_dir() {
        return Err(refuse(&"it is not a folder").help("name the folder that holds it"));
    }
    if is_the_guests(&real) || real.parent().is_none() {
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
