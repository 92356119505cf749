//! Makes a small root of a suite's essential packages.
//!
//! They are only unpacked, since their scripts would need root, and a machine of their architecture. What those
//! scripts would do, and programs rely on, is done here.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use indicatif::ProgressBar;
use kernbed_messages::{Context, Error, Result, notice};

use super::Root;
use crate::KernelSettings;
use crate::cache::Cache;
use crate::kernel::download::{Client, Remote, key_of};
use crate::kernel::{apt, package};
use crate::pins::{Name, Purpose};
use crate::tree::{self, Archive, Tree};

/// The libraries are those of a test binary. The last spares a package that would bring Perl.
pub const ESSENTIALS: &[&str] = &[
    "install",
    "?essential",
    "mawk",
    "zlib1g",
    "libcap-ng0",
    "?or(?exact-name(libelf1),?exact-name(libelf1t64))",
    "?exact-name(usr-is-merged)",
];

/// The root `apt:SUITE`.
pub fn fetch(suite: &str, settings: &KernelSettings, cache: &Cache, update: bool) -> Result<Root> {
    if suite.is_empty() || !suite.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-') {
        return Err(Error::usage(format_args!("{suite:?} names no suite")).help("write apt:trixie, for one"));
    }
    follow(suite, &[ESSENTIALS], settings, cache, update)
}

/// What `requests` install of this machine's own release, whose libraries are those that its cross compiler links
/// with. Nobody has named these packages, so once the archive has dropped them, newer ones take their place.
pub fn of_own_release(
    requests: &[&[&str]],
    settings: &KernelSettings,
    cache: &Cache,
    update: bool,
) -> Result<Root> {
    let suite = apt::own_release();
    let was_pinned = name_of(&suite, requests, settings).is_pinned(cache);
    match follow(&suite, requests, settings, cache, update) {
        Err(_) if was_pinned && !update => follow(&suite, requests, settings, cache, true),
        result => result,
    }
}

fn name_of(suite: &str, requests: &[&[&str]], settings: &KernelSettings) -> Name {
    let mut scope = requests.concat();
    scope.extend(settings.apt_archive.as_deref());
    Name::new(Purpose::Root, format!("apt:{suite}"), settings.arch(), &scope)
}

fn follow(
    suite: &str,
    requests: &[&[&str]],
    settings: &KernelSettings,
    cache: &Cache,
    update: bool,
) -> Result<Root> {
    let look_up = || apt::packages_of(suite, requests, settings, cache);
    let fetch = |packages: &Vec<_>| {
        super::get_or_make(cache, &key_of(packages), |files, scratch| {
            unpack(packages, files, scratch)?;
            configure(files).cannot("write to the cache")
        })
    };
    name_of(suite, requests, settings).follow(
        cache,
        update,
        look_up,
        |packages| vec![key_of(packages)],
        fetch,
    )
}

/// Downloads `packages` into `scratch`, and unpacks them in `root`.
pub fn unpack(packages: &[Remote], root: &Path, scratch: &Path) -> Result<()> {
    let total = packages.iter().filter_map(|package| package.size).sum();
    let bar = notice::progress(format_args!("downloading {} packages", packages.len()), Some(total));
    let mut tree =
        merge_usr(root).and_then(|()| Tree::new(root, |_, _| true)).cannot("write to the cache")?;
    for remote in packages {
        let file = remote.fetch_under(&ProgressBar::hidden(), Client::Apt, scratch)?;
        package::add_deb(&file, &mut tree, Archive::Package)
            .cannot(format_args!("unpack {}", remote.name()))?;
        bar.inc(remote.size.unwrap_or(0));
    }
    Ok(())
}

fn merge_usr(root: &Path) -> io::Result<()> {
    for name in ["bin", "lib", "lib64", "sbin"] {
        fs::create_dir_all(root.join("usr").join(name))?;
        symlink(Path::new("usr").join(name), root.join(name))?;
    }
    Ok(())
}

fn configure(root: &Path) -> io::Result<()> {
    let at = |path: &str| tree::locate(root, Path::new(path));
    for (from, to) in [
        ("usr/share/base-passwd/passwd.master", "etc/passwd"),
        ("usr/share/base-passwd/group.master", "etc/group"),
        ("usr/share/base-files/profile", "etc/profile"),
        ("usr/share/libc-bin/nsswitch.conf", "etc/nsswitch.conf"),
    ] {
        if at(from)?.is_file() {
            fs::copy(at(from)?, at(to)?)?;
        }
    }
    fs::create_dir_all(at("etc")?)?;
    fs::write(at("etc/hosts")?, "127.0.0.1 localhost\n::1 localhost\n")?;
    // `su` needs these.
    fs::create_dir_all(at("etc/pam.d")?)?;
    for name in ["account", "auth", "password", "session", "session-noninteractive"] {
        let kind = name.trim_end_matches("-noninteractive");
        fs::write(at(&format!("etc/pam.d/common-{name}"))?, format!("{kind} required pam_unix.so\n"))?;
    }
    for (target, link) in
        [("mawk", "usr/bin/awk"), ("which.debianutils", "usr/bin/which"), ("../proc/self/mounts", "etc/mtab")]
    {
        if !root.join(link).is_symlink() && !at(link)?.exists() {
            symlink(target, at(link)?)?;
        }
    }
    ["mnt", "opt", "srv", "usr/local/bin"].into_iter().try_for_each(|dir| fs::create_dir_all(at(dir)?))
}
