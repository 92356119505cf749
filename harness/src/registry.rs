//! The tests of a suite: those that are linked into this binary, or those that the `kernbed` command gives.

use std::path::Path;
use std::sync::LazyLock;

use kernbed_results::Run;
use kernbed_vm::internal::Recipe;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::annotated::Annotated;
use crate::foreign::Program;
use crate::requirement::Requirement;

#[doc(hidden)]
pub struct Selftest {
    pub name: &'static str,
    pub module: &'static str,
    pub body: Body,
    pub ignored: Option<&'static str>,
    pub serial: bool,
    pub group: Option<&'static str>,
    pub pristine: bool,
    pub timeout_secs: Option<u64>,
    pub requires: &'static [Requirement],
}

#[doc(hidden)]
pub enum Body {
    Function(fn() -> Result<()>),
    Linked(&'static Annotated),
    /// The agent does not know this test, and is told what to do.
    Given(&'static Work),
}

#[doc(hidden)]
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Work {
    Annotated(Annotated),
    Program(Program),
    /// The test could not even be prepared, and fails with this text.
    Broken(String),
}

impl Body {
    pub(crate) fn run(&self) -> Result<()> {
        match self {
            Self::Function(function) => function(),
            Self::Linked(object) => object.run(),
            Self::Given(Work::Annotated(object)) => object.run(),
            Self::Given(Work::Program(program)) => program.run(),
            Self::Given(Work::Broken(text)) => {
                println!("{}", text.split_once('\n').unwrap_or_default().1);
                Err(crate::Error::msg(text.lines().next().unwrap_or_default()).nowhere())
            }
        }
    }
}

#[doc(hidden)]
#[linkme::distributed_slice]
pub static TESTS: [Selftest];

/// The functions and the annotated objects in this binary.
pub(crate) fn linked() -> &'static [&'static Selftest] {
    static ALL: LazyLock<Vec<&Selftest>> = LazyLock::new(|| {
        let annotated = Annotated::linked()
            .map(|(name, object)| Selftest::plain(name, Body::Linked(Box::leak(object.into()))));
        TESTS.iter().chain(annotated).collect()
    });
    &ALL
}

/// The tests to choose from, and where they came from.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Suite {
    pub(crate) name: &'static str,
    pub(crate) package: &'static str,
    pub(crate) manifest_dir: &'static str,
    pub(crate) tests: &'static [&'static Selftest],
    /// The command that runs it, unless that is Cargo or this binary alone.
    pub(crate) command: &'static [String],
}

impl Suite {
    /// The suite that this binary is.
    pub fn linked(name: &'static str, package: &'static str, manifest_dir: &'static str) -> Self {
        Self { name, package, manifest_dir, tests: linked(), command: &[] }
    }

    /// A suite that `command` puts together. Paths in its failures are shown from `root`.
    pub fn given(name: &str, root: &Path, command: Vec<String>, tests: Vec<(String, Work)>) -> Self {
        let tests = tests.into_iter().map(|(name, work)| Selftest::given(name, work));
        let manifest_dir = root.display().to_string().leak();
        Self {
            name: name.to_owned().leak(),
            package: "",
            manifest_dir,
            tests: tests.collect::<Vec<_>>().leak(),
            command: command.leak(),
        }
    }

    /// Adds what any of its tests requires, so that every selection of them gets the same kernel.
    pub(crate) fn add_requirements(&self, recipe: &mut Recipe) {
        self.tests.iter().flat_map(|test| test.requires).for_each(|need| need.add_to(recipe));
    }

    pub(crate) fn empty_run(&self) -> Run {
        Run { suite: self.name.into(), package: self.package.into(), ..Run::default() }
    }

    /// The root of the Cargo workspace, without the cost of asking Cargo.
    pub(crate) fn workspace_root(&self) -> &'static Path {
        let is_root = |dir: &&Path| {
            let manifest = std::fs::read_to_string(dir.join("Cargo.toml")).unwrap_or_default();
            manifest.lines().any(|line| line.trim_start().starts_with("[workspace"))
        };
        let package = Path::new(self.manifest_dir);
        package.ancestors().find(is_root).unwrap_or(package)
    }
}

impl Selftest {
    /// A test lasts as long as its process, as those that `#[selftest]` makes do.
    fn plain(name: &'static str, body: Body) -> &'static Self {
        let (ignored, group, timeout_secs) = (None, None, None);
        Box::leak(Box::new(Self {
            name,
            module: "progs",
            body,
            ignored,
            serial: false,
            group,
            pristine: false,
            timeout_secs,
            requires: &[],
        }))
    }

    pub(crate) fn given(name: String, work: Work) -> &'static Self {
        Self::plain(name.leak(), Body::Given(Box::leak(work.into())))
    }

    pub(crate) fn place(&self) -> Option<usize> {
        let (all, this) = (TESTS.as_ptr_range(), std::ptr::from_ref(self));
        all.contains(&this).then(|| (this.addr() - all.start.addr()) / size_of::<Self>())
    }

    pub(crate) fn work(&self) -> Option<&Work> {
        if let Body::Given(work) = self.body { Some(work) } else { None }
    }

    /// What the test's process is called: as much of the name as the kernel keeps.
    pub(crate) fn comm(&self) -> String {
        self.name.chars().map(|letter| if letter.is_ascii() { letter } else { '_' }).take(15).collect()
    }
}
