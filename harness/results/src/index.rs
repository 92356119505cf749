//! Finds, among the many entries of a list, the few that can match a name.
//!
//! Lists that `--bless` has written have tens of thousands of entries, nearly all without a wildcard.

use std::collections::HashMap;

/// It holds the entries' places in their list. What it gives are candidates, which the caller still matches.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    by_test: HashMap<String, OfOneTest>,
    /// Those whose test is no plain name.
    for_any_test: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
struct OfOneTest {
    all: Vec<usize>,
    by_subtest: HashMap<String, Vec<usize>>,
    /// Those whose subtest is no plain name, or that have none.
    for_any_subtest: Vec<usize>,
}

impl Index {
    /// `test` and `subtest` are what the entry names, where it does so without a wildcard.
    pub fn add(&mut self, place: usize, test: Option<&str>, subtest: Option<&str>) {
        let Some(test) = test else { return self.for_any_test.push(place) };
        let of_test = self.by_test.entry(test.into()).or_default();
        of_test.all.push(place);
        match subtest {
            Some(subtest) => of_test.by_subtest.entry(subtest.into()).or_default().push(place),
            None => of_test.for_any_subtest.push(place),
        }
    }

    /// The entries that can be for `test` or for any subtest of it, in no order.
    pub fn within(&self, test: &str) -> impl Iterator<Item = usize> + use<'_> {
        let named = self.by_test.get(test).into_iter().flat_map(|of_test| &of_test.all);
        named.chain(&self.for_any_test).copied()
    }

    /// The entries that can be for the whole of `test`, for `subtest`, or for one around it, in their order.
    pub fn around(&self, test: &str, subtest: Option<&str>) -> Vec<usize> {
        let mut places = self.for_any_test.clone();
        if let Some(of_test) = self.by_test.get(test) {
            places.extend(&of_test.for_any_subtest);
            for name in subtest.into_iter().flat_map(with_outer_names) {
                places.extend(of_test.by_subtest.get(name).into_iter().flatten());
            }
        }
        places.sort_unstable();
        places
    }
}

/// `a/b/c` gives `a`, `a/b` and `a/b/c`.
pub(crate) fn with_outer_names(subtest: &str) -> impl Iterator<Item = &str> {
    subtest.match_indices('/').map(|(at, _)| &subtest[..at]).chain([subtest])
}
