//! Asks apt which packages make up a kernel, a root or a compiler.

use std::path::PathBuf;

use kernbed_messages::{Error, ErrorKind, Result, notice};
use serde::{Deserialize, Serialize};

use super::apt_command::Apt;
pub use super::apt_command::own_release;
use super::apt_index::{self, Package};
use super::download::{Remote, key_of};
use super::spec::AptSpec;
use super::{KernelSettings, debian_suites};
use crate::arch::Arch;
use crate::cache::Cache;

/// What an `apt:` name has led to.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct KernelPackages {
    pub kernel: Vec<Remote>,
    pub headers: Vec<Remote>,
    /// The package with its debugging information, if there is one.
    pub debug: Vec<Remote>,
    /// The suite that it was found in, unless that is one of this machine's.
    suite: Option<String>,
    /// The settings that it was resolved with.
    archive: Option<String>,
    old_archive: Option<String>,
    keyring: Option<PathBuf>,
}

impl KernelPackages {
    /// How the keys of the entries that are made of them start.
    pub fn keys(&self) -> Vec<String> {
        vec![key_of(&self.kernel), key_of(&self.headers), key_of(&self.debug)]
    }

    /// The packages that meet `needs` on a machine like this one that has nothing, from the suite that its kernel was built in.
    /// `needs` is written as a package's `Depends` is.
    pub fn packages_for(&self, needs: &str, cache: &Cache) -> Result<Vec<Remote>> {
        let suite = self.suite.as_deref().map(|suite| suite.trim_end_matches("-backports"));
        let settings = KernelSettings {
            apt_archive: self.archive.clone(),
            apt_old_archive: self.old_archive.clone(),
            apt_keyring: self.keyring.clone(),
            ..KernelSettings::default()
        };
        let apt = Apt::updated(suite, &settings, cache)?;
        apt.packages_after(&["satisfy", needs]).map_err(|error| apt.check_lists().err().unwrap_or(error))
    }
}

fn require_apt(help: &str) -> Result<()> {
    match crate::search::find_program("apt-get") {
        Some(_) => Ok(()),
        None => Err(Error::infrastructure("this machine has no apt").help(help)),
    }
}

/// The packages of `suite` that `requests` would install on a machine that has nothing. Each is the words of an
/// `apt-get`.
pub fn packages_of(
    suite: &str,
    requests: &[&[&str]],
    settings: &KernelSettings,
    cache: &Cache,
) -> Result<Vec<Remote>> {
    require_apt("name a root with --root: an image, as in oci:debian:trixie, or a folder")?;
    let _spinner = notice::progress(format_args!("asking apt for the packages of {suite}"), None);
    let apt = Apt::updated(Some(suite), settings, cache)?;
    apt.check_lists().map_err(|error| {
        error.help("check the network and the suite's name; apt.archive names another archive")
    })?;
    let mut packages = Vec::new();
    for words in requests {
        let mut more = apt.packages_after(words)?;
        more.retain(|package| !packages.contains(package));
        packages.extend(more);
    }
    Ok(packages)
}

pub fn resolve(spec: &AptSpec, settings: &KernelSettings, cache: &Cache) -> Result<KernelPackages> {
    require_apt("name a kernel that needs none, as with `export KERNBED_KERNEL=mainline:6.12`")?;
    if let Some(only) = spec.only_arch().filter(|only| *only != settings.arch()) {
        return Err(Error::usage(format_args!("only {only} has that flavour"))
            .help(format_args!("ask for {only} in --arch or the key `arch`, or leave the flavour out")));
    }
    let _spinner = notice::progress(
        format_args!(
            "asking apt for {}",
            if *spec == AptSpec::default() { "its newest kernel".into() } else { spec.to_string() }
        ),
        None,
    );
    let home = debian_suites::home_of(&spec.version).filter(|_| spec.suite.is_none());
    match (look_up(spec, settings, cache), home) {
        (Err(absent), Some(suite)) if absent.kind() == ErrorKind::Usage => {
            notice::say(format_args!(
                "this machine's sources have no {spec}, so it is sought in Debian's {suite}"
            ));
            let at_home = AptSpec { suite: Some(suite.into()), ..spec.clone() };
            match look_up(&at_home, settings, cache) {
                Err(error) if error.kind() == ErrorKind::Usage => Err(absent),
                result => result,
            }
        }
        (result, _) => result,
    }
}

/// If the archive answers and has no such kernel, the error is one of usage.
fn look_up(spec: &AptSpec, settings: &KernelSettings, cache: &Cache) -> Result<KernelPackages> {
    // Some of the lists may do, so judge by what is found.
    let apt = Apt::updated(spec.suite.as_deref(), settings, cache)?;
    let listing = apt.run(
        "apt-cache",
        &["show", "--no-all-versions", "^linux-(image|binary|modules|base|headers|kbuild|.*-headers)-"],
    );
    let index = apt_index::parse(&listing.unwrap_or_default());
    let Some(choice) = apt_index::choose(&index, spec, settings.arch()) else {
        let series = apt_index::series(&index, settings.arch());
        if series.is_empty() {
            apt.check_lists().map_err(|error| {
                error.help("check the network and the suite's name; another distribution's archive needs its keys, as from the package debian-archive-keyring")
            })?;
        }
        let has = if series.is_empty() { "no kernel".to_owned() } else { series.join(", ") };
        return Err(Error::usage("apt has no such kernel")
            .detail(format_args!("the archive has {has}"))
            .help("name one of those, or another suite, as in apt:trixie-backports/7.3"));
    };
    if let Err(error) = apt.check_lists() {
        notice::say(error.within("not every source of apt answered, so there may be a newer kernel"));
    }
    Ok(KernelPackages {
        kernel: apt.locate(&choice.kernel)?,
        headers: locate_headers(&apt, choice.headers, spec, settings, cache)?,
        debug: apt.locate(choice.debug.as_slice())?,
        suite: spec.suite.clone(),
        archive: settings.apt_archive.clone(),
        old_archive: settings.apt_old_archive.clone(),
        keyring: settings.apt_keyring.clone(),
    })
}

/// The programs of the kernel's build system run on this machine, so they must be of its architecture.
fn locate_headers(
    apt: &Apt,
    packages: Vec<&Package>,
    spec: &AptSpec,
    settings: &KernelSettings,
    cache: &Cache,
) -> Result<Vec<Remote>> {
    let is_foreign_tool =
        |package: &&Package| settings.arch().is_foreign() && package.name.starts_with("linux-kbuild-");
    let (tools, headers): (Vec<_>, Vec<_>) = packages.into_iter().partition(is_foreign_tool);
    let headers = apt.locate(&headers)?;
    if tools.is_empty() {
        return Ok(headers);
    }
    let of_host = Apt::updated(spec.suite.as_deref(), &settings.for_arch(Arch::HOST), cache)?;
    let versions: Vec<_> = tools.iter().map(|tool| format!("{}={}", tool.name, tool.version)).collect();
    Ok(match of_host.named(&versions) {
        Ok(tools) if !tools.is_empty() => [headers, tools].concat(),
        // The kernel still boots, and only a module cannot be built for it.
        _ => Vec::new(),
    })
}
