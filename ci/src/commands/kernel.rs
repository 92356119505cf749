//! `kernbed kernel`: the kernels in the cache.

use std::ffi::OsString;
use std::path::PathBuf;

use indicatif::{HumanBytes, HumanDuration};
use kernbed_kernels::Kernel;
use kernbed_kernels::arch::Arch;
use kernbed_kernels::cache::Cache;
use kernbed_messages::Result;
use kernbed_messages::notice::print;
use kernbed_runner::kernel::{leave, snapshot_of};
use kernbed_runner::settings::{BuildKeys, VmFlags};
use kernbed_runner::{Invocation, Purpose};
use kernbed_vm::{Vm, internal};

const FETCH_EXAMPLES: &str = "\
Examples:
  kernbed kernel fetch                     the kernel that tests would use
  kernbed kernel fetch apt:6.1 apt:6.12    two, to have them offline
  kernbed kernel fetch --arch arm64        all that an arm64 guest needs
  kernbed kernel fetch --update apt:6.12   move on to the newest 6.12";

const BUILD_NOTES: &str = "\
It prints the kernel's release and its folder, which -k takes. The configuration is a lean one, with
what the suites of kernbed.toml require. ccache is used if it is installed, and LLVM and CC are heeded.

Examples:
  kernbed kernel build ~/linux
  LLVM=1 kernbed kernel build ~/linux --debug --fragment mine.config";

/// Fetch, build, list and remove kernels
#[derive(clap::Subcommand)]
pub enum Command {
    /// Get kernels into the cache
    #[command(after_help = FETCH_EXAMPLES)]
    Fetch {
        /// The kernels [default: the one that the settings name]
        #[arg(value_name = "K")]
        kernels: Vec<OsString>,
        /// Get this userland too, or only it if no kernel is named [default: vm.root]
        #[arg(long, value_name = "ROOT")]
        root: Option<OsString>,
        /// Look apt:, oci: and mainline: names up again, instead of keeping what they first resolved to
        #[arg(long)]
        update: bool,
        #[command(flatten)]
        config: ConfigAndArch,
    },
    /// Build a source tree, without writing to it
    #[command(after_help = BUILD_NOTES)]
    Build {
        /// The kernel's source
        #[arg(value_name = "DIR")]
        tree: PathBuf,
        #[command(flatten)]
        config: ConfigAndArch,
        #[command(flatten)]
        build: BuildKeys,
    },
    /// Print a vmlinux.h, which has every type of a kernel
    #[command(after_help = "Example:\n  kernbed kernel types -k apt:6.12 > progs/vmlinux.h")]
    Types(Box<VmFlags>),
    /// Print the folder that `make -C` takes to build a module for a kernel
    #[command(
        after_help = "Example:\n  make -C \"$(kernbed kernel headers -k apt:6.12)\" M=\"$PWD\" modules"
    )]
    Headers {
        #[command(flatten)]
        vm: Box<VmFlags>,
        #[command(flatten)]
        build: BuildKeys,
    },
    /// Show the kernels in the cache
    #[command(after_help = "Example:\n  kernbed kernel list")]
    List(Config),
    /// Remove what can be rebuilt offline, and kernels that an update has superseded
    #[command(after_help = "Examples:\n  kernbed kernel gc\n  kernbed kernel gc --all")]
    Gc {
        /// Remove downloaded kernels too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        config: Config,
    },
}

#[derive(clap::Args)]
pub struct Config {
    /// The settings file, in place of the nearest kernbed.toml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ConfigAndArch {
    /// The architecture: x86-64 or arm64 [default: vm.arch, else this machine's]
    #[arg(long, value_parser = Arch::parse)]
    arch: Option<&'static Arch>,
    #[command(flatten)]
    config: Config,
}

impl Config {
    fn flags(&self) -> VmFlags {
        VmFlags { config: self.config.clone(), ..VmFlags::default() }
    }
}

impl ConfigAndArch {
    fn flags(&self) -> VmFlags {
        let mut flags = self.config.flags();
        flags.keys.arch = self.arch;
        flags
    }
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<u8> {
        let open = |flags: &VmFlags| -> Result<(Vm, Cache)> {
            let vm = invocation.settings(flags)?.with_one_kernel()?.vm;
            Cache::open(&vm.cache).map(|cache| (vm, cache))
        };
        match self {
            Self::Fetch { kernels, root, update, config } => {
                let (vm, cache) = open(&config.flags())?;
                let mut named = Vec::from_iter(kernels.into_iter().map(|name| vm.clone().kernel(name)));
                let mut for_root = vm.clone();
                if named.is_empty() && root.is_none() {
                    named.push(vm);
                } else {
                    for_root.root = root;
                }
                for vm in named {
                    let kernel = Kernel::resolve(&vm.kernel, &cache, update)?;
                    print(format_args!("{}\t{}", kernel.release(), kernel.dir().display()));
                    if kernel.arch().is_foreign() {
                        // Its guests need a root and an init of their own.
                        for_root.kernel.arch = Some(kernel.arch());
                        internal::init_program(&for_root.kernel, &cache)?;
                    }
                }
                if let Some(root) = for_root.resolve_root(&cache, update)? {
                    print(format_args!("root\t{}", root.dir().display()));
                }
            }
            Self::Build { tree, config, build } => {
                let mut request =
                    invocation.blank_request(invocation.settings(&config.flags())?, Purpose::Judge);
                // A wrong folder is refused before any suite is built.
                let content = snapshot_of(&tree, &request.settings.vm)?;
                if request.settings.name_tests() {
                    request.add_suites(invocation.suites(&request.settings)?)?;
                }
                let recipe = request.recipe_between(&content, &content)?;
                let name = tree.display().to_string();
                let recipe = build.apply(recipe);
                content.source.check_fragments(&content.id, &recipe)?;
                let kernel = content.source.build(&content.id, &recipe, &name, true)?.kernel;
                leave(content.source)?;
                kernel.check(request.settings.vm.share)?;
                print(format_args!("{}\t{}", kernel.release(), kernel.dir().display()));
            }
            Self::Types(flags) => print(kernbed_verify::types::header(Some(&open(&flags)?.0))?),
            Self::Headers { vm, build } => {
                let vm = build.build_kernel_of(open(&vm)?.0)?;
                print(vm.resolve_kernel()?.headers(&Cache::open(&vm.cache)?)?.build.display());
            }
            Self::List(config) => list(&open(&config.flags())?.1),
            Self::Gc { all, config } => {
                let (_, cache) = open(&config.flags())?;
                let freed = cache.remove(|stored| all || kernbed_kernels::is_dispensable(&cache, stored))?;
                print(format_args!("freed {}; {} remain", HumanBytes(freed), HumanBytes(cache.size())));
            }
        }
        Ok(0)
    }
}

fn list(cache: &Cache) {
    let kernels = kernbed_kernels::list(cache);
    let width = kernels.iter().map(|kernel| kernel.release.len()).max().unwrap_or(0);
    for kernel in &kernels {
        let age = format!("{} ago", HumanDuration(kernel.used.elapsed().unwrap_or_default()));
        print(format_args!(
            "{:width$}  {:>11}  {age:>15}  {}{}",
            kernel.release,
            HumanBytes(kernel.bytes).to_string(),
            kernel.arch.flag(),
            kernel.names.join(", ")
        ));
    }
    let (used, limit) = (HumanBytes(cache.size()), HumanBytes(cache.limit()));
    print(format_args!(
        "{} in {}: {used} of {limit}, snapshots included",
        match kernels.len() {
            1 => "1 kernel".into(),
            count => format!("{count} kernels"),
        },
        cache.root().display()
    ));
}
