//! The settings of a virtual machine.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kernbed_kernels::cache::{Cache, CacheSettings};
use kernbed_kernels::{Kernel, KernelSettings, Recipe, Root, Share};
use kernbed_messages::{Error, Result};

use crate::accel::Accel;
use crate::disk::Disk;

/// Which kernel to boot, and on what machine. Nothing is checked or fetched until a command runs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Vm {
    // The fields that are public are so for kernbed's other crates alone.
    #[doc(hidden)]
    pub kernel: KernelSettings,
    #[doc(hidden)]
    pub cache: CacheSettings,
    #[doc(hidden)]
    pub accel: Accel,
    #[doc(hidden)]
    pub qemu: Option<PathBuf>,
    #[doc(hidden)]
    pub cpus: u32,
    #[doc(hidden)]
    pub memory_mib: u64,
    #[doc(hidden)]
    pub kernel_args: Vec<String>,
    #[doc(hidden)]
    pub qemu_args: Vec<OsString>,
    #[doc(hidden)]
    pub modules: Vec<(OsString, String)>,
    #[doc(hidden)]
    pub writable: Vec<PathBuf>,
    #[doc(hidden)]
    pub exposed: Vec<OsString>,
    #[doc(hidden)]
    pub network: bool,
    #[doc(hidden)]
    pub cold: bool,
    #[doc(hidden)]
    pub allowed_faults: Vec<String>,
    #[doc(hidden)]
    pub boot_timeout: Duration,
    /// `None` is the best that the kernel has.
    #[doc(hidden)]
    pub share: Option<Share>,
    #[doc(hidden)]
    pub root: Option<OsString>,
    /// Whether the root that a guest of another architecture gets by default has LLVM's library.
    #[doc(hidden)]
    pub needs_llvm: bool,
    /// The host's files and folders that keep their paths under another root, beyond those of the command itself.
    #[doc(hidden)]
    pub in_reach: Vec<PathBuf>,
    #[doc(hidden)]
    pub disks: Vec<Disk>,
    #[doc(hidden)]
    pub numa_nodes: u32,
    /// Whether `/lib/modules/RELEASE/build` is there.
    #[doc(hidden)]
    pub headers: bool,
    /// Whether the kernel's debug package is fetched.
    #[doc(hidden)]
    pub symbols: bool,
    /// Where the memory of a kernel that has died goes.
    #[doc(hidden)]
    pub dump: Option<PathBuf>,
    /// With gdb, the kernel is stopped before the command starts.
    #[doc(hidden)]
    pub gdb_wait: bool,
    /// The files of gcov that are read after each test, by their paths in the build folder.
    #[doc(hidden)]
    pub counter_files: Vec<PathBuf>,
    /// Whether kmemleak, if the kernel has it, is asked after a suite's tests. That takes more than five seconds.
    #[doc(hidden)]
    pub looks_for_leaks: bool,
    /// Whether the lines of BPF programs and of the user's modules are covered.
    #[doc(hidden)]
    pub coverage: bool,
    pub(crate) gdb: bool,
    /// What `kernel` has come to, if that has been settled.
    resolved: Option<Arc<Kernel>>,
}

impl Default for Vm {
    fn default() -> Self {
        Self {
            kernel: KernelSettings::default(),
            accel: Accel::Auto,
            qemu: None,
            cpus: 2,
            memory_mib: 1024,
            kernel_args: Vec::new(),
            qemu_args: Vec::new(),
            modules: Vec::new(),
            writable: Vec::new(),
            exposed: Vec::new(),
            network: false,
            cold: false,
            share: None,
            root: None,
            needs_llvm: false,
            in_reach: Vec::new(),
            disks: Vec::new(),
            numa_nodes: 1,
            headers: false,
            symbols: false,
            dump: None,
            gdb_wait: false,
            counter_files: Vec::new(),
            looks_for_leaks: true,
            coverage: false,
            gdb: false,
            allowed_faults: Vec::new(),
            boot_timeout: Duration::from_secs(60),
            cache: CacheSettings::default(),
            resolved: None,
        }
    }
}

