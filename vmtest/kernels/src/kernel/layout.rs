//! Finds the parts of a kernel among files on this machine.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_messages::{Error, Result};
use walkdir::{DirEntry, WalkDir};

use super::{image, package};
use crate::arch::Arch;
use crate::files::{entries_of, name_of};

/// What a path holds.
pub enum Found {
    Image(PathBuf),
    Packages(Vec<PathBuf>),
}

/// Where a kernel's parts lie.
#[derive(Default)]
pub struct Parts {
    pub image: PathBuf,
    pub release: String,
    pub config: Option<PathBuf>,
    pub modules: Option<ModuleFiles>,
    /// A `vmlinux` with symbols, for gdb.
    pub symbols: Option<PathBuf>,
    /// The source and the build folder, if they are ours and so will change.
    pub built_from: Option<(PathBuf, PathBuf)>,
    /// Of the container image that they are from.
    pub digest: Option<String>,
}

pub struct ModuleFiles {
    pub root: PathBuf,
    /// Relative to `root`.
    pub files: Vec<PathBuf>,
}

/// Finds the one kernel at `path`, a file or a folder.
pub fn find(path: &Path) -> Result<Found> {
    if !path.is_dir() {
        let file = path.to_owned();
        return Ok(if package::is_package(path) { Found::Packages(vec![file]) } else { Found::Image(file) });
    }
    if let Some(image) = image_in(path)? {
        refuse_stale(path, &image)?;
        return Ok(Found::Image(image));
    }
    if path.join(".config").is_file() {
        return Err(Error::usage(format_args!("the kernel in {} has not been built", path.display()))
            .detail(format_args!("there is no {}", built_images().collect::<Vec<_>>().join(" or ")))
            .help("run make there, or name its source tree, which kernbed then builds"));
    }
    let mut packages = entries_of(path);
    packages.retain(|file| file.is_file() && package::is_package(file));
    if packages.is_empty() {
        return Err(no_image(&path.display().to_string()));
    }
    Ok(Found::Packages(packages))
}

/// After `make vmlinux`, or a build that failed late, a tree's image is that of an earlier build.
fn refuse_stale(tree: &Path, image: &Path) -> Result<()> {
    let generated = ["utsversion.h", "compile.h"]
        .map(|name| fs::read_to_string(tree.join("include/generated").join(name)));
    let version =
        generated.iter().flatten().find_map(|text| text.split_once("UTS_VERSION \"")?.1.split('"').next());
    match version {
        Some(version) if image::is_of_another_build(image, version) => {
            Err(Error::usage(format_args!("{} is not from the tree's last build", image.display()))
                .detail(format_args!("that was {version}"))
                .help("run make there, or name the image itself"))
        }
        _ => Ok(()),
    }
}

pub fn no_image(place: &str) -> Error {
    Error::usage(format_args!("{place} holds no kernel"))
        .detail("looked for a build tree, boot/vmlinuz-*, lib/modules/*/vmlinuz and package files")
        .help("where a kernel is split over several packages, put them all in one folder and name that; for a container image, write oci:PATH")
}

/// Where a build tree may keep its bootable image.
fn built_images() -> impl Iterator<Item = &'static str> {
    Arch::ALL.into_iter().map(|arch| arch.images.built).chain(["vmlinux"])
}

/// The image that `make` has left in `dir`. A tree that was built for one architecture after another has several.
pub fn image_built_in(dir: &Path) -> Option<PathBuf> {
    let bootable =
        Arch::ALL.map(|arch| dir.join(arch.images.built)).into_iter().filter(|image| image.is_file());
    let newest = bootable.max_by_key(|image| image.metadata().and_then(|meta| meta.modified()).ok());
    newest.or_else(|| Some(dir.join("vmlinux")).filter(|image| image.is_file()))
}

/// Whether `dir` is the top of Linux's source.
pub fn is_source(dir: &Path) -> bool {
    ["Kbuild", "Kconfig", "Makefile"].iter().all(|name| dir.join(name).is_file())
}

/// Whether `dir` is a source tree that has no build for `arch` in it. With no `arch`, any build will do.
pub fn is_to_be_built(dir: &Path, arch: Option<&Arch>) -> bool {
    let is_for_another =
        |built: PathBuf| arch.zip(image::arch(&built).ok()).is_some_and(|(wanted, its)| wanted != its);
    is_source(dir) && image_built_in(dir).is_none_or(is_for_another)
}

/// The image in a build tree or an unpacked package, which may lie one folder down.
pub fn image_in(dir: &Path) -> Result<Option<PathBuf>> {
    // drgn's tarballs have a `vmlinux` too, for its symbols.
    if let Some(built) = image_built_in(dir).filter(|_| !dir.join("vmlinuz").is_file()) {
        return Ok(Some(built));
    }
    let mut places = vec![dir.to_owned(), dir.join("boot")];
    places
        .extend(["lib/modules", "usr/lib/modules"].iter().flat_map(|modules| entries_of(&dir.join(modules))));
    let files: Vec<_> =
        places.iter().flat_map(|place| entries_of(place)).filter(|file| file.is_file()).collect();
    let made = Arch::ALL.map(|arch| arch.images.make_target);
    for prefix in [&["vmlinuz"][..], &made, &["vmlinux"]].concat() {
        let named = |file: &&PathBuf| {
            name_of(file)
                .strip_prefix(prefix)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('-') || COMPRESSED.contains(&rest))
        };
        let images = files.iter().filter(named).filter_map(|file| file.canonicalize().ok()).collect();
        if let Some(image) = only_image(images, dir)? {
            return Ok(Some(image));
        }
    }
    match &entries_of(dir)[..] {
        [only] if only.is_dir() && !only.is_symlink() => image_in(only),
        _ => Ok(None),
    }
}

