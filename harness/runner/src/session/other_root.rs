//! Starts an agent under a root that may not have its libraries.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use kernbed_vm::internal::HOST_FILES;
use kernbed_vm::{Command, Vm};

use crate::agent_file::AgentFile;

/// A test binary is one of the programs that are to be tried in that root. The `kernbed` command only starts such
/// programs. So it gets its own loader and libraries, and runs in any root.
pub fn agent_command(agent: &AgentFile, vm: &Vm) -> Command {
    let is_this_command =
        || agent.tests.is_empty() && std::env::current_exe().is_ok_and(|own| own == agent.path);
    let libraries = match &agent.libraries {
        _ if vm.root.is_none() => None,
        Some(libraries) => Some((libraries.loader(), vec![libraries.folder()])),
        None => is_this_command().then(own_libraries).flatten(),
    };
    let Some((loader, folders)) = libraries else { return Command::new(&agent.path) };
    let mut command = Command::new(on_host(&loader));
    let folders: Vec<_> = folders.iter().map(|dir| on_host(dir)).collect();
    command.arg("--library-path").arg(folders.join(":".as_ref())).arg(on_host(&agent.path));
    command
}

fn on_host(path: &Path) -> OsString {
    [HOST_FILES.as_ref(), path.as_os_str()].join("".as_ref())
}

/// The loader of this process, and the folders of its libraries. `None` if it is linked statically.
fn own_libraries() -> Option<(PathBuf, Vec<PathBuf>)> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let files = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let name = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let libraries: Vec<_> = files.filter(|file| name(file).contains(".so")).collect();
    let loader = libraries.iter().find(|file| name(file).starts_with("ld-"))?;
    let mut folders: Vec<PathBuf> =
        libraries.iter().filter_map(|file| file.parent()).map(Into::into).collect();
    folders.dedup();
    Some((loader.into(), folders))
}