impl Vm {
    /// The defaults: apt's newest kernel, 2 CPUs, 1 GiB, no network, nothing writable.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies `KERNBED_KERNEL`, `KERNBED_ACCEL`, `KERNBED_QEMU` and `KERNBED_CACHE`, where they
    /// are set and not empty.
    pub fn with_env(mut self) -> Result<Self> {
        let var = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        if let Some(kernel) = var("KERNBED_KERNEL") {
            self = self.kernel(kernel);
        }
        self.qemu = var("KERNBED_QEMU").map(PathBuf::from).or(self.qemu);
        self.cache.dir = var("KERNBED_CACHE").map(PathBuf::from).or(self.cache.dir);
        if let Some(accel) = var("KERNBED_ACCEL") {
            self.accel =
                accel.to_string_lossy().parse().map_err(|e: Error| e.within("KERNBED_ACCEL is wrong"))?;
        }
        Ok(self)
    }

    /// The kernel: `apt:6.12`, `oci:REF`, `mainline:6.6`, `host`, a URL with `#sha256=…`, or the path of an
    /// image, a build tree, a source tree, a package or a folder of packages.
    pub fn kernel(mut self, kernel: impl Into<OsString>) -> Self {
        self.kernel.name = Some(kernel.into());
        self.resolved = None;
        self
    }

    /// The userland to run in, in place of the host's: a folder, `oci:REF` or `apt:SUITE`. The working directory,
    /// the writable folders and the command's own file keep their paths.
    pub fn root(mut self, root: impl Into<OsString>) -> Self {
        self.root = Some(root.into());
        self
    }

    /// How guest code is run.
    pub fn accel(mut self, accel: Accel) -> Self {
        self.accel = accel;
        self
    }

    /// The QEMU to run, in place of the one in `PATH`.
    pub fn qemu(mut self, program: impl Into<PathBuf>) -> Self {
        self.qemu = Some(program.into());
        self
    }

    /// The number of CPUs, from 1 to 255.
    pub fn cpus(mut self, count: u32) -> Self {
        self.cpus = count;
        self
    }

    /// The memory in MiB, from 128 up. The throwaway layer may take half of it.
    pub fn memory_mib(mut self, mib: u64) -> Self {
        self.memory_mib = mib;
        self
    }

    /// Adds to the kernel's command line.
    pub fn kernel_arg(mut self, arg: impl Into<String>) -> Self {
        self.kernel_args.push(arg.into());
        self
    }

    /// Adds one argument to QEMU's. The machine then boots cold every time, as a device may
    /// hold state that a snapshot cannot see.
    pub fn qemu_arg(mut self, arg: impl Into<OsString>) -> Self {
        self.qemu_args.push(arg.into());
        self
    }

    /// Loads a module before the command starts: one of the kernel's by name, a `.ko` file, or a folder with
    /// a module's source, whose path has a `/`. `parameters` may be empty.
    pub fn module(mut self, module: impl Into<OsString>, parameters: impl Into<String>) -> Self {
        self.modules.push((module.into(), parameters.into()));
        self
    }

    /// Lets the guest's writes under `dir` reach the host.
    pub fn writable(mut self, dir: impl Into<PathBuf>) -> Self {
        self.writable.push(dir.into());
        self
    }

    /// Lets the guest have a store of credentials, by a path with a `/` or a `.` in it, or a variable that holds a
    /// token, by its name. Otherwise those are hidden.
    pub fn expose(mut self, path_or_variable: impl Into<OsString>) -> Self {
        self.exposed.push(path_or_variable.into());
        self
    }

    /// Gives the guest an outbound IPv4 network.
    pub fn network(mut self, enabled: bool) -> Self {
        self.network = enabled;
        self
    }

    /// Boots the kernel for every command, instead of restoring a snapshot.
    pub fn cold(mut self, cold: bool) -> Self {
        self.cold = cold;
        self
    }

