//! A suite as the settings or a command describe it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use kernbed_kernels::BuildError;
use kernbed_kernels::arch::Arch;
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::Program;
use kernbed_results::{List, Mode, Selection};

use super::placeholders::{fill_in, is_for_one_kernel, names_the_tree};
use super::{Keys, Kind, Preparation, UNSUITED};
use crate::flags::SuiteFlags;
use crate::kernel::ReadyKernel;
use crate::settings::{Settings, SuiteTable, units};
use crate::suite::Suite;
use crate::tree::InTree;

#[derive(Clone)]
pub struct SuiteSettings {
    /// Empty for the suite that stands in when the settings have none.
    pub name: String,
    pub keys: Arc<dyn Keys>,
    pub flags: SuiteFlags,
    pub dir: Option<String>,
    pub build: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The files that list its tests.
    pub lists: Vec<(List, String)>,
    /// What it was read from, and is read from again for each kernel if that has placeholders.
    written: Option<(SuiteTable, Kind)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProjectBuild {
    command: Vec<String>,
    /// Its arguments and its folder.
    cargo: Option<(Vec<String>, Option<String>)>,
    env: BTreeMap<String, String>,
}

impl SuiteSettings {
    pub fn new(name: &str, keys: impl Keys + 'static) -> Self {
        Self::of(name, Arc::new(keys), SuiteFlags::default())
    }

    fn of(name: &str, keys: Arc<dyn Keys>, flags: SuiteFlags) -> Self {
        let (dir, build, env, lists) = Default::default();
        Self { name: name.into(), keys, flags, dir, build, env, lists, written: None }
    }

    /// The first of `kinds` is that of a suite which names none.
    pub fn read(table: &SuiteTable, kinds: &[Kind]) -> Result<Self> {
        let wanted = table.kind.as_deref().unwrap_or(kinds[0].name);
        let read = || {
            let Some(kind) = kinds.iter().find(|kind| kind.name == wanted) else {
                let names: Vec<_> = kinds.iter().map(|kind| kind.name).collect();
                return Err(Error::usage(format_args!("there is no kind of suite called {wanted:?}"))
                    .help(format_args!("the kinds are {}", names.join(", "))));
            };
            Self::read_as(table, *kind).map_err(|error| error.or_help(help_with_keys(table, kind, kinds)))
        };
        read().map_err(|error| error.prefixed(format_args!("{}: in the suite {}", table.place, table.name)))
    }

    fn read_as(table: &SuiteTable, kind: Kind) -> Result<Self> {
        let (keys, mut flags) = (kind.read)(&table.own, &table.flags)?;
        if !keys.are_complete(table) {
            return Err(Error::usage(UNSUITED));
        }
        if flags.filters.run_ignored_tests() && !keys.has_ignored_tests() {
            return Err(Error::usage(format_args!("a suite of the kind {} has no ignored tests", kind.name))
                .help("take --ignored and --include-ignored out of its flags"));
        }
        flags.run.policy.timeout = flags.run.policy.timeout.or(table.timeout);
        let listed = |list, files: &[String]| Vec::from_iter(files.iter().map(|file| (list, file.clone())));
        Ok(Self {
            dir: table.dir.clone(),
            build: if table.build.is_empty() { keys.default_build(table) } else { table.build.clone() },
            env: table.env.clone(),
            lists: [listed(List::Allow, &table.allow), listed(List::Deny, &table.deny)].concat(),
            written: Some((table.clone(), kind)),
            ..Self::of(&table.name, keys, flags)
        })
    }

    fn has_a_text(&self, is_wanted: fn(&str) -> bool) -> bool {
        self.written.iter().any(|(table, _)| table.clone().texts_mut().iter().any(|text| is_wanted(text)))
    }

    /// Whether what it builds or runs differs from kernel to kernel.
    pub fn depends_on_the_kernel(&self) -> bool {
        self.keys.in_tree().is_some() || self.has_a_text(is_for_one_kernel) || self.has_a_text(names_the_tree)
    }

    /// Whether it uses a checkout of the source, or the build folder, of the kernel that it runs on.
    pub fn uses_the_tree(&self) -> bool {
        self.keys.in_tree() == Some(InTree::BpfCases)
            || self.has_a_text(names_the_tree)
            || self.lists.iter().any(|(_, file)| names_the_tree(file))
    }

