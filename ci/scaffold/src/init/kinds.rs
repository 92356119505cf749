//! How each kind of test is recognised in a project, and what it needs in the settings and in CI.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use kernbed_kernels::content::folder_of;
use object::Endianness;
use object::elf::{EM_BPF, FileHeader64};
use object::read::elf::FileHeader;
use serde_json::{Value, json};

use super::project::{Project, join, lies_in};
use super::proposal::Proposal;
use super::scripts::{bats, build_folders, scripts};
use crate::workflow::PACKAGES_FOR_SELFTESTS;

const NOT_BUILT: &str = "there is no BPF object yet, so kernbed compiles *.bpf.c with its own flags; to test what your \
                         Makefile builds, run make, remove the new files, and run `kernbed init` again";
const PACKAGES_FOR_MAKE: [&str; 4] = ["clang", "libbpf-dev", "libelf-dev", "llvm"];

pub fn propose(project: &Project) -> Proposal {
    let mut proposal = Proposal::default();
    proposal.workflow.dir = project.in_repository("");
    for kind in [objects, go, pytest, cargo, modules, scripts, bats, build_folders] {
        kind(project, &mut proposal);
    }
    proposal
}

/// For a sentence: " in FOLDER/", unless that is the top.
fn place(folder: &str) -> String {
    if folder.is_empty() { String::new() } else { format!(" in {folder}/") }
}

/// The key `dir`, unless `folder` is the top.
fn dir_key(folder: &str) -> Option<(&'static str, Value)> {
    (!folder.is_empty()).then(|| ("dir", json!(folder)))
}

fn objects(project: &Project, proposal: &mut Proposal) {
    // A build with bpftool leaves each object twice.
    let mut files = project.files(|name| name.ends_with(".o") && !name.contains(".tmp."));
    files.retain(|file| is_bpf_object(&project.dir.join(file)));
    if files.is_empty() {
        files = project.files(|name| name.ends_with(".bpf.c"));
        let crates = Vec::from_iter(project.files(|name| name == "Cargo.toml").into_iter().map(folder_of));
        let of_crates =
            Vec::from_iter(files.extract_if(.., |file| crates.iter().any(|folder| lies_in(file, folder))));
        proposal.leave_out(
            &of_crates,
            "a crate's build script compiles its BPF programs, with flags that only it knows",
        );
        proposal.workflow.packages.extend(files.first().map(|_| "clang"));
        if !files.is_empty() && !project.files(|name| name == "Makefile").is_empty() {
            proposal.notes.push(NOT_BUILT.into());
        }
    }
    // Objects of two folders may have one name, so each folder is a suite.
    for folder in BTreeSet::from_iter(files.iter().copied().map(folder_of)) {
        let own: Vec<_> = files.iter().copied().filter(|file| folder_of(file) == folder).collect();
        let mut keys =
            vec![("kind", json!("verify")), ("objects", json!(patterns_of_objects(project, folder, &own)))];
        if project.ignores(own[0]) {
            keys.extend(build_of(own[0], project, proposal).map(|build| ("build", build)));
        }
        proposal.add_suite(&["objects", folder], format!("BPF programs{}", place(folder)), keys);
    }
}

/// The command that makes `object`, which git ignores and so a clone in CI lacks.
fn build_of(object: &str, project: &Project, proposal: &mut Proposal) -> Option<Value> {
    let mut folders = Path::new(folder_of(object)).ancestors().filter_map(Path::to_str);
    let Some(folder) = folders.find(|folder| project.has(&join(folder, "Makefile"))) else {
        proposal
            .notes
            .push(format!("git ignores {object}, so give its suite a `build` command that makes it in CI"));
        return None;
    };
    let build = if folder.is_empty() { json!(["make"]) } else { json!(["make", "-C", folder]) };
    if proposal.build.is_none() {
        let packages = PACKAGES_FOR_MAKE.join(", ");
        proposal.notes.push(format!(
            "for make, the workflow installs {packages}; add what else the Makefile needs to its `packages`"
        ));
        proposal.workflow.packages.extend(PACKAGES_FOR_MAKE);
        // The other tests may need more of the project than these objects.
        proposal.build = Some(if project.has("Makefile") { json!(["make"]) } else { build.clone() });
    }
    Some(build)
}

/// One that a little-endian kernel can load. Go's bpf2go makes each for both byte orders.
fn is_bpf_object(file: &Path) -> bool {
    let mut head = [0; size_of::<FileHeader64<Endianness>>()];
    File::open(file).and_then(|mut file| file.read_exact(&mut head)).is_ok()
        && FileHeader64::<Endianness>::parse(&head[..])
            .is_ok_and(|header| header.is_little_endian() && header.e_machine(Endianness::Little) == EM_BPF)
}

/// A pattern that matches just `files` of `folder`, so that new ones are found too. Or else those files.
fn patterns_of_objects(project: &Project, folder: &str, files: &[&str]) -> Vec<String> {
    let matches_just_those = |ending: &&str| {
        let matched = project.files(|name| name.ends_with(ending));
        matched.iter().filter(|file| folder_of(file) == folder).eq(files)
    };
    match [".bpf.o", "_bpfel.o", ".o", ".bpf.c"].into_iter().find(matches_just_those) {
        Some(ending) => vec![join(folder, &format!("*{ending}"))],
        None => files.iter().map(|file| (*file).into()).collect(),
    }
}

