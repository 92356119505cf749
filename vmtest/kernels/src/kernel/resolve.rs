//! Decides which cache entry a kernel's name stands for, and fetches it if it is not there.

use std::path::{Path, PathBuf};

use kernbed_messages::{Context, Error, Result, notice};

use super::apt::{self, Pin};
use super::download::{Client, Remote, key_of};
use super::layout::{self, Found};
use super::mainline::{self, Version};
use super::spec::{AptSpec, Spec};
use super::store::{self, Store};
use super::{Kernel, KernelSettings, image, in_container};
use crate::cache::{Cache, Shelf};
use crate::oci::{self, ImageName};
use crate::{fingerprint, pins};

impl Kernel {
    /// The kernel that `settings` name. With `update`, a name that can move is looked up afresh.
    pub fn resolve(settings: &KernelSettings, cache: &Cache, update: bool) -> Result<Self> {
        let kernel = Self::of_any_arch(settings, cache, update)?;
        match settings.arch {
            Some(wanted) if wanted != kernel.arch() => Err(Error::usage(format_args!(
                "the kernel {} is for {}, and the guest is to be {wanted}",
                kernel.spec(),
                kernel.arch()
            ))
            .help(format_args!("name a kernel for {wanted}, or leave out --arch and vm.arch"))),
            _ => Ok(kernel),
        }
    }

    fn of_any_arch(settings: &KernelSettings, cache: &Cache, update: bool) -> Result<Self> {
        let Some(name) = &settings.name else { return default(settings, cache, update) };
        let given = name.to_string_lossy().into_owned();
        match Spec::parse(name)? {
            Spec::Apt(spec) => from_apt(&spec, settings, cache, update)
                .map_err(|e| e.within(format_args!("cannot get {spec}"))),
            Spec::Mainline(version) => from_mainline(version, settings, cache, update)
                .map_err(|e| e.within(format_args!("cannot get mainline:{version}"))),
            Spec::Oci(name) => from_container(&name, settings, cache, update)
                .map_err(|e| e.within(format_args!("cannot get {name}"))),
            Spec::Url { url, sha256 } => {
                let remote = Remote { url, sha256, size: None };
                // The name is stored and shown, so it must not hold a password or token.
                let plain = !remote.url.contains(['@', '?']);
                downloaded(
                    Store { cache, spec: if plain { given } else { remote.name() } },
                    &[remote],
                    Client::Curl,
                )
            }
            Spec::Host => from_path(Store { cache, spec: given }, &layout::host_image()?, settings),
            Spec::Path(path) => from_path(Store { cache, spec: given }, &path, settings),
        }
    }
}

/// The newest from apt, else the host's.
fn default(settings: &KernelSettings, cache: &Cache, update: bool) -> Result<Kernel> {
    from_apt(&AptSpec::default(), settings, cache, update).or_else(|error| match layout::host_image() {
        // Once there is a default, it stays the default.
        _ if settings.arch().is_foreign()
            || cache.recall::<Pin>(&pin_name(&AptSpec::default(), settings)).is_some() =>
        {
            Err(error.within("cannot get the default kernel"))
        }
        Ok(image) => {
            notice::say(format_args!("using this machine's kernel, as apt gave none: {}", error.summary()));
            from_path(Store { cache, spec: "host".into() }, &image, settings)
        }
        Err(_) => {
            Err(error.within("cannot get the default kernel, and this machine's own has no readable image"))
        }
    })
}

fn pin_name(spec: &AptSpec, settings: &KernelSettings) -> String {
    let mut parts = vec![spec.to_string(), settings.apt_archive.clone().unwrap_or_default()];
    // The first release knew only this architecture, and what it has pinned must stay so.
    if settings.arch().name != "x86_64" {
        parts.push(settings.arch().name.into());
    }
    format!("apt-{}", fingerprint::key(parts))
}

fn from_apt(spec: &AptSpec, settings: &KernelSettings, cache: &Cache, update: bool) -> Result<Kernel> {
    let fetch = |pin: Pin| {
        let kernel = downloaded(Store { cache, spec: spec.to_string() }, &pin.packages, Client::Apt)?;
        Ok(Kernel { pin: Some(pin), ..kernel })
    };
    let look_up = || apt::resolve(spec, settings, cache);
    pins::follow(
        cache,
        &pin_name(spec, settings),
        update,
        &format!("{}{spec}", settings.arch().flag()),
        look_up,
        fetch,
    )
}