    /// Ignores kernel faults whose [title](crate::Fault::title) contains `text`, unless the kernel dies of them.
    pub fn allow_fault(mut self, text: impl Into<String>) -> Self {
        self.allowed_faults.push(text.into());
        self
    }

    /// How long a boot may make no progress. One that advances may take ten times as long. The default is a minute.
    pub fn boot_timeout(mut self, limit: Duration) -> Self {
        self.boot_timeout = limit;
        self
    }

    /// Where kernels and snapshots are kept, in place of `~/.cache/kernbed`.
    pub fn cache_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.cache.dir = Some(dir.into());
        self
    }

    /// The size to which the cache is trimmed when something is added. The default is 16 GiB.
    pub fn cache_limit_mib(mut self, mib: u64) -> Self {
        self.cache.limit_mib = mib;
        self
    }

    /// The archive that `apt:` kernels come from, in place of the one that apt is set up for.
    pub fn apt_archive(mut self, url: impl Into<String>) -> Self {
        self.kernel.apt_archive = Some(url.into());
        self
    }

    /// The keys that sign the archive, in place of those that apt trusts.
    pub fn apt_keyring(mut self, file: impl Into<PathBuf>) -> Self {
        self.kernel.apt_keyring = Some(file.into());
        self
    }

    /// Opens a socket for gdb, and boots without address randomisation so that symbols match.
    #[doc(hidden)]
    pub fn gdb(mut self, enabled: bool) -> Self {
        self.gdb = enabled;
        self
    }

    /// Settles which kernel every guest of this machine boots, whatever its name leads to later.
    #[doc(hidden)]
    pub fn resolved_kernel(mut self, kernel: Arc<Kernel>) -> Self {
        self.kernel.arch = Some(kernel.arch());
        self.resolved = Some(kernel);
        self
    }

    /// The same machine. If only its kernel's file can tell the architecture, that kernel has been settled.
    #[doc(hidden)]
    pub fn with_known_arch(self) -> Result<Self> {
        if !self.kernel.leaves_arch_open() {
            return Ok(self);
        }
        let kernel = self.resolve_kernel()?;
        Ok(self.resolved_kernel(kernel))
    }

    /// Whether its guests have another userland than the host's.
    #[doc(hidden)]
    pub fn has_another_root(&self) -> bool {
        self.root.is_some() || self.kernel.arch().is_foreign()
    }

    /// The kernel that has been settled, else the one that its name leads to now.
    #[doc(hidden)]
    pub fn resolve_kernel(&self) -> Result<Arc<Kernel>> {
        match &self.resolved {
            Some(kernel) => Ok(kernel.clone()),
            None => {
                let settings = KernelSettings { recipe: self.recipe(), ..self.kernel.clone() };
                Kernel::resolve(&settings, &Cache::open(&self.cache)?, false).map(Arc::new)
            }
        }
    }

    /// The userland of its guests, unless that is the host's.
    #[doc(hidden)]
    pub fn resolve_root(&self, cache: &Cache, update: bool) -> Result<Option<Root>> {
        match &self.root {
            Some(name) => Root::resolve(name, &self.kernel, cache, update).map(Some),
            None if self.has_another_root() => {
                Root::small(self.needs_llvm, &self.kernel, cache, update).map(Some)
            }
            None => Ok(None),
        }
    }

    /// How to build a kernel that has what this machine's devices need.
    #[doc(hidden)]
    pub fn recipe(&self) -> Recipe {
        let mut recipe = self.kernel.recipe.clone();
        recipe.options.extend(self.kernel_options());
        recipe
    }

    /// The options that a kernel needs for those devices, beyond those that every guest needs.
    pub(crate) fn kernel_options(&self) -> Vec<String> {
        let needs = [
            (!self.disks.is_empty(), &["BLOCK", "BLK_DEV", "VIRTIO_BLK"][..]),
            (self.disks.iter().any(|disk| matches!(disk, Disk::Blank { place: Some(_), .. })), &["EXT4_FS"]),
            (self.numa_nodes > 1, &["SMP", "NUMA", self.kernel.arch().images.numa_option]),
            (self.dump.is_some(), &["PROC_KCORE", "FW_CFG_SYSFS"]),
            (self.coverage, &["KALLSYMS", "PERF_EVENTS", "KPROBE_EVENTS"]),
        ];
        let wanted = needs.into_iter().filter(|(is_wanted, _)| *is_wanted);
        wanted.flat_map(|(_, options)| options).map(ToString::to_string).collect()
    }

    /// Whether one of its disks is an image that keeps the guest's writes. Only one guest at a time can have that.
    #[doc(hidden)]
    pub fn writes_to_an_image(&self) -> bool {
        let writable: Vec<_> = self.writable.iter().flat_map(|dir| dir.canonicalize()).collect();
        self.disks.iter().any(|disk| disk.keeps_writes(&writable))
    }

    /// Whether its guests can change nothing outside themselves, so that one cannot get in another's way.
    #[doc(hidden)]
    pub fn is_sealed(&self) -> bool {
        self.writable.is_empty() && !self.network && self.dump.is_none() && self.qemu_args.is_empty()
    }

    /// Whether its settings alone say what its guests are like, and no file or machine that they lead to.
    #[doc(hidden)]
    pub fn is_self_contained(&self) -> bool {
        let has_own_module = self.modules.iter().any(|(name, _)| is_module_file(&name.to_string_lossy()));
        self.is_sealed() && !has_own_module && !self.disks.iter().any(|disk| matches!(disk, Disk::Image(_)))
    }

    /// The memory of each NUMA node, in MiB.
    pub(crate) fn node_sizes(&self) -> Vec<u64> {
        let nodes = u64::from(self.numa_nodes);
        (0..nodes).map(|node| (self.memory_mib + node) / nodes).collect()
    }

    pub(crate) fn check(&self) -> Result<()> {
        let refuse = |what: String, help: &str| Err(Error::usage(what).help(help));
        if !(1..=255).contains(&self.cpus) {
            return refuse(format!("a guest cannot have {} CPUs", self.cpus), "give it 1 to 255");
        }
        if !(128..=1 << 20).contains(&self.memory_mib) {
            return refuse(
                format!("a guest cannot have {} MiB of memory", self.memory_mib),
                "give it 128M to 1T",
            );
        }
        if !(1..=self.cpus.min(16)).contains(&self.numa_nodes)
            || self.memory_mib < 64 * u64::from(self.numa_nodes)
        {
            return refuse(
                format!(
                    "a guest with {} CPUs and {} MiB cannot have {} NUMA nodes",
                    self.cpus, self.memory_mib, self.numa_nodes
                ),
                "give it 1 to 16 nodes, and for each of them a CPU and 64M",
            );
        }
        if self.coverage && (self.accel == Accel::Kvm || self.gdb) {
            return refuse(
                "--coverage needs an emulated guest that nothing else stops".into(),
                "leave out --accel kvm and --gdb",
            );
        }
        // Each CPU's watcher has a descriptor for every other CPU.
        if self.coverage && self.cpus > 16 {
            return refuse("--coverage can watch at most 16 CPUs".into(), "give it fewer");
        }
        if self.boot_timeout < Duration::from_secs(1) {
            return refuse("no kernel boots in less than a second".into(), "raise vm.boot-timeout");
        }
        if self.allowed_faults.iter().any(|text| text.trim().is_empty()) {
            return refuse(
                "an empty entry would allow every kernel fault".into(),
                "give a part of the fault's title",
            );
        }
        // The kernel cuts its command line at 2048 bytes without a word, and ours takes 250.
        if self.kernel_args.iter().map(|arg| arg.len() + 1).sum::<usize>() > 1700 {
            return refuse("the kernel arguments are too long".into(), "keep them under 1700 bytes");
        }
        Ok(())
    }
}

/// Whether a module is named by its file, or by the folder of its source. Any other name is for the kernel's own modules to find.
pub fn is_module_file(name: &str) -> bool {
    name.contains('/') || name.contains(".ko") || [".", ".."].contains(&name)
}
