//! Decides which cache entry a kernel's name stands for, and fetches it if it is not there.

use std::path::Path;

use kernbed_messages::{Context, Error, Result};

use super::apt::{self, KernelPackages};
use super::download::{Client, Remote, key_of};
use super::layout::{self, Found};
use super::mainline::{self, Version};
use super::spec::{AptSpec, Spec};
use super::store::{self, Store};
use super::{Kernel, KernelSettings, image, in_container, package};
use crate::cache::{Cache, Shelf};
use crate::fingerprint;
use crate::oci::{self, ImageName};
use crate::pins::{Name, Purpose};

impl Kernel {
    /// The kernel that `settings` name. With `update`, a name that can move is looked up afresh.
    pub fn resolve(settings: &KernelSettings, cache: &Cache, update: bool) -> Result<Self> {
        let kernel = Resolver { settings, cache, update }.kernel()?;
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
}

struct Resolver<'a> {
    settings: &'a KernelSettings,
    cache: &'a Cache,
    update: bool,
}

impl Resolver<'_> {
    fn kernel(&self) -> Result<Kernel> {
        let Some(name) = &self.settings.name else { return self.default() };
        let given = name.to_string_lossy();
        let cannot_get = |name: String| move |error: Error| error.within(format_args!("cannot get {name}"));
        match Spec::parse(name)? {
            Spec::Apt(spec) => self.apt(&spec).map_err(cannot_get(spec.to_string())),
            Spec::Mainline(version) => self.mainline(version).map_err(cannot_get(version.spec())),
            Spec::Oci(name) => self.container(&name).map_err(cannot_get(name.to_string())),
            Spec::Url { url, sha256 } => {
                let remote = Remote { url, sha256, size: None };
                // The name is stored and shown, so it must not hold a password or token.
                let shown = if remote.url.contains(['@', '?']) { remote.name() } else { given.into() };
                downloaded(self.store(shown), &[remote], Client::Curl)
            }
            Spec::Host => from_path(self.store(given), &layout::host_image()?, self.settings),
            Spec::Path(path) => from_path(self.store(given), &path, self.settings),
        }
    }

    fn store(&self, spec: impl ToString) -> Store<'_> {
        Store { cache: self.cache, spec: spec.to_string() }
    }

    /// `source` is the archive or the mirror that the settings name for it.
    fn name(&self, spec: impl ToString, source: &Option<String>) -> Name {
        Name::new(Purpose::Kernel, spec, self.settings.arch(), source.as_deref().as_slice())
    }

    fn default(&self) -> Result<Kernel> {
        self.apt(&AptSpec::default()).map_err(|error| {
            let error = error.within("cannot get the default kernel, which is apt's newest");
            error.detail("-k names another, such as mainline:6.12, or `host` for this machine's own")
        })
    }

    fn apt(&self, spec: &AptSpec) -> Result<Kernel> {
        let look_up = || apt::resolve(spec, self.settings, self.cache);
        let fetch = |packages: &KernelPackages| {
            let kernel = downloaded(self.store(spec), &packages.kernel, Client::Apt)?;
            Ok(Kernel { packages: Some(packages.clone()), ..kernel })
        };
        let name = self.name(spec, &self.settings.apt_archive);
        name.follow(self.cache, self.update, look_up, KernelPackages::keys, fetch)
    }

    fn mainline(&self, version: Version) -> Result<Kernel> {
        let look_up = || mainline::look_up(version, self.settings, self.cache);
        let fetch = |packages: &Vec<_>| downloaded(self.store(version.spec()), packages, Client::Curl);
        let name = self.name(version.spec(), &self.settings.mainline_mirror);
        name.follow(self.cache, self.update, look_up, |packages| vec![key_of(packages)], fetch)
    }

    fn container(&self, name: &ImageName) -> Result<Kernel> {
        let shelf = if matches!(name, ImageName::Disk { .. }) { Shelf::Local } else { Shelf::Downloads };
        name.follow(Purpose::Kernel, self.settings.arch(), self.cache, self.update, |image| {
            self.store(name).get_or_make(shelf, &image.key, |scratch| in_container::unpack(&image, scratch))
        })
    }
}

fn downloaded(store: Store, remotes: &[Remote], client: Client) -> Result<Kernel> {
    store.get_or_make(Shelf::Downloads, &key_of(remotes), |scratch| {
        let files = remotes.iter().map(|remote| remote.fetch(client, scratch)).collect::<Result<Vec<_>>>()?;
        if let [file] = &files[..]
            && !package::is_package(file)
        {
            let release = image::release(file)
                .map_err(|e| e.within(format_args!("cannot use {}", remotes[0].name())))?;
            return Ok(layout::parts(file.clone(), release, scratch));
        }
        let named: Vec<_> = files.into_iter().zip(remotes.iter().map(Remote::name)).collect();
        store::unpack(&named, scratch)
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
    if layout::is_to_be_built(&path, settings.arch) {
        return Kernel::build(store.cache, &path, settings, &store.spec);
    }
    match layout::find(&path)? {
        Found::Packages(files) => {
            let key = fingerprint::key(files.iter().map(|file| fingerprint::of_path(file)));
            let named: Vec<_> = files.iter().map(|file| (file.clone(), file.display().to_string())).collect();
            store.get_or_make(Shelf::Local, &key, |scratch| store::unpack(&named, scratch))
        }
        Found::Image(image) => {
            super::stale::refuse_if_edited(&path)?;
            let release = remembered_release(store.cache, &image)?;
            let parts = layout::parts(image, release, Path::new("/"));
            let modules = parts.modules.iter().flat_map(|it| it.files.iter().map(|file| it.root.join(file)));
            let files = [parts.image.clone()].into_iter().chain(parts.config.clone()).chain(modules);
            let key = fingerprint::key(files.map(|file| fingerprint::of_path(&file)));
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
