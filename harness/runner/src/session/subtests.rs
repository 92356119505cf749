//! Builds the tree of a test's subtests from its agent's records.

use std::time::Instant;

use kernbed_protocol::NO_SUBTEST;
use kernbed_results::{Cause, Effort, Evidence, Program};

struct Subtest {
    evidence: Evidence,
    whole_name: String,
    /// The place of the subtest that it lies in.
    outer: Option<usize>,
}

struct Open {
    id: u32,
    place: usize,
    since: Instant,
    /// A thread whose id is above this was started while the subtest was open.
    newest_thread: u32,
}

#[derive(Default)]
pub struct Subtests {
    /// In the order in which they began.
    all: Vec<Subtest>,
    open: Vec<Open>,
}

/// Whose a failure is.
pub struct Owner {
    /// The whole name of the subtest, the latest if there are several.
    pub subtest: Option<String>,
    /// It is the test's own too, as no one subtest can be shown to have caused it.
    pub is_the_tests_own: bool,
}

impl Subtests {
    fn place_of(&self, id: u32) -> Option<usize> {
        self.open.iter().rfind(|open| open.id == id).map(|open| open.place)
    }

    /// The subtest at `place`, and those around it.
    fn with_outer(&self, place: usize) -> Vec<usize> {
        std::iter::successors(Some(place), |place| self.all[*place].outer).collect()
    }

    /// Returns its whole name.
    pub fn begin(&mut self, id: u32, outer: u32, number: u32, newest_thread: u32, name: &str) -> String {
        let outer = self.place_of(outer);
        let whole_name = match outer {
            Some(outer) => format!("{}/{name}", self.all[outer].whole_name),
            None => name.to_owned(),
        };
        self.open.push(Open { id, place: self.all.len(), since: Instant::now(), newest_thread });
        self.all.push(Subtest {
            evidence: Evidence::new(name, number),
            whole_name: whole_name.clone(),
            outer,
        });
        whole_name
    }

    pub fn end(&mut self, id: u32, failures: u32, skip: Option<String>) {
        let Some(index) = self.open.iter().rposition(|open| open.id == id) else { return };
        let open = self.open.remove(index);
        let evidence = &mut self.all[open.place].evidence;
        evidence.duration = open.since.elapsed();
        if failures > 0 && evidence.causes.is_empty() {
            evidence.causes.push(Cause::UnheardAssertion);
        }
        evidence.causes.extend(skip.map(Cause::Skip));
        evidence.causes.push(Cause::Finished);
    }

    pub fn set_effort(&mut self, id: u32, effort: Effort) {
        if let Some(place) = self.place_of(id) {
            self.all[place].evidence.verifier = Some(effort);
        }
    }

    /// What is known of the program that the subtest `id` is of.
    pub fn program(&mut self, id: u32) -> Option<&mut Program> {
        let place = self.place_of(id)?;
        Some(self.all[place].evidence.program.get_or_insert_default())
    }

    /// Lays a failure of `thread` on the subtest `id`. If the thread has opened none, the subtests that
    /// were open when it was started take it.
    pub fn fail(&mut self, id: u32, thread: u32, message: &str) -> Owner {
        let candidates: Vec<_> = match self.place_of(id) {
            Some(place) => vec![place],
            None if id == NO_SUBTEST => {
                self.open.iter().filter(|open| open.newest_thread < thread).map(|open| open.place).collect()
            }
            None => Vec::new(),
        };
        let Some(&latest) = candidates.last() else { return Owner { subtest: None, is_the_tests_own: true } };
        let lineage = self.with_outer(latest);
        // Those that other threads have open, and that do not lie around the latest.
        let rivals: Vec<_> = candidates.into_iter().filter(|place| !lineage.contains(place)).collect();
        for &suspect in rivals.iter().chain([&latest]) {
            self.all[suspect].evidence.add_if_first_of_kind(Cause::Assertion(message.into()));
        }
        for &outer in &lineage[1..] {
            self.all[outer].evidence.add_if_first_of_kind(Cause::SubtestFailed(message.into()));
        }
        Owner { subtest: Some(self.all[latest].whole_name.clone()), is_the_tests_own: !rivals.is_empty() }
    }

    /// The outermost subtests, with the others inside them.
    pub fn into_tree(mut self) -> Vec<Evidence> {
        for open in &self.open {
            self.all[open.place].evidence.duration = open.since.elapsed();
        }
        // Each began after the one around it, so going backwards finds it whole.
        let mut outermost = Vec::new();
        while let Some(Subtest { mut evidence, outer, .. }) = self.all.pop() {
            evidence.subtests.reverse();
            match outer {
                Some(outer) => self.all[outer].evidence.subtests.push(evidence),
                None => outermost.push(evidence),
            }
        }
        outermost.reverse();
        outermost
    }
}