    /// The programs that its `build` and its `command` start with, as far as they must be there before it runs.
    pub fn named_programs(&self, settings: &Settings) -> Vec<PathBuf> {
        let Some((table, _)) = &self.written else { return Vec::new() };
        let command = table.own.get("command").and_then(|value| units::words(value.clone()).ok());
        let is_the_hosts = |name: &String| match name.contains('/') {
            true => self.build.is_empty(),
            false => !settings.names_a_root(),
        };
        let command = command.and_then(|words| words.into_iter().next()).filter(is_the_hosts);
        let names = self.build.first().cloned().into_iter().chain(command).filter(|name| !name.contains('{'));
        names.map(|name| if name.contains('/') { settings.place(&name) } else { name.into() }).collect()
    }

    /// What it runs to write into the project, if anything. Another such build may write over its files.
    pub(crate) fn build_in_the_project(&self) -> Option<ProjectBuild> {
        let cargo = self.keys.cargo_args().map(|args| (args.to_vec(), self.dir.clone()));
        let has_one = cargo.is_some() || !self.build.is_empty();
        has_one.then(|| ProjectBuild { command: self.build.clone(), cargo, env: self.env.clone() })
    }

    /// It with its placeholders filled in, for the `kernel` of this `name`.
    pub(crate) fn for_kernel(&self, name: &str, kernel: &ReadyKernel) -> Result<Self> {
        let Some((mut table, kind)) = self.written.clone() else { return Ok(self.clone()) };
        for text in table.texts_mut() {
            *text = fill_in(text, name, Some(kernel))?;
        }
        Self::read_as(&table, kind)
    }

    /// Adds its files of lists to `selection`. If that allows any test already, it stands in the place of `allow`.
    pub(crate) fn add_lists(
        &self,
        selection: &mut Selection,
        settings: &Settings,
        name: &str,
        kernel: Option<&ReadyKernel>,
    ) -> Result<()> {
        let allows_already = selection.is_restricted();
        for (list, written) in self.lists.iter().filter(|(list, _)| *list == List::Deny || !allows_already) {
            let file = settings.place(&fill_in(written, name, kernel)?);
            if file.exists() || !is_for_one_kernel(written) {
                selection.add_file(*list, Mode::Glob, &file)?;
            }
        }
        Ok(())
    }

    /// Runs its `build`, and has its kind do the rest, for guests of `arch`.
    pub(crate) fn prepare(
        &self,
        settings: &Settings,
        arch: &'static Arch,
        kernel: Option<&ReadyKernel>,
    ) -> Result<Vec<Suite>, BuildError> {
        let dir = settings.place(self.dir.as_deref().unwrap_or(""));
        let (name, env, has_its_own_dir) = (&self.name, &self.env, self.dir.is_some());
        let flags = &self.flags;
        let preparation = Preparation { name, env, dir, has_its_own_dir, flags, settings, arch, kernel };
        let prepared =
            self.run_build(&preparation).map_err(Into::into).and_then(|()| self.keys.prepare(&preparation));
        prepared.map_err(|error| match error {
            BuildError::Other(error) if self.written.is_some() => {
                error.within(format_args!("cannot prepare the suite {}", self.name)).into()
            }
            error => error,
        })
    }

    fn run_build(&self, preparation: &Preparation) -> Result<()> {
        if !self.build.is_empty() {
            let Program { path, args, .. } = preparation.find_on_host(&self.build)?;
            let mut build = Command::new(&path);
            build.args(args).envs(&self.env).current_dir(preparation.settings.place(""));
            build.stdin(Stdio::null()).stdout(std::io::stderr());
            let status = build.status().cannot(format_args!("run {}", path.display()))?;
            if !status.success() {
                return Err(Error::usage(format_args!("its build command failed ({status})")));
            }
        }
        if !preparation.dir.is_dir() {
            return Err(Error::usage(format_args!("there is no folder {}", preparation.dir.display())));
        }
        Ok(())
    }
}

/// What `kind` needs, and which others of `kinds` would take the keys of `table`.
fn help_with_keys(table: &SuiteTable, kind: &Kind, kinds: &[Kind]) -> String {
    let suited = kinds.iter().filter(|other| {
        !table.own.is_empty() && (other.read)(&table.own, &[]).is_ok_and(|(keys, _)| keys.are_complete(table))
    });
    match suited.map(|other| other.name).collect::<Vec<_>>().join("\" or \"") {
        others if others.is_empty() => kind.help.into(),
        others => format!("{}; those keys are for kind = \"{others}\"", kind.help),
    }
}
