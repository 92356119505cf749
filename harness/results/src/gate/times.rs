//! How long the slow tests took when they were blessed, one a line, as `SECONDS  SUITE  TEST`. Every shard has this file,
//! so all come to the same shares.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::baseline::Baseline;
use super::{entry_for, numbered};
use crate::text::one_line;
use crate::{Run, Status};

const HEADING: &str = "# About how many seconds the slow tests take, to balance shards. `kernbed gate --bless` writes this file.\n";
/// A quicker test gets no line, and counts as one second.
const SLOW: u64 = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Times(BTreeMap<(String, String), u32>);

impl Times {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let lines = numbered(text, "seconds, a suite and a test, as in `40 tools slow.sh`")?;
        Ok(Self(lines.into_iter().map(|(seconds, suite, (test, _))| ((suite, test), seconds)).collect()))
    }

    pub fn seconds(&self, suite: &str, test: &str) -> u64 {
        self.0.get(&(suite.into(), one_line(test))).map_or(1, |seconds| (*seconds).max(1).into())
    }

    /// A time stays unless it has halved or doubled, so that the file does not change with every blessing.
    pub fn update(&mut self, run: &Run, baseline: &Baseline) {
        self.0.retain(|(suite, test), _| baseline.status_of(suite, test).is_some());
        for test in run.tests.iter().filter(|test| test.status != Status::NotRun) {
            let (key, now) = ((run.suite.clone(), one_line(&test.name)), test.duration_ms / 1000);
            let before = self.0.get(&key).map(|seconds| u64::from(*seconds));
            if before.is_some_and(|before| (before / 2..=before * 2).contains(&now)) {
                continue;
            }
            self.0.remove(&key);
            self.0.extend((now >= SLOW).then(|| (key, now.try_into().unwrap_or(u32::MAX))));
        }
    }

    pub fn render(&self) -> String {
        let mut text = HEADING.to_owned();
        for ((suite, test), seconds) in &self.0 {
            let _ = writeln!(text, "{seconds:5}  {suite}  {}", entry_for(&(test.clone(), None)));
        }
        text
    }
}