fn from_mainline(version: Version, settings: &KernelSettings, cache: &Cache, update: bool) -> Result<Kernel> {
    let spec = format!("mainline:{version}");
    let look_up = || {
        let packages = mainline::look_up(version, settings, cache)?;
        Ok(pins::Pin { spec: spec.clone(), entry: key_of(&packages), found: packages })
    };
    let fetch =
        |pin: pins::Pin<Vec<Remote>>| downloaded(Store { cache, spec: pin.spec }, &pin.found, Client::Curl);
    let note =
        pins::note(&[&spec, settings.arch().name, settings.mainline_mirror.as_deref().unwrap_or_default()]);
    pins::follow(cache, &note, update, &format!("{}{spec}", settings.arch().flag()), look_up, fetch)
}

fn from_container(
    name: &ImageName,
    settings: &KernelSettings,
    cache: &Cache,
    update: bool,
) -> Result<Kernel> {
    name.follow("", settings.arch(), cache, update, |image| {
        let shelf = if image.is_on_disk() { Shelf::Local } else { Shelf::Downloads };
        let store = Store { cache, spec: name.to_string() };
        store.get_or_make(shelf, &image.key, |scratch| in_container::unpack(&image, scratch))
    })
}

fn downloaded(store: Store, remotes: &[Remote], client: Client) -> Result<Kernel> {
    store.get_or_make(Shelf::Downloads, &key_of(remotes), |scratch| {
        let files = remotes.iter().map(|remote| remote.fetch(client, scratch)).collect::<Result<Vec<_>>>()?;
        let packed = match &files[..] {
            [file] => matches!(layout::find(file)?, Found::Packages(_)),
            _ => true,
        };
        if packed {
            let names = remotes.iter().map(Remote::name);
            return store::unpack(&files.into_iter().zip(names).collect::<Vec<_>>(), scratch);
        }
        let release = image::release(&files[0])
            .map_err(|e| e.within(format_args!("cannot use {}", remotes[0].name())))?;
        Ok(layout::parts(files[0].clone(), release, scratch))
    })
}

fn from_path(store: Store, path: &Path, settings: &KernelSettings) -> Result<Kernel> {
    let path = path.canonicalize().map_err(|cause| {
        let error = Error::usage(format_args!("cannot find the kernel {}", path.display())).detail(cause);
        if let Some(image) = oci::hint_for(path) {
            return error.help(format_args!("for an image in a registry, write oci:{image}"));
        }
        let version = path.to_str().filter(|text| text.starts_with(|first: char| first.is_ascii_digit()));
        error.help(format_args!(
            "name a file or folder, a URL, `host`, or a kernel from apt such as apt:{}",
            version.unwrap_or("6.12")
        ))
    })?;
    if !path.is_file() && !path.is_dir() {
        return Err(Error::usage(format_args!(
            "the kernel {} is neither a file nor a folder",
            path.display()
        )));
    }
    // The folder of one that is in the cache, as `kernel fetch` and `kernel build` print it.
    let cached = |shelf| store.get(shelf, path.file_name()?.to_str()?).filter(|kernel| kernel.dir() == path);
    if let Some(kernel) = cached(Shelf::Local).or_else(|| cached(Shelf::Downloads)) {
        return Ok(kernel);
    }
    let found =
        if layout::is_to_be_built(&path, settings.arch) { Found::Source } else { layout::find(&path)? };
    match found {
        Found::Source => Kernel::build(store.cache, &path, settings, &store.spec),
        Found::Packages(files) => {
            let key = fingerprint::key(files.iter().map(|file| fingerprint::of_path(file)));
            let named: Vec<_> = files.iter().map(|file| (file.clone(), file.display().to_string())).collect();
            store.get_or_make(Shelf::Local, &key, |scratch| store::unpack(&named, scratch))
        }
        Found::Image(image) => {
            super::stale::warn_if_edited(&path);
            let release = remembered_release(store.cache, &image)?;
            let parts = layout::parts(image, release, Path::new("/"));
            let modules = parts
                .modules
                .iter()
                .flat_map(|modules| modules.files.iter().map(|file| modules.root.join(file)));
            let files: Vec<PathBuf> =
                [parts.image.clone()].into_iter().chain(parts.config.clone()).chain(modules).collect();
            let key = fingerprint::key(files.iter().map(|file| fingerprint::of_path(file)));
            store.get_or_make(Shelf::Local, &key, |_| Ok(parts))
        }
    }
}

/// Finding the release of a `vmlinux` means searching it, so that is done once for each build.
fn remembered_release(cache: &Cache, image: &Path) -> Result<String> {
    let note = format!("release-{}", fingerprint::key([image.as_os_str().as_encoded_bytes()]));
    let stamp = fingerprint::stamp(&image.metadata().cannot(format_args!("read {}", image.display()))?);
    if let Some((seen, release)) = cache.recall::<(String, String)>(&note)
        && seen == stamp
    {
        return Ok(release);
    }
    let release = image::release(image)?;
    cache.remember(&note, &(stamp, &release))?;
    Ok(release)
}
