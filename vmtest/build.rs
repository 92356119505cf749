//! Compiles the guest's init as a static program, for the library to embed.
//!
//! It is built apart from whatever links this crate, with fixed flags, so rebuilding a test
//! leaves the init, and with it the warm snapshot, unchanged.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

/// The files that the init shares with the library.
const SHARED: [&str; 3] = ["src/codec.rs", "src/health.rs", "src/wire.rs"];

fn main() -> ExitCode {
    for path in SHARED.into_iter().chain(["init"]) {
        println!("cargo::rerun-if-changed={path}");
    }
    match build_init().and_then(|()| list_sources()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: cannot build the guest's init\n{error}");
            eprintln!(
                "  help: it links the static C library: install libc6-dev (Debian, Ubuntu) or glibc-static (Fedora)"
            );
            ExitCode::FAILURE
        }
    }
}

/// The library embeds the source too, to build the init for another architecture when that is first asked for.
fn list_sources() -> Result<(), Box<dyn std::error::Error>> {
    let mut paths = Vec::from(SHARED.map(PathBuf::from));
    for entry in fs::read_dir("init")?.chain(fs::read_dir("init/watcher")?) {
        paths.push(entry?.path());
    }
    // An editor may have left a file of its own there.
    paths.retain(|path| path.is_file() && path.extension().is_some_and(|end| end == "rs" || end == "args"));
    paths.sort();
    let package = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let entries: String =
        paths.iter().map(|path| format!("({path:?}, include_str!({:?})),", package.join(path))).collect();
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("sources.rs"), format!("&[{entries}]"))?)
}

fn build_init() -> Result<(), Box<dyn std::error::Error>> {
    let init = PathBuf::from(env::var("OUT_DIR")?).join("init");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.arg("@init/rustc.args");
    rustc.arg("--target").arg(env::var("TARGET")?);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let output = rustc.arg("-o").arg(&init).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    let mut hash = DefaultHasher::new();
    hash.write(&fs::read(&init)?);
    println!("cargo::rustc-env=KERNBED_INIT_ID={:016x}", hash.finish());
    Ok(())
}
