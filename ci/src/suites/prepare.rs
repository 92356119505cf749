//! Turns a suite's settings into the processes that run it, building what has to be built.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use kernbed::internal::{AGENT_FLAG, SuiteKind};
use kernbed_results::Pattern;
use kernbed_vm::internal::{self, Context, find_program};
use kernbed_vm::{Error, Result};

use super::{Driver, Side, Suite, cargo};

const PLACEHOLDERS: [&str; 3] = ["{kernel}", "{tree}", "{build}"];

/// A process that takes a test binary's flags.
#[derive(Clone, Debug)]
pub struct Prepared {
    pub name: String,
    pub kind: SuiteKind,
    pub program: PathBuf,
    /// What goes before those flags, and after them.
    pub before: Vec<String>,
    pub after: Vec<String>,
    pub dir: PathBuf,
    /// It is a package's own, and expects what Cargo would set.
    pub from_cargo: bool,
}

impl Prepared {
    /// The kernel's options and modules that a kernbed binary's tests require.
    pub(super) fn requirements(&self) -> Result<[Vec<String>; 2]> {
        let mut command = Command::new(&self.program);
        command.arg("--list-requirements").env_remove("KERNBED_ARGS");
        let listed = internal::run(command, || {}).and_then(|text| Ok(serde_json::from_str(&text)?));
        listed.cannot(format_args!("ask {} what it requires", self.program.display()))
    }
}

impl Suite {
    fn texts(&self) -> impl Iterator<Item = &String> {
        let suite = &self.settings;
        [&suite.command, &suite.objects, &suite.build, &suite.flags]
            .into_iter()
            .chain(&suite.cargo)
            .flatten()
            .chain(&suite.tree)
            .chain(&suite.dir)
    }

    pub(super) fn depends_on_the_kernel(&self) -> bool {
        self.texts().any(|text| PLACEHOLDERS.iter().any(|placeholder| text.contains(placeholder)))
    }

    /// Whether it uses the source or the build folder of the kernel that it runs on.
    pub fn uses_the_tree(&self) -> bool {
        let lists = self.settings.allow.iter().chain(&self.settings.deny);
        self.texts().chain(lists).any(|text| text.contains("{tree}") || text.contains("{build}"))
    }
}

/// Puts what they stand for in the place of `{kernel}`, `{tree}` and `{build}`.
pub fn fill_in(text: &str, side: Option<&Side>) -> Result<String> {
    let shown = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let values =
        side.map(|side| [Some(side.name.clone()), shown(&side.tree), shown(&side.build)]).unwrap_or_default();
    PLACEHOLDERS.iter().zip(values).filter(|(placeholder, _)| text.contains(**placeholder)).try_fold(text.to_owned(), |text, (placeholder, value)| {
        let lacking = || Error::usage(format_args!("a suite has {placeholder} in its settings, and this kernel is not built from a source tree")).help("name a source tree as the kernel, or leave the suite out with --suite");
        Ok(text.replace(placeholder, &value.ok_or_else(lacking)?))
    })
}

/// Told without running it, as another kind of program would run its tests on the host.
fn is_ours(program: &Path) -> bool {
    // An ordinary test binary that depends on kernbed may have our flag too.
    let has = |bytes: &[u8], text: &str| memchr::memmem::find(bytes, text.as_bytes()).is_some();
    fs::read(program).is_ok_and(|bytes| has(&bytes, AGENT_FLAG) && !has(&bytes, "RUST_TEST_SHUFFLE_SEED"))
}

impl Driver {
    pub(super) fn prepare(&self, suite: &Suite, side: Option<&Side>) -> Result<Vec<Prepared>> {
        let wrong = |error: Error| {
            if suite.name.is_empty() {
                error
            } else {
                error.within(format_args!("cannot prepare the suite {}", suite.name))
            }
        };
        let mut prepared = self.prepare_all(suite, side).map_err(wrong)?;
        let wanted = &self.flags.suite;
        prepared.retain(|prepared| {
            wanted.is_empty() || wanted.contains(&suite.name) || wanted.contains(&prepared.name)
        });
        Ok(prepared)
    }

