//! The agent for suites that have none of their own. That is this command, unless the guest is of another
//! architecture. Then a small one is built from the source that this command came from.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use kernbed_kernels::cache::Cache;
use kernbed_kernels::notice::say;
use kernbed_kernels::{Context, CrossCompiler, CrossLibraries, cross, fingerprint};
use kernbed_runner::AgentFile;
use kernbed_vm::{Error, Result, Vm};

use crate::origin::Origin;

const PACKAGE: &str = "kernbed-plain-agent";

/// The one for the guests of `vm`, whose architecture must be known.
pub fn for_guests_of(vm: &Vm) -> Result<AgentFile> {
    let (this_command, arch) = (AgentFile::of_this_process()?, vm.kernel.arch());
    if !arch.is_foreign() {
        return Ok(this_command);
    }
    let cache = Cache::open(&vm.cache)?;
    // Each build of the command has its own, so that none is replaced while a guest runs it.
    let workshop = cache.workshop([PACKAGE, arch.name, &fingerprint::of_path(&this_command.path)])?;
    let (program, done) = (workshop.path().join("bin").join(PACKAGE), workshop.path().join("done"));
    if !done.exists() {
        build(vm, &cache, workshop.path())
            .map_err(|error| error.within(format_args!("cannot build kernbed's agent for {arch}")))?;
        fs::write(done, "").cannot("write to the cache")?;
    }
    let entry = workshop.leave()?;
    let mut agent = AgentFile::open(&program)?
        .ok_or_else(|| Error::infrastructure(format_args!("{} is no agent", program.display())))?;
    agent.libraries = vm.root.is_some().then(|| CrossLibraries::fetch(&vm.kernel, &cache)).transpose()?;
    agent.entry = Some(entry);
    Ok(agent)
}

/// Installs it in `bin/` of `root`.
fn build(vm: &Vm, cache: &Cache, root: &Path) -> Result<()> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["install", "--locked", "--force", "--no-track", "--root"]).arg(root);
    match Origin::of_this_command() {
        Origin::Path(top) => cargo.arg("--path").arg(top.join("harness/plain-agent")),
        Origin::Git { url, commit } => {
            cargo.args(["--git", &url, PACKAGE]).args(commit.iter().flat_map(|commit| ["--rev", commit]))
        }
        Origin::Registry => {
            return Err(Error::infrastructure("the source that this command was built from is gone")
                .help("install kernbed again, from its git repository or from a checkout that stays"));
        }
    };
    let arch = vm.kernel.arch();
    cross::check_rust_target(arch, root)?;
    let compiler = CrossCompiler::prepare(&vm.kernel, cache)?;
    let objects = cache.workshop([PACKAGE, arch.name])?;
    cargo.args(["--target", arch.tools.rust_target, "--target-dir"]).arg(objects.path().join("target"));
    // The flags of the user's own crates are not for this one.
    cargo.envs(compiler.variables_for_cargo()).env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    cargo.current_dir(root).stdin(Stdio::null()).stdout(std::io::stderr());

    say(format_args!("building kernbed's agent for {arch} once, which can take some minutes"));
    let status = cargo.status().cannot("run cargo")?;
    objects.leave()?;
    if !status.success() {
        return Err(Error::infrastructure(format_args!("`cargo install` failed ({status})")));
    }
    Ok(())
}
