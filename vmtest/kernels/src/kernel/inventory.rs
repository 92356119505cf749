//! What the cache holds, for `kernbed kernel list` and `kernbed kernel gc`.

use std::time::SystemTime;

use super::Record;
use super::spec::Spec;
use crate::arch::Arch;
use crate::cache::{Cache, Shelf, Stored};
use crate::files::{name_of, read_json};
use crate::pins;

/// A kernel in the cache, as `kernbed kernel list` shows it.
pub struct Listed {
    /// What `uname -r` prints in it.
    pub release: String,
    pub arch: &'static Arch,
    /// The names that resolve to it, or else the name that it was fetched by.
    pub names: Vec<String>,
    /// The space that it takes.
    pub bytes: u64,
    /// When it was last asked for.
    pub used: SystemTime,
}

/// The names that lead to a cached kernel. There are none if an update has replaced it.
fn names(cache: &Cache, stored: &Stored, record: &Record) -> Vec<String> {
    let mut names = pins::names_of(cache, &name_of(&stored.path));
    let can_move =
        matches!(Spec::parse(record.origin.as_ref()), Ok(Spec::Apt(_) | Spec::Mainline(_) | Spec::Oci(_)));
    if stored.shelf != Shelf::Downloads || !can_move {
        names.push(record.origin.clone());
    }
    names.sort();
    names
}

/// Whether `stored` can be rebuilt offline, or no name resolves to it any more.
pub fn is_dispensable(cache: &Cache, stored: &Stored) -> bool {
    match stored.shelf {
        Shelf::Snapshots | Shelf::Local | Shelf::Workshops => true,
        Shelf::Headers | Shelf::Roots => pins::names_of(cache, &name_of(&stored.path)).is_empty(),
        Shelf::Downloads => read_json(&stored.path.join("kernel.json"))
            .is_none_or(|record| names(cache, stored, &record).is_empty()),
    }
}

/// The kernels in the cache, the last used first.
pub fn list(cache: &Cache) -> Vec<Listed> {
    let listed = cache.stored().into_iter().filter_map(|stored| {
        let record: Record = read_json(&stored.path.join("kernel.json"))?;
        Some(Listed {
            names: names(cache, &stored, &record),
            arch: record.arch,
            release: record.release,
            bytes: stored.bytes,
            used: stored.used,
        })
    });
    let mut listed: Vec<_> = listed.collect();
    listed.sort_by_key(|kernel| std::cmp::Reverse(kernel.used));
    listed
}