/// The one kernel among the `images` that lie below `dir`.
pub fn only_image(mut images: Vec<PathBuf>, dir: &Path) -> Result<Option<PathBuf>> {
    images.sort();
    // One kernel is often there twice: in boot/, and beside its modules.
    images.dedup_by(|a, b| a == b || fs::read(a).ok() == fs::read(b).ok());
    if images.len() < 2 {
        return Ok(images.pop());
    }
    Err(Error::usage(format_args!("there are {} kernels to choose from", images.len()))
        .details(images.iter().map(|image| image.strip_prefix(dir).unwrap_or(image).display()))
        .help("name one image, or a folder with one kernel's packages"))
}

/// The image of the kernel that this machine runs.
pub fn host_image() -> Result<PathBuf> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let release = release.trim();
    let places = [format!("/boot/vmlinuz-{release}"), format!("/lib/modules/{release}/vmlinuz")];
    let help = "name another kernel, such as apt:6.12 or the path of an image";
    let Some(image) = places.iter().find(|place| Path::new(place).is_file()) else {
        return Err(Error::infrastructure(format_args!(
            "this machine's kernel, {release}, has no image to boot"
        ))
        .detail(format_args!("looked for {}", places.join(" and ")))
        .help(help));
    };
    match fs::File::open(image) {
        Ok(_) => Ok(image.into()),
        Err(cause) => {
            Err(Error::infrastructure(format_args!("cannot read {image}")).detail(cause).help(help))
        }
    }
}

const COMPRESSED: [&str; 6] = [".gz", ".xz", ".zst", ".bz2", ".lz4", ".lzma"];

/// `name` without its ending, if that is one of a module.
pub fn module_stem(name: &str) -> Option<&str> {
    let plain = COMPRESSED.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    plain.strip_suffix(".ko")
}

/// Finds what belongs to `image`, looking no higher than `top`.
pub fn parts(image: PathBuf, release: String, top: &Path) -> Parts {
    let folders: Vec<_> = image.ancestors().skip(1).filter(|dir| dir.starts_with(top)).collect();
    let built_in = |dir: &Path| built_images().any(|name| dir.join(name) == image);
    if let Some(tree) = folders.iter().find(|dir| built_in(dir) && dir.join(".config").is_file()) {
        let symbols = Some(tree.join("vmlinux")).filter(|file| file.is_file());
        let (config, modules) = (Some(tree.join(".config")), Some(built_modules(tree)));
        return Parts { config, modules, symbols, image, release, ..Parts::default() };
    }
    let beside = folders.first().copied().unwrap_or(top);
    let installed = folders
        .iter()
        .flat_map(|dir| ["lib/modules", "usr/lib/modules"].map(|lib| dir.join(lib).join(&release)));
    let holds_modules = |dir: &PathBuf| dir.ends_with(&release) || dir.join("modules.dep").is_file();
    let mut roots = Some(beside.to_owned()).filter(holds_modules).into_iter().chain(installed);
    let root = roots.find(|root| root.is_dir());
    let mut configs = vec![beside.join(format!("config-{release}"))];
    configs.extend(root.iter().flat_map(|root| [root.join("config"), root.join("build/.config")]));
    configs.extend(folders.iter().map(|dir| dir.join(format!("boot/config-{release}"))));
    let modules = root.map(installed_modules);
    let symbols = Some(image.clone()).filter(|image| image.ends_with("vmlinux"));
    let config = configs.into_iter().find(|file| file.is_file());
    Parts { config, modules, symbols, image, release, ..Parts::default() }
}

/// The modules that a tree's last build made. Older ones may lie beside them.
fn built_modules(tree: &Path) -> ModuleFiles {
    let order = fs::read_to_string(tree.join("modules.order")).unwrap_or_default();
    let files = order.lines().map(|line| Path::new(line.trim()).with_extension("ko"));
    let inside =
        |file: &PathBuf| file.components().all(|part| matches!(part, std::path::Component::Normal(_)));
    ModuleFiles {
        root: tree.to_owned(),
        files: files.filter(|file| inside(file) && tree.join(file).is_file()).collect(),
    }
}

fn installed_modules(root: PathBuf) -> ModuleFiles {
    let is_of_headers = |entry: &DirEntry| entry.file_name() == "build" || entry.file_name() == "source";
    let walk = WalkDir::new(&root).min_depth(1).sort_by_file_name().into_iter();
    let paths = walk.filter_entry(|entry| !is_of_headers(entry)).flatten().map(DirEntry::into_path);
    let modules = paths.filter(|path| module_stem(&name_of(path)).is_some() && path.is_file());
    let files = modules.filter_map(|path| Some(path.strip_prefix(&root).ok()?.into())).collect();
    ModuleFiles { root, files }
}
