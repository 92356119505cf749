//! Runs apt with lists and sources of our own, so that it needs no root and changes nothing on the host.
//!
//! apt does the talking, so it checks the archive's signatures and uses the machine's proxies.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kernbed_messages::{Context, Error, Result, notice};

use super::apt_index::{self, Package};
use super::download::Remote;
use super::{KernelSettings, debian_suites};
use crate::arch::Arch;
use crate::cache::{Cache, Staging};
use crate::child::{self, Failure};
use crate::files::entries_of;

pub struct Apt {
    state: Staging,
    sources: Option<PathBuf>,
    arch: &'static Arch,
    lists: Lists,
}

/// How getting the lists has gone.
enum Lists {
    Whole,
    NoSuchSuite(Error),
    /// One archive of several may fail and leave the others usable.
    Partial(Error),
}

impl Apt {
    /// One that has tried to get the lists of `suite`, or else those of this machine's sources.
    pub fn updated(suite: Option<&str>, settings: &KernelSettings, cache: &Cache) -> Result<Self> {
        let apt = Self::new(suite, settings, cache.stage()?)?;
        // An archive of another distribution than this machine's does not know its code name.
        if suite.is_none() && settings.apt_archive.is_some() && matches!(apt.lists, Lists::NoSuchSuite(_)) {
            let stable = Self::new(Some("stable"), settings, cache.stage()?)?;
            if stable.check_lists().is_ok() {
                notice::say(
                    "the archive does not have this machine's release, so its suite `stable` is used",
                );
                return Ok(stable);
            }
        }
        let of_debian =
            Some(debian_suites::OLD_ARCHIVE.to_owned()).filter(|_| settings.apt_archive.is_none());
        if suite.is_some_and(debian_suites::is_a_release)
            && matches!(apt.lists, Lists::NoSuchSuite(_))
            && let Some(archive) = settings.apt_old_archive.clone().or(of_debian)
        {
            let old = Self::new(
                suite,
                &KernelSettings { apt_archive: Some(archive), ..settings.clone() },
                cache.stage()?,
            )?;
            if old.check_lists().is_ok() {
                return Ok(old);
            }
        }
        Ok(apt)
    }

    /// Fails if any of its lists could not be had.
    pub fn check_lists(&self) -> Result<()> {
        match &self.lists {
            Lists::Whole => Ok(()),
            Lists::NoSuchSuite(error) | Lists::Partial(error) => Err(error.clone()),
        }
    }

    fn update(&self) -> Lists {
        let update = self.command("apt-get", &["update", "-oAPT::Update::Error-Mode=any"]);
        let Err(cause) = child::run(update, || {}) else { return Lists::Whole };
        // apt has one exit status for all failures.
        let lacks_suite =
            Failure::of(&cause).is_some_and(|it| it.stderr.contains("does not have a Release file"));
        let error = Error::of_io("run apt-get update", cause);
        if lacks_suite { Lists::NoSuchSuite(error) } else { Lists::Partial(error) }
    }

    /// What the `words` of an `apt-get` would install on a machine that has nothing.
    pub fn packages_after(&self, words: &[&str]) -> Result<Vec<Remote>> {
        let plan = self.run("apt-get", &[words, &["--simulate", "--no-install-recommends"]].concat())?;
        let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        self.named(&Vec::from_iter(names.map(String::from)))
    }

    /// Each of `names` may end in `=VERSION`.
    pub fn named(&self, names: &[String]) -> Result<Vec<Remote>> {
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
        let mut apt = Self { state, sources: None, arch: settings.arch(), lists: Lists::Whole };
        let archive = settings.apt_archive.as_deref().or_else(|| archive_for_ubuntu(suite, apt.arch));
        if suite.is_some() || archive.is_some() {
            let sources = apt.state.path().join("sources.list");
            fs::write(&sources, apt.source_line(archive, suite, settings)?).cannot("write to the cache")?;
            apt.sources = Some(sources);
        }
        apt.lists = apt.update();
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

    pub fn run(&self, tool: &str, args: &[&str]) -> Result<String> {
        child::run(self.command(tool, args), || {}).cannot(format_args!("run {tool} {}", args[0]))
    }

    fn command(&self, tool: &str, args: &[&str]) -> Command {
        let state = self.state.path();
        let mut command = Command::new(tool);
        command.current_dir(state).arg("-c").arg(state.join("apt.conf"));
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
        command
    }

    pub fn locate(&self, packages: &[&Package]) -> Result<Vec<Remote>> {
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

/// On Ubuntu, the archive for what its own sources lack: Debian's suites, and another architecture.
fn archive_for_ubuntu(suite: Option<&str>, arch: &Arch) -> Option<&'static str> {
    os_release("UBUNTU_CODENAME")?;
    if suite.is_some_and(debian_suites::has) {
        return Some(debian_suites::ARCHIVE);
    }
    arch.is_foreign().then_some(arch.tools.ubuntu_archive)
}

/// The keys of Debian's and of Ubuntu's archive, and those that this machine's apt trusts for any source.
fn usual_keyrings() -> Vec<PathBuf> {
    let of_archives =
        ["debian", "ubuntu"].map(|name| format!("/usr/share/keyrings/{name}-archive-keyring.gpg").into());
    let mut files = entries_of(Path::new("/etc/apt/trusted.gpg.d"));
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
