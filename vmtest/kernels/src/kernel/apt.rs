//! Asks apt which packages make up a kernel, with lists of our own so that it needs no root.
//!
//! apt does the talking, so it checks the archive's signatures and uses the machine's proxies.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::KernelSettings;
use super::apt_index::{self, Package};
use super::download::Remote;
use super::spec::AptSpec;
use crate::arch::Arch;
use crate::cache::{Cache, Staging, list};
use crate::error::Context;
use crate::{Error, Result, child, notice};

/// What an `apt:` name was resolved to. It stands until it is updated on purpose.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Pin {
    pub spec: String,
    pub packages: Vec<Remote>,
    pub headers: Vec<Remote>,
    /// The package with its debugging information, if there is one.
    #[serde(default)]
    pub debug: Vec<Remote>,
    /// The settings that it was resolved with.
    #[serde(default)]
    archive: Option<String>,
    #[serde(default)]
    keyring: Option<PathBuf>,
}

impl Pin {
    /// The packages that meet `needs` on a machine like this one that has nothing, from the suite that its kernel was built in.
    /// `needs` is written as a package's `Depends` is.
    pub fn packages_for(&self, needs: &str, cache: &Cache) -> Result<Vec<Remote>> {
        let suite = self
            .spec
            .trim_start_matches("apt:")
            .split_once('/')
            .map(|(suite, _)| suite.trim_end_matches("-backports"));
        let settings = KernelSettings {
            apt_archive: self.archive.clone(),
            apt_keyring: self.keyring.clone(),
            ..KernelSettings::default()
        };
        let (apt, updated) = Apt::updated(suite, &settings, cache)?;
        apt.packages_after(&["satisfy", needs]).map_err(|error| updated.err().unwrap_or(error))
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
    let (apt, updated) = Apt::updated(Some(suite), settings, cache)?;
    updated.map_err(|error| {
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

/// A value of `/etc/os-release`.
fn os_release(key: &str) -> Option<String> {
    let text = fs::read_to_string("/etc/os-release").ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
    Some(value.trim_matches('"').into())
}

/// The code name of this machine's release, or of the Ubuntu that it is derived from.
pub fn own_release() -> String {
    os_release("UBUNTU_CODENAME").or_else(|| os_release("VERSION_CODENAME")).unwrap_or("stable".into())
}

pub fn resolve(spec: &AptSpec, settings: &KernelSettings, cache: &Cache) -> Result<Pin> {
    require_apt("name a kernel that needs none, as with `export KERNBED_KERNEL=mainline:6.12`")?;
    if let Some(only) = spec.only_arch().filter(|only| *only != settings.arch()) {
        return Err(Error::usage(format_args!("only {only} has that flavour"))
            .help(format_args!("add --arch {only}, or leave the flavour out")));
    }
    let _spinner = notice::progress(
        format_args!(
            "asking apt for {}",
            if *spec == AptSpec::default() { "its newest kernel".into() } else { spec.to_string() }
        ),
        None,
    );
    // One archive of several may fail and leave the others usable, so judge by what is found.
    let (apt, updated) = Apt::updated(spec.suite.as_deref(), settings, cache)?;
    let listing = apt.run(
        "apt-cache",
        &["show", "--no-all-versions", "^linux-(image|binary|modules|base|headers|kbuild|.*-headers)-"],
    );
    let index = apt_index::parse(&listing.unwrap_or_default());
    let Some(choice) = apt_index::choose(&index, spec, settings.arch()) else {
        let series = apt_index::series(&index, settings.arch());
        if series.is_empty() {
            updated.map_err(|error| {
                error.help("check the network and the suite's name; another distribution's archive needs its keys, as from the package debian-archive-keyring")
            })?;
        }
        let has = if series.is_empty() { "no kernel".to_owned() } else { series.join(", ") };
        return Err(Error::usage("apt has no such kernel")
            .detail(format_args!("the archive has {has}"))
            .help("name one of those, or another suite, as in apt:trixie-backports/7.3"));
    };
    if let Err(error) = updated {
        notice::say(error.within("not every source of apt answered, so there may be a newer kernel"));
    }
    let is_for_the_host =
        |package: &&Package| settings.arch().is_foreign() && package.name.starts_with("linux-kbuild-");
    let (tools, headers): (Vec<_>, Vec<_>) = choice.headers.into_iter().partition(is_for_the_host);
    let mut headers = apt.locate(&headers)?;
    if !tools.is_empty() {
        // The programs of the kernel's build system run here. Where this machine's are not to be had, nor are modules.
        let (of_host, _) = Apt::updated(spec.suite.as_deref(), &settings.for_arch(Arch::HOST), cache)?;
        let versions: Vec<_> = tools.iter().map(|it| format!("{}={}", it.name, it.version)).collect();
        match of_host.named(&versions) {
            Ok(tools) if !tools.is_empty() => headers.extend(tools),
            _ => headers.clear(),
        }
    }
    Ok(Pin {
        spec: spec.to_string(),
        packages: apt.locate(&choice.kernel)?,
        headers,
        debug: apt.locate(choice.debug.as_slice())?,
        archive: settings.apt_archive.clone(),
        keyring: settings.apt_keyring.clone(),
    })
}

struct Apt {
    state: Staging,
    sources: Option<PathBuf>,
    arch: &'static Arch,
}

impl Apt {
    /// One that has the lists of `suite`, or else those of this machine's sources, and how getting them has gone.
    fn updated(suite: Option<&str>, settings: &KernelSettings, cache: &Cache) -> Result<(Self, Result<()>)> {
        let with_lists = |suite| -> Result<_> {
            let apt = Self::new(suite, settings, cache.stage()?)?;
            let updated = apt.run("apt-get", &["update", "-oAPT::Update::Error-Mode=any"]).map(drop);
            Ok((apt, updated))
        };
        let (apt, updated) = with_lists(suite)?;
        // An archive of another distribution than this machine's does not know its code name.
        let lacks_the_suite =
            updated.as_ref().is_err_and(|error| error.to_string().contains("does not have a Release file"));
        if suite.is_none() && settings.apt_archive.is_some() && lacks_the_suite {
            let (stable, updated) = with_lists(Some("stable"))?;
            if updated.is_ok() {
                notice::say(
                    "the archive does not have this machine's release, so its suite `stable` is used",
                );
                return Ok((stable, updated));
            }
        }
        Ok((apt, updated))
    }

    /// What the `words` of an `apt-get` would install on a machine that has nothing.
    fn packages_after(&self, words: &[&str]) -> Result<Vec<Remote>> {
        let plan = self.run("apt-get", &[words, &["--simulate", "--no-install-recommends"]].concat())?;
        let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        self.named(&Vec::from_iter(names.map(String::from)))
    }

    /// Each of `names` may end in `=VERSION`.
    fn named(&self, names: &[String]) -> Result<Vec<Remote>> {
        let show: Vec<_> =
            ["show", "--no-all-versions"].into_iter().chain(names.iter().map(String::as_str)).collect();
        self.locate(&Vec::from_iter(&apt_index::parse(&self.run("apt-cache", &show)?)))
    }

    fn new(suite: Option<&str>, settings: &KernelSettings, state: Staging) -> Result<Self> {
        // The machine's hooks want root, and its extra indexes are large.
        let unwanted = ["Post-Invoke", "Post-Invoke-Success", "Pre-Invoke"]
            .map(|hook| format!("#clear APT::Update::{hook};\n"));
        let extras =
            ["DEP-11", "DEP-11-icons-small", "DEP-11-icons", "DEP-11-icons-hidpi", "CNF", "Contents-deb"];
        let extras = extras.map(|target| format!("#clear Acquire::IndexTargets::deb::{target};\n"));
        fs::create_dir_all(state.path().join("lists/partial"))
            .and_then(|()| fs::write(state.path().join("apt.conf"), unwanted.concat() + &extras.concat()))
            .cannot("write to the cache")?;
        let mut apt = Self { state, sources: None, arch: settings.arch() };
        let needs_other_sources = apt.arch.is_foreign() && os_release("UBUNTU_CODENAME").is_some();
        let archive =
            settings.apt_archive.as_deref().or(needs_other_sources.then_some(apt.arch.tools.ubuntu_archive));
        if suite.is_some() || archive.is_some() {
            let sources = apt.state.path().join("sources.list");
            fs::write(&sources, apt.source_line(archive, suite, settings)?).cannot("write to the cache")?;
            apt.sources = Some(sources);
        }
        Ok(apt)
    }

    fn source_line(
        &self,
        archive: Option<&str>,
        suite: Option<&str>,
        settings: &KernelSettings,
    ) -> Result<String> {
        let codename = &own_release();
        let archive = match archive {
            Some(archive) => archive.trim().to_owned(),
            None => self.own_archive(codename)?,
        };
        let keyrings = match &settings.apt_keyring {
            Some(keyring) => {
                // A copy, under a name that needs no quoting. apt tells the two forms apart by the ending.
                let copy = self
                    .state
                    .path()
                    .join("keyring")
                    .with_extension(keyring.extension().unwrap_or("gpg".as_ref()));
                fs::copy(keyring, &copy).cannot(format_args!("read the keyring {}", keyring.display()))?;
                vec![copy]
            }
            None => usual_keyrings(),
        };
        let files: Vec<_> = keyrings.iter().map(|file| escape(&file.to_string_lossy())).collect();
        let signed_by =
            if files.is_empty() { String::new() } else { format!("[signed-by={}]", files.join(",")) };
        let archive = archive.replace(char::is_whitespace, "%20");
        Ok(format!("deb {signed_by} {archive} {} main\n", suite.unwrap_or(codename)))
    }

    /// The archive that this machine takes its own release from.
    fn own_archive(&self, codename: &str) -> Result<String> {
        let targets = self
            .run("apt-get", &["indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"])?;
        let targets: Vec<_> = targets.lines().filter_map(|line| line.split_once(' ')).collect();
        let suites = [codename, "stable", "oldstable", "testing", "unstable", "sid"];
        let own = suites.iter().find_map(|suite| targets.iter().find(|(release, _)| release == suite));
        own.map(|(_, uri)| (*uri).to_owned()).ok_or_else(|| {
            Error::infrastructure(format_args!("apt has no source for {codename}"))
                .help("set apt.archive in kernbed.toml")
        })
    }

    fn run(&self, tool: &str, args: &[&str]) -> Result<String> {
        let state = self.state.path();
        let mut command = Command::new(tool);
        command.current_dir(state).env("LC_ALL", "C").arg("-c").arg(state.join("apt.conf"));
        let mut set = |option: &str, value: &Path| {
            let mut assignment = std::ffi::OsString::from(format!("-o{option}="));
            assignment.push(value);
            command.arg(assignment);
        };
        set("Dir::State::Lists", &state.join("lists"));
        set("Dir::State::status", Path::new("/dev/null"));
        set("Dir::Cache", state);
        set("Dir::Cache::pkgcache", &state.join("pkgcache.bin"));
        if let Some(sources) = &self.sources {
            set("Dir::Etc::SourceList", sources);
            set("Dir::Etc::SourceParts", Path::new("/dev/null"));
        }
        command.args(["-oAcquire::Languages=none", "-oAcquire::Retries=1", "-oAcquire::http::Timeout=20"]);
        // The second keeps out those that dpkg has been told of.
        for option in ["Architecture", "Architectures"] {
            command.arg(format!("-oAPT::{option}={}", self.arch.debian_name));
        }
        command.args(args);
        child::run(command, || {}).cannot(format_args!("run {tool} {}", args[0]))
    }

    fn locate(&self, packages: &[&Package]) -> Result<Vec<Remote>> {
        if packages.is_empty() {
            return Ok(Vec::new());
        }
        let wanted: Vec<_> =
            packages.iter().map(|package| format!("{}={}", package.name, package.version)).collect();
        let args: Vec<_> =
            ["download", "--print-uris"].into_iter().chain(wanted.iter().map(String::as_str)).collect();
        // Each line is `'URL' NAME_VERSION_ARCH.deb SIZE HASH`.
        let lines = self.run("apt-get", &args)?;
        let remote = |package: &&Package| {
            let mut uris = lines.lines().filter_map(|line| line.strip_prefix('\'')?.split_once("' "));
            let found = uris.find(|(_, file)| file.split('_').next() == Some(&package.name));
            let (url, _) = found
                .ok_or_else(|| Error::infrastructure(format_args!("apt has no URL for {}", package.name)))?;
            Ok(Remote { url: url.to_owned(), sha256: package.sha256.clone(), size: package.size })
        };
        packages.iter().map(remote).collect()
    }
}

/// The keys of Debian's and of Ubuntu's archive, and those that this machine's apt trusts for any source.
fn usual_keyrings() -> Vec<PathBuf> {
    let of_archives =
        ["debian", "ubuntu"].map(|name| format!("/usr/share/keyrings/{name}-archive-keyring.gpg").into());
    let mut files = list(Path::new("/etc/apt/trusted.gpg.d"));
    files.extend(of_archives.into_iter().chain(["/etc/apt/trusted.gpg".into()]));
    files.retain(|file| {
        file.extension().is_some_and(|ending| ending == "gpg" || ending == "asc")
            && fs::File::open(file).is_ok()
    });
    files
}

/// Percent-encodes what would end an option in a line of `sources.list`.
fn escape(text: &str) -> String {
    let escape = |letter: char| {
        if " \t\n[]#%\"".contains(letter) { format!("%{:02x}", letter as u8) } else { letter.into() }
    };
    text.chars().map(escape).collect()
}
