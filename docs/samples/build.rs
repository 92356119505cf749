//! Takes every block of C and of Rust from the README and the manual.
//!
//! A block of C is the file that the text before it names. A block of Rust that is no whole test is
//! compiled as the body of a function.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn main() -> std::io::Result<()> {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("set by Cargo")).join("samples");
    let mut pages: Vec<_> = fs::read_dir("..")?.flatten().map(|entry| entry.path()).collect();
    pages.retain(|page| page.extension().is_some_and(|ending| ending == "md"));
    let (mut files, mut rust) = (Vec::new(), BTreeSet::new());
    for page in pages.iter().chain([&"../../README.md".into()]) {
        println!("cargo::rerun-if-changed={}", page.display());
        let text = fs::read_to_string(page)?;
        for [before, block] in text.split("```").collect::<Vec<_>>().as_chunks().0 {
            match block.split_once('\n') {
                Some(("c", code)) => {
                    let name = before
                        .split('`')
                        .rfind(|word| word.ends_with(".bpf.c"))
                        .expect("a name for the block of C");
                    files.push((name.to_owned(), code.to_owned()));
                }
                Some(("rust", code)) => drop(rust.insert(code.to_owned())),
                _ => {}
            }
        }
    }
    for (number, code) in rust.into_iter().enumerate() {
        let part = format!(
            "#![allow(unused, clippy::all)]\nuse kernbed::prelude::*;\nfn part() -> Result<()> {{\n{code}\nOk(())\n}}"
        );
        files.push((
            format!("suite/sample_{number}.rs"),
            if code.contains("#[selftest") { code } else { part },
        ));
    }
    // A file that is written again would have Cargo run this again.
    for folder in ["progs", "suite"].map(|name| out.join(name)) {
        fs::create_dir_all(&folder)?;
        let is_stale = |file: &Path| files.iter().all(|(name, _)| out.join(name) != file);
        fs::read_dir(folder)?
            .flatten()
            .filter(|file| is_stale(&file.path()))
            .try_for_each(|file| fs::remove_file(file.path()))?;
    }
    for (name, code) in
        files.iter().filter(|(name, code)| fs::read_to_string(out.join(name)).ok().as_ref() != Some(code))
    {
        fs::write(out.join(name), code)?;
    }
    kernbed_build::Progs::new(out.join("progs")).clang_arg("-Werror").build();
    kernbed_build::tests(out.join("suite"));
    Ok(())
}