    fn prepare_all(
        &self,
        Suite { name, settings: suite, .. }: &Suite,
        side: Option<&Side>,
    ) -> Result<Vec<Prepared>> {
        let words =
            |texts: &[String]| texts.iter().map(|text| fill_in(text, side)).collect::<Result<Vec<_>>>();
        let place = |text: &str| fill_in(text, side).map(|text| self.settings.place(&text));
        let (home, dir) = (self.settings.place(""), place(suite.dir.as_deref().unwrap_or(""))?);
        if let [program, args @ ..] = &words(&suite.build)?[..] {
            let mut build = Command::new(self.program(program)?);
            let status = build
                .args(args)
                .current_dir(&home)
                .stdin(Stdio::null())
                .stdout(std::io::stderr())
                .status()
                .cannot(format_args!("run {program}"))?;
            if !status.success() {
                return Err(Error::usage(format_args!("its build command failed ({status})")));
            }
        }
        if !dir.is_dir() {
            return Err(Error::usage(format_args!("there is no folder {}", dir.display())));
        }

        let ourselves = std::env::current_exe().cannot("find the kernbed command")?;
        let blank = Prepared {
            name: name.clone(),
            kind: suite.kind,
            program: ourselves,
            before: words(&suite.flags)?,
            after: Vec::new(),
            dir,
            from_cargo: false,
        };
        if let Some(args) = &suite.cargo {
            return by_cargo(&words(args)?, blank);
        }
        let mut command = words(&suite.command)?;
        let program = command.first().map(|program| self.program(program)).transpose()?.unwrap_or_default();
        let prepared = match suite.kind {
            SuiteKind::Verify => {
                let tree = suite
                    .tree
                    .as_deref()
                    .map(place)
                    .transpose()?
                    .map(|tree| format!("--tree={}", tree.display()));
                let objects = suite
                    .objects
                    .iter()
                    .map(|pattern| matching(&place(pattern)?))
                    .collect::<Result<Vec<_>>>()?;
                Prepared {
                    before: ["verify".into()]
                        .into_iter()
                        .chain(tree)
                        .chain(objects.concat())
                        .chain(blank.before)
                        .collect(),
                    ..blank
                }
            }
            SuiteKind::Kselftest => foreign(
                self.program(&blank.dir.join("run_kselftest.sh").display().to_string())?,
                Vec::new(),
                blank,
            ),
            SuiteKind::Kernbed if !is_ours(&program) => {
                return Err(Error::usage(format_args!("{} is no kernbed test binary", program.display()))
                    .help("give the suite a `kind`, such as \"libtest\", \"tap\" or \"command\""));
            }
            SuiteKind::Kernbed => {
                Prepared { program, before: [command.split_off(1), blank.before].concat(), ..blank }
            }
            // It looks for its modules and objects in the folder that it is started in.
            SuiteKind::TestProgs if suite.dir.is_none() => foreign(
                program.clone(),
                command.split_off(1),
                Prepared { dir: program.parent().unwrap_or(&home).into(), ..blank },
            ),
            _ => foreign(program, command.split_off(1), blank),
        };
        Ok(vec![prepared])
    }

    /// A bare name is for `PATH` to find.
    fn program(&self, name: &str) -> Result<PathBuf> {
        let path = if name.contains('/') { self.settings.place(name) } else { name.into() };
        find_program(&path).ok_or_else(|| {
            Error::usage(format_args!("there is no program {}", path.display()))
                .help("a path starts at kernbed.toml; `build` can name a command that makes it")
        })
    }
}

fn foreign(program: PathBuf, args: Vec<String>, blank: Prepared) -> Prepared {
    let kind = serde_json::json!(blank.kind).as_str().unwrap_or_default().to_owned();
    let before = ["foreign".into(), kind, blank.name.clone()].into_iter().chain(blank.before).collect();
    Prepared {
        before,
        after: ["--".into(), program.display().to_string()].into_iter().chain(args).collect(),
        ..blank
    }
}

/// One for each binary of the suite's kind. Where there are several, each adds its target to the name.
fn by_cargo(args: &[String], blank: Prepared) -> Result<Vec<Prepared>> {
    if blank.name.is_empty() && !blank.dir.ancestors().any(|dir| dir.join("Cargo.toml").exists()) {
        return Err(Error::usage("there is no suite to run").help(
            "run this in a Cargo package that has kernbed tests, or add [suites.NAME] to kernbed.toml",
        ));
    }
    let mut targets = cargo::test_binaries(args, &blank.dir)?;
    targets.retain(|target| is_ours(&target.program) == (blank.kind == SuiteKind::Kernbed));
    if targets.is_empty() {
        let other = if blank.kind == SuiteKind::Kernbed {
            "for ordinary tests, give a suite kind = \"libtest\""
        } else {
            "a kernbed binary needs no `kind`"
        };
        return Err(Error::usage("Cargo built no test binary of that kind").help(other));
    }
    let (several, mut prepared) = (targets.len() > 1, Vec::<Prepared>::new());
    for target in targets {
        let mut name = match &blank.name[..] {
            "" => target.name,
            name if several => format!("{name}.{}", target.name),
            name => name.into(),
        };
        while prepared.iter().any(|other| other.name == name) {
            name += "+";
        }
        let own = Prepared { name, dir: target.dir, from_cargo: true, ..blank.clone() };
        prepared.push(if blank.kind == SuiteKind::Kernbed {
            Prepared { program: target.program, ..own }
        } else {
            foreign(target.program, Vec::new(), own)
        });
    }
    Ok(prepared)
}

/// The files that a path names, whose last part may have `*` in it.
fn matching(path: &Path) -> Result<Vec<String>> {
    let pattern = Pattern::glob(&path.file_name().unwrap_or_default().to_string_lossy());
    let entries = fs::read_dir(path.parent().unwrap_or(path)).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries
        .filter(|entry| pattern.matches(&entry.file_name().to_string_lossy(), 0))
        .map(|entry| entry.path().display().to_string())
        .collect();
    files.sort();
    if files.is_empty() {
        Err(Error::usage(format_args!("no file matches {}", path.display())))
    } else {
        Ok(files)
    }
}
