//! The variables that have Kbuild put gcov's counters in some objects, and in no others.

use std::collections::BTreeSet;

/// With more, the variables would not fit in the environment of `make`.
const MOST_OBJECTS: usize = 2000;
/// With more, only the objects of the changed files get the [`EXACT`] flags.
const MOST_EXACT: usize = 32;
/// GCC adds the counters after its first optimizations, which merge lines such as `return -EINVAL;` with others.
/// The later ones are enough for the kernel to build.
const EXACT: &str = "-fdisable-tree-early_optimizations";

#[derive(Default)]
pub struct Instrumented {
    /// By their paths in the build folder.
    pub objects: BTreeSet<String>,
    /// Those among them whose own source has changed.
    own: BTreeSet<String>,
}

impl Instrumented {
    /// Adds the object of the source file `path`, whether or not there is one.
    pub fn add_own(&mut self, path: &str) {
        if let Some(object) = path.strip_suffix(".c").map(|stem| format!("{stem}.o"))
            && self.add(&object)
        {
            self.own.insert(object);
        }
    }

    /// Returns whether it is new.
    pub fn add(&mut self, object: &str) -> bool {
        let is_plain =
            object.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._+-".contains(letter));
        is_plain
            && object.ends_with(".o")
            && self.objects.len() < MOST_OBJECTS
            && self.objects.insert(object.into())
    }

    pub fn is_full(&self) -> bool {
        self.objects.len() == MOST_OBJECTS
    }

    /// `make` works these out anew for each object, where `$@` is its path. A Makefile that exempts a file from
    /// CONFIG_GCOV_PROFILE_ALL, as it could not run with counters, so exempts it from ours.
    pub fn variables(&self) -> Vec<String> {
        if self.objects.is_empty() {
            return Vec::new();
        }
        let only_for = |objects: &BTreeSet<String>, value: &str| {
            format!("$(if $(filter {},$@),{value})", objects.iter().cloned().collect::<Vec<_>>().join(" "))
        };
        let exact = if self.objects.len() > MOST_EXACT { &self.own } else { &self.objects };
        let flags = only_for(exact, &format!("$(if $(CONFIG_CC_IS_GCC),{EXACT})"));
        vec![
            format!("CONFIG_GCOV_PROFILE_ALL={}", only_for(&self.objects, "y")),
            format!("CFLAGS_KERNEL={flags}"),
            format!("CFLAGS_MODULE={flags}"),
        ]
    }
}
