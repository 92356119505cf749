//! What each program cost the verifier when it was blessed, one a line, as `INSTRUCTIONS  SUITE  TEST/SUBTEST`.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::baseline::Baseline;
use super::{Key, entry_for, items, numbered};
use crate::{Run, Status};

const HEADING: &str = "# How many instructions the verifier goes through on this kernel. `kernbed gate --bless` writes this file.\n";
/// No growth fails a program that stays below this.
const CHEAP: u64 = 10_000;
/// That is 80% of the million at which the verifier gives up.
const NEAR_THE_LIMIT: u64 = 800_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Costs(BTreeMap<String, BTreeMap<Key, u64>>);

/// Why the growth from `before` to `now` fails, if it does. A program that is new has no count from before.
pub fn excess(before: Option<u64>, now: u64) -> Option<&'static str> {
    if now > NEAR_THE_LIMIT && before.is_none_or(|before| before <= NEAR_THE_LIMIT) {
        return Some("which passes 80% of the verifier's limit");
    }
    (now > CHEAP && before.is_some_and(|before| now > before.saturating_mul(2)))
        .then_some("which is more than twice as many")
}

impl Costs {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut costs = Self::default();
        for (count, suite, key) in
            numbered(text, "a count, a suite and a program, as in `1003 objects tool/on_read`")?
        {
            costs.0.entry(suite).or_default().insert(key, count);
        }
        Ok(costs)
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(BTreeMap::is_empty)
    }

    pub(super) fn of(&self, suite: &str) -> BTreeMap<Key, u64> {
        self.0.get(suite).cloned().unwrap_or_default()
    }

    /// Takes in the costs of `run`. Another line of its suite stays if `baseline`, which has the run already, has it too.
    pub fn update(&mut self, run: &Run, baseline: &Baseline) {
        let lines = self.0.entry(run.suite.clone()).or_default();
        lines.retain(|key, _| baseline.has_key(&run.suite, key));
        // One that fails keeps its count, to be held to it when it has been mended.
        lines.extend(costs_in(run));
    }

    pub fn render(&self) -> String {
        let mut text = HEADING.to_owned();
        for (suite, lines) in &self.0 {
            for (key, count) in lines {
                let _ = writeln!(text, "{count:<7}  {suite}  {}", entry_for(key));
            }
        }
        text
    }
}

/// Those of the cases that have done what they should.
pub(super) fn costs_in(run: &Run) -> BTreeMap<Key, u64> {
    let all = items(run).into_iter().filter(|item| item.status() == Status::Pass || !item.inner.is_empty());
    all.filter_map(|item| Some((item.effort()?.instructions, item.key)))
        .map(|(count, key)| (key, count))
        .collect()
}

/// What the case `key` is held against. A setting that is new may cost what the costliest of its program did.
pub(super) fn count_before(before: &BTreeMap<Key, u64>, key: &Key, is_a_setting: bool) -> Option<u64> {
    let of_its_program = || {
        let (program, _) = key.1.as_ref().filter(|_| is_a_setting)?.split_once('/')?;
        let is_of_it = |(test, case): &Key| {
            *test == key.0 && case.iter().any(|case| case.split('/').next() == Some(program))
        };
        before.iter().filter(|(known, _)| is_of_it(known)).map(|(_, count)| *count).max()
    };
    before.get(key).copied().or_else(of_its_program)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_count_fails_if_it_doubles_past_ten_thousand_or_newly_nears_the_limit() {
        let fails = |before, now| excess(before, now).is_some();
        assert!(
            fails(Some(1_003), 950_003)
                && fails(Some(5_000), 10_001)
                && fails(Some(790_000), 800_001)
                && fails(None, 800_001)
        );
        assert!(
            !fails(Some(10), 10_000)
                && !fails(Some(6_000), 12_000)
                && !fails(Some(810_000), 990_000)
                && !fails(None, 800_000)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_file_reads_back_however_it_is_saved(case in "[a-z*#\\\\]([ a-z=/\\[\\],#]{0,8}[a-z])?", count in any::<u64>(), junk in "[0-9a-z #/\n]{0,20}") {
            let costs = Costs([("s".into(), [(("o".into(), Some(case)), count)].into())].into());
            prop_assert_eq!(Costs::parse(&costs.render().replace('\n', " \r\n\n  ")), Ok(costs));
            let _ = Costs::parse(&junk);
        }
    }
}
