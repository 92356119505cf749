//! The init's executable. That for this machine's architecture is embedded. Any other is built at its first use,
//! unless this is a packaged kernbed.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use kernbed_kernels::cache::{Cache, Shelf};
use kernbed_kernels::{CrossRustc, KernelSettings, child, fingerprint};
use kernbed_messages::{Context, Result, notice};

const OF_HOST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
/// The name of the other architecture, and the init that `ci/package` has built for it.
#[cfg(kernbed_packaged)]
const PACKAGED: Option<(&str, &[u8])> =
    Some((env!("KERNBED_OTHER_ARCH"), include_bytes!(concat!(env!("KERNBED_OTHER_PARTS"), "/init"))));
#[cfg(not(kernbed_packaged))]
const PACKAGED: Option<(&str, &[u8])> = None;
/// Changes whenever the init does.
pub const ID: &str = env!("KERNBED_INIT_ID");
/// The path of each file in this package, and its text.
const SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// The init for the architecture of `settings`.
pub fn get(settings: &KernelSettings, cache: &Cache) -> Result<Cow<'static, [u8]>> {
    let arch = settings.arch();
    if !arch.is_foreign() {
        return Ok(OF_HOST.into());
    }
    if let Some((_, program)) = PACKAGED.filter(|(name, _)| *name == arch.name) {
        return Ok(program.into());
    }
    let key = fingerprint::key(SOURCES.iter().map(|(_, text)| *text).chain([arch.name]));
    let entry = cache.get_or_make(Shelf::Headers, &key, |dir| {
        build(settings, cache, &dir.join("init"))
            .map_err(|error| error.within(format_args!("cannot build the guest's init for {arch}")))
    })?;
    fs::read(entry.path().join("init")).map(Into::into).cannot("read the guest's init")
}

fn build(settings: &KernelSettings, cache: &Cache, output: &Path) -> Result<()> {
    let CrossRustc { mut command, unpacked: _unpacked } = CrossRustc::find_or_fetch(settings, cache)?;
    let _spinner =
        notice::progress(format_args!("building the guest's init for {}, once", settings.arch()), None);
    let source = cache.stage()?;
    for (path, text) in SOURCES {
        let file = source.path().join(path);
        fs::create_dir_all(file.with_file_name(""))
            .and_then(|()| fs::write(file, text))
            .cannot("write to the cache")?;
    }
    command.current_dir(source.path()).arg("@init/rustc.args").arg("-o").arg(output);
    child::run(command, || {}).map(drop).cannot("run rustc")
}
