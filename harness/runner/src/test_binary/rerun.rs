//! The command that runs a failed test of a test binary again.

use std::path::Path;
use std::sync::Arc;

use crate::agent_file::AgentFile;
use crate::console::flags_for_rerun;
use crate::flags::Typed;
use crate::options::Rerun;
use crate::settings::{VmFlags, cargo_process};

/// `runner` is the `kernbed run` that has been given the binary, if one has. `typed` are the binary's own flags.
pub fn of(agent: &AgentFile, runner: Option<&Typed>, typed: Typed) -> Rerun {
    let command = if cargo_process().is_some() { through_cargo(agent) } else { by_its_path(agent, runner) };
    Arc::new(move |test| {
        [command.clone(), vec!["--exact".into(), test.name.into()], flags_for_rerun(test, &typed)].concat()
    })
}

fn by_its_path(agent: &AgentFile, runner: Option<&Typed>) -> Vec<String> {
    let mut words = Vec::new();
    if let Some(typed) = runner {
        words =
            [vec!["kernbed".into(), "run".into()], typed.words_of::<VmFlags>(&["gdb"]), vec!["--".into()]]
                .concat();
    }
    words.push(agent.path.display().to_string());
    words
}

fn through_cargo(agent: &AgentFile) -> Vec<String> {
    let mut words = vec!["cargo", "test"];
    if let Some(arch) = agent.arch.filter(|arch| arch.is_foreign()) {
        words.extend(["--target", arch.tools.rust_target]);
    }
    if agent.path.iter().any(|part| part == "release") {
        words.push("--release");
    }
    let target = target_name(agent);
    words.extend(["-p", &agent.info.package, "--test", &target, "--"]);
    words.into_iter().map(Into::into).collect()
}

/// Cargo tells us the target's name only with `_` for every `-`.
fn target_name(AgentFile { info, .. }: &AgentFile) -> String {
    let manifest =
        std::fs::read_to_string(Path::new(&info.manifest_dir).join("Cargo.toml")).unwrap_or_default();
    let mut declared = manifest.split("[[test]]").skip(1).flat_map(|table| table.split(['"', '\'']));
    declared.find(|name| name.replace('-', "_") == info.suite).unwrap_or(&info.suite).to_owned()
}
