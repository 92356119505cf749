//! What gdb needs of a guest: its symbols, and that it stays when it has died.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Instant;

use kernbed_kernels::Symbols;
use kernbed_messages::notice;

use crate::fault::Fault;
use crate::guest::{Arrival, Guest, Note};
use crate::wire::Section;

/// In the folder of gdb's socket: the commands that load the symbols.
const SCRIPT: &str = "symbols.gdb";

pub fn for_shell(text: impl AsRef<Path>) -> String {
    shlex::try_quote(&text.as_ref().to_string_lossy()).unwrap_or_default().into_owned()
}

/// `None` for a path that would end the line, and so add a command.
fn for_gdb(file: &Path) -> Option<String> {
    let text = file.to_str().filter(|text| !text.contains(char::is_control))?;
    Some(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
}

pub fn print_gdb_line(dir: &Path, symbols: &Symbols) {
    // A module may have killed the kernel before the init could say where it lies.
    if !dir.join(SCRIPT).exists() {
        write_gdb_script(dir, &[], symbols, dir);
    }
    let target = for_shell(format!("target remote {}", dir.join("gdb").display()));
    let gdb = if symbols.arch.is_foreign() { "gdb-multiarch" } else { "gdb" };
    notice::say(format_args!("attach with: {gdb} -x {} -ex {target}", for_shell(dir.join(SCRIPT))));
}

pub fn write_gdb_script(dir: &Path, sections: &[Section], symbols: &Symbols, working_dir: &Path) {
    // When it is read again, it must first forget the modules as they were.
    let mut script = String::from("symbol-file\n");
    script.extend(symbols.vmlinux.as_deref().and_then(for_gdb).map(|file| format!("file {file}\n")));
    let modules = BTreeSet::from_iter(sections.iter().map(|section| &section.module));
    // The names come from the guest, and must not become paths.
    for (number, module) in modules.into_iter().enumerate() {
        // The memory of the `.init` sections has been given back.
        let place_of = |name: &str| {
            let is_it = |section: &&Section| section.module == *module && section.name == name;
            sections.iter().find(is_it).filter(|_| !name.starts_with(".init")).map(|section| section.address)
        };
        let Some(bytes) = symbols.module_as_loaded(module, working_dir, place_of) else { continue };
        let copy = dir.join(format!("{number}.ko"));
        // gdb may still have the earlier copy open.
        let _ = fs::remove_file(&copy);
        let copy = fs::write(&copy, bytes).ok().and_then(|()| for_gdb(&copy));
        script.extend(copy.map(|file| format!("add-symbol-file {file}\n")));
    }
    // gdb then only lacks the symbols.
    let _ = fs::write(dir.join(SCRIPT), script);
}

/// Keeps a guest whose kernel has died, until gdb or the user ends it, or the deadline passes.
pub fn hold(guest: &mut Guest, faults: &[Fault], deadline: Option<Instant>) {
    if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
        return;
    }
    for fault in faults {
        notice::say(format_args!("kernel fault: {}", fault.title()));
    }
    notice::say("the kernel has died, and is held for gdb; `kill` there or Ctrl-C here ends it");
    let ends_it =
        |arrival| matches!(arrival, Arrival::Closed | Arrival::Note(Note::Kill | Note::Signalled(_)));
    while !guest.receive(deadline).is_none_or(ends_it) {}
}
