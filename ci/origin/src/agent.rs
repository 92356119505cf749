//! The command is the agent of the suites that have none of their own. This gives a build of it that a guest can run.
//!
//! For another architecture, it is built from the source that it came from, without its subcommands. A packaged command
//! has such builds in it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use kernbed_kernels::cache::{Cache, Entry};
use kernbed_kernels::{CrossCompiler, CrossLibraries, cross, fingerprint};
use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_runner::AgentFile;
use kernbed_runner::suite::Linking;
use kernbed_vm::Vm;

use crate::packaged::PACKAGED;
use crate::source::{Origin, PACKAGE};

const PROGRAM: &str = "bin/kernbed";

/// The build for the guests of `vm`, whose architecture must be known.
pub fn command_as_agent(vm: &Vm, linking: Linking) -> Result<AgentFile> {
    let is_static = PACKAGED.is_some() && linking == Linking::StaticIfPossible;
    let (this_command, arch) = (AgentFile::of_this_process()?, vm.kernel.arch());
    let mut packaged = PACKAGED.iter().flat_map(|packaged| &packaged.agents);
    let packaged = packaged.find(|agent| agent.arch == arch.name && agent.is_static == is_static);
    if packaged.is_none() && !arch.is_foreign() {
        return Ok(this_command);
    }
    let cache = Cache::open(&vm.cache)?;
    // Each build of the command has its own, so that none is replaced while a guest runs it.
    let purpose = [PACKAGE, arch.name, &is_static.to_string(), &fingerprint::of_path(&this_command.path)];
    let entry = make_once(&cache, &purpose, |root| match packaged {
        Some(agent) => unpack(agent.program, root).cannot("write to the cache"),
        None => build(vm, &cache, root)
            .map_err(|error| error.within(format_args!("cannot build kernbed's agent for {arch}"))),
    })?;
    let mut agent = AgentFile::of(&entry.path().join(PROGRAM))?;
    if arch.is_foreign() && vm.root.is_some() && !is_static {
        agent.libraries = Some(CrossLibraries::fetch(&vm.kernel, &cache)?);
    }
    agent.entry = Some(entry);
    Ok(agent)
}

fn make_once(cache: &Cache, purpose: &[&str], make: impl FnOnce(&Path) -> Result<()>) -> Result<Entry> {
    let workshop = cache.workshop(purpose)?;
    let done = workshop.path().join("done");
    if !done.exists() {
        make(workshop.path())?;
        fs::write(done, "").cannot("write to the cache")?;
    }
    workshop.leave()
}

/// Writes `program` to `bin/` of `root`.
fn unpack(program: &[u8], root: &Path) -> std::io::Result<()> {
    let file = root.join(PROGRAM);
    fs::create_dir_all(root.join("bin"))?;
    fs::write(&file, program)?;
    fs::set_permissions(file, fs::Permissions::from_mode(0o755))
}

/// Installs it in `bin/` of `root`.
fn build(vm: &Vm, cache: &Cache, root: &Path) -> Result<()> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["install", "--locked", "--force", "--no-track", "--no-default-features", "--root"]).arg(root);
    match Origin::of_this_command() {
        Some(Origin::Path(top)) => cargo.arg("--path").arg(top.join("ci")),
        Some(Origin::Git { url, commit }) => {
            cargo.args(["--git", &url, PACKAGE]).args(commit.iter().flat_map(|commit| ["--rev", commit]))
        }
        None => {
            return Err(Error::infrastructure("the source that this command was built from is gone")
                .help("take the tarball of a release, or install kernbed from its git repository or from a checkout that stays"));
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
