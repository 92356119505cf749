//! Remembers, in the cache, which of a suite's tests took long when they last ran.

use std::collections::BTreeMap;
use std::time::Duration;

use kernbed_kernels::cache::Cache;
use kernbed_kernels::fingerprint;

use crate::plan::Plan;

/// It does not matter when a shorter test starts, so those keep the order of their names.
const LONG: Duration = Duration::from_millis(500);

pub struct LongTests {
    /// Without one, the tests merely run in the order of their names.
    cache: Option<Cache>,
    note: String,
    millis: BTreeMap<String, u64>,
    has_changed: bool,
}

impl LongTests {
    /// A test that is long on one kernel is usually so on the next, so all kernels share a note.
    pub fn recall(plan: &Plan) -> Self {
        let suite = [plan.suite.dir.as_os_str().as_encoded_bytes(), plan.suite.name.as_bytes()];
        let note = format!("long-tests-{}", fingerprint::key(suite));
        let cache = plan.in_vm().then(|| Cache::open(&plan.vm.cache).ok()).flatten();
        let millis = cache.as_ref().and_then(|cache| cache.recall(&note)).unwrap_or_default();
        Self { cache, note, millis, has_changed: false }
    }

    pub fn millis(&self, test: &str) -> Option<u64> {
        self.millis.get(test).copied()
    }

    pub fn note(&mut self, test: &str, took: Duration) {
        if took >= LONG {
            self.millis.insert(test.into(), took.as_millis() as u64);
            self.has_changed = true;
        } else {
            self.has_changed |= self.millis.remove(test).is_some();
        }
    }

    pub fn remember(&self) {
        if let Some(cache) = self.cache.as_ref().filter(|_| self.has_changed) {
            let _ = cache.remember(&self.note, &self.millis);
        }
    }
}
