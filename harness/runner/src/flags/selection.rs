//! The flags that select tests: libtest's filters, and the lists of `test_progs`.

use std::path::Path;

use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_results::{List, Mode, Selection};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct Filters {
    /// Run the tests whose names contain any of these
    #[arg(value_name = "FILTER")]
    pub names: Vec<String>,
    /// Match whole names with filters and --skip
    #[arg(long)]
    exact: bool,
    /// Leave out the tests whose names contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Run only the ignored tests
    #[arg(long)]
    ignored: bool,
    /// Run the ignored tests too
    #[arg(long)]
    include_ignored: bool,
    /// As `cargo bench` passes it: there are no benchmarks, so nothing runs.
    #[arg(long, hide = true)]
    bench: bool,
    // libtest's, which IDEs pass and which change nothing here.
    #[arg(short = 'Z', hide = true)]
    unstable: Vec<String>,
    #[arg(long, aliases = ["report-time", "ensure-time", "exclude-should-panic"], hide = true)]
    test: bool,
}

impl Filters {
    pub fn pass(&self, test: &TestInfo) -> bool {
        let matches = |filter: &String| {
            // An IDE names a test by its path, without the crate.
            let path;
            let name = if filter.contains("::") && !test.module.is_empty() {
                path = format!("{}::{}", test.module, test.name);
                path.split_once("::").map_or("", |(_crate, rest)| rest)
            } else {
                &test.name
            };
            if self.exact { name == filter } else { name.contains(filter) }
        };
        let is_named = self.names.is_empty() || self.names.iter().any(matches);
        test.filters_itself
            || is_named && (test.ignored.is_some() || !self.ignored) && !self.skip.iter().any(matches)
    }

    /// As libtest takes them.
    pub fn words(&self) -> Vec<String> {
        let switches = [
            ("--exact", self.exact),
            ("--ignored", self.ignored),
            ("--include-ignored", self.include_ignored),
        ];
        let switches = switches.into_iter().filter(|(_, is_on)| *is_on).map(|(word, _)| word.to_owned());
        switches
            .chain(self.skip.iter().map(|name| format!("--skip={name}")))
            .chain(self.names.clone())
            .collect()
    }

    /// Why `test` is listed and not run. The reason may be empty.
    pub fn why_ignored(&self, test: &TestInfo) -> Option<String> {
        if self.bench {
            return Some("not a benchmark".into());
        }
        test.ignored.clone().filter(|_| !self.run_ignored_tests())
    }

    pub fn run_ignored_tests(&self) -> bool {
        self.ignored || self.include_ignored
    }

    /// Whether they may leave out a test that is not ignored.
    pub fn are_given(&self) -> bool {
        !self.names.is_empty() || !self.skip.is_empty() || self.bench
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct Lists {
    /// Allow TEST[/SUBTEST] by substring; a comma list or @FILE
    #[arg(short = 't', long, value_name = "LIST")]
    pub(crate) name: Vec<String>,
    /// Deny by substring
    #[arg(short = 'b', long, value_name = "LIST")]
    pub(crate) name_blacklist: Vec<String>,
    /// Allow by a glob over the whole name
    #[arg(short, long, value_name = "LIST")]
    pub(crate) allow: Vec<String>,
    /// Deny by a glob over the whole name
    #[arg(short, long, value_name = "LIST")]
    pub(crate) deny: Vec<String>,
    /// Allow by number, tests then subtests, as in 1,3-5/2-4
    #[arg(short, long, value_name = "NUMBERS")]
    pub(crate) num: Vec<String>,
}

impl Lists {
    /// What they select. The paths of their files start at `base`.
    pub fn read(&self, base: &Path) -> Result<Selection> {
        let mut selection = Selection::default();
        for (values, list, mode) in [
            (&self.name, List::Allow, Mode::Substring),
            (&self.name_blacklist, List::Deny, Mode::Substring),
            (&self.allow, List::Allow, Mode::Glob),
            (&self.deny, List::Deny, Mode::Glob),
        ] {
            values.iter().try_for_each(|value| selection.add(list, mode, value, base))?;
        }
        self.num.iter().try_for_each(|numbers| selection.add_numbers(numbers)).map_err(Error::usage)?;
        Ok(selection)
    }
}