fn go(project: &Project, proposal: &mut Proposal) {
    let modules: Vec<_> = project.files(|name| name == "go.mod").into_iter().map(folder_of).collect();
    let module_of =
        |test| modules.iter().filter(|module| lies_in(test, module)).max_by_key(|module| module.len());
    let tested = BTreeSet::from_iter(
        project.files(|name| name.ends_with("_test.go")).into_iter().filter_map(module_of),
    );
    for folder in &tested {
        let keys =
            [("kind", json!("go"))].into_iter().chain(dir_key(folder)).chain(proposal.build_key()).collect();
        proposal.add_suite(&["go", folder], format!("Go tests{}", place(folder)), keys);
    }
    if let Some(folder) = tested.first() {
        let file = json!(project.in_repository(&join(folder, "go.mod")));
        proposal
            .workflow
            .steps
            .push(format!("- uses: actions/setup-go@v7\n  with:\n    go-version-file: {file}\n"));
    }
}

fn pytest(project: &Project, proposal: &mut Proposal) {
    let is_test =
        |name: &str| name.starts_with("test_") && name.ends_with(".py") || name.ends_with("_test.py");
    if project.files(is_test).is_empty() {
        return;
    }
    let mut keys = vec![("kind", json!("pytest"))];
    keys.extend(proposal.build_key());
    let mut step = String::from("- uses: actions/setup-python@v7\n  with:\n    python-version: \"3.x\"\n");
    step += &format!("- working-directory: {}\n  run: |\n", json!(join(".", &project.in_repository(""))));
    let mut python = String::from("python3");
    if let Some(environment) =
        [".venv", "venv"].into_iter().find(|name| project.has(&join(name, "pyvenv.cfg")))
    {
        python = join(environment, "bin/python");
        keys.push(("command", json!([python, "-m", "pytest"])));
        step += &format!("    python3 -m venv {environment}\n");
    }
    step += &format!("    {python} -m pip install pytest");
    for list in ["requirements.txt", "requirements-dev.txt", "requirements-test.txt"] {
        if project.has(list) {
            step += &format!(" -r {list}");
        }
    }
    if project.has("setup.py") || project.read("pyproject.toml").contains("[project]") {
        step += " -e .";
    }
    proposal.workflow.steps.push(step + "\n");
    proposal.add_suite(&["pytest"], "tests for pytest".into(), keys);
}

fn cargo(project: &Project, proposal: &mut Proposal) {
    let manifests = project.files(|name| name == "Cargo.toml");
    for folder in manifests.iter().copied().map(folder_of) {
        if manifests.iter().any(|other| folder_of(other) != folder && lies_in(folder, folder_of(other))) {
            continue;
        }
        let of_workspace = manifests.iter().filter(|manifest| lies_in(manifest, folder));
        let text: String = of_workspace.map(|manifest| project.read(manifest)).collect();
        let names: Vec<_> = text.lines().map(name_of_dependency).collect();
        let has_selftests = names.contains(&"kernbed");
        let (kind, what) =
            if has_selftests { ("kernbed", "kernbed tests") } else { ("libtest", "Cargo's tests") };
        if has_selftests {
            let place = place(folder);
            proposal.notes.push(format!("a plain #[test]{place} needs a second suite, of the kind libtest"));
        }
        if has_selftests || names.iter().any(|name| name.starts_with("libbpf")) {
            proposal.workflow.packages.extend(PACKAGES_FOR_SELFTESTS);
        }
        let keys =
            [("kind", json!(kind)), ("cargo", json!(["--workspace"]))].into_iter().chain(dir_key(folder));
        proposal.add_suite(&["cargo", folder], format!("{what}{}", place(folder)), keys.collect());
    }
}

/// The key that a line of a manifest starts with, or the name in `[dependencies.NAME]`.
fn name_of_dependency(line: &str) -> &str {
    let rest = line.split_once("dependencies.").map_or(line.trim_start(), |(_, rest)| rest);
    rest.split([' ', '=', '.', ']']).next().unwrap_or_default()
}

fn modules(project: &Project, proposal: &mut Proposal) {
    let builds_a_module =
        |line: &str| ["obj-m", "obj-$(CONFIG_"].iter().any(|start| line.trim_start().starts_with(start));
    let mut recipes = project.files(|name| name == "Kbuild" || name == "Makefile");
    recipes.retain(|recipe| project.read(recipe).lines().any(builds_a_module));
    let folders = BTreeSet::from_iter(recipes.into_iter().map(folder_of));
    // One that lies in another is built with that.
    for folder in folders.iter().filter(|it| !folders.iter().any(|other| other != *it && lies_in(it, other)))
    {
        if folder.contains(char::is_whitespace) {
            proposal
                .notes
                .push(format!("the module in {folder}/ is left out, as a module's path ends at a space"));
        } else {
            proposal.modules.push(if folder.is_empty() { ".".into() } else { join(".", folder) });
        }
    }
    if proposal.modules.is_empty() {
        return;
    }
    // The flag O marks a module from outside the kernel's tree.
    let keys = vec![("kind", json!("command")), ("command", json!(["grep", "(.*O.*)", "/proc/modules"]))];
    proposal.add_suite(&["loads"], format!("a module that must load: {}", proposal.modules.join(", ")), keys);
}
