//! A run is built from events, and must not pass if one that it needs is missing.

use proptest::prelude::*;
use proptest::sample::Index;

use crate::{Event, Outcome, Planned, PlannedTest, Recorder, Status, Test};

/// An event, as something that can be copied and compared.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Planned,
    Ended(usize),
    Decided(usize),
    Finished,
}

fn passing(tests: usize) -> Vec<Step> {
    let each = (0..tests).flat_map(|index| [Step::Ended(index), Step::Decided(index)]);
    [Step::Planned].into_iter().chain(each).chain([Step::Finished]).collect()
}

fn passes(steps: &[Step], tests: usize) -> bool {
    let test = |index: usize, status| Test { name: index.to_string(), status, ..Test::default() };
    let mut recorder = Recorder::default();
    for step in steps {
        recorder.record(match *step {
            Step::Planned => Event::Planned(
                Planned { tests: vec![PlannedTest::default(); tests], ..Planned::default() }.into(),
            ),
            Step::Ended(index) => Event::Ended { index, test: test(index, Status::Pass).into() },
            Step::Decided(index) => {
                let outcome = Outcome { tests: vec![test(index, Status::Pass)], left_out: Vec::new() };
                Event::Decided { index, outcome: outcome.into() }
            }
            Step::Finished => Event::Finished(Ok(())),
        });
    }
    !recorder.to_run().failed()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..super::seeded() })]

    #[test]
    fn a_stream_that_is_cut_damaged_or_reordered_passes_only_with_every_final_verdict(
        tests in 1..5usize,
        edits in prop::collection::vec((0..5, any::<Index>(), any::<Index>()), 1..4),
    ) {
        let mut steps = passing(tests);
        prop_assert!(passes(&steps, tests));
        for (edit, here, there) in edits {
            if steps.is_empty() {
                break;
            }
            let (here, there) = (here.index(steps.len()), there.index(steps.len()));
            match edit {
                0 => steps.truncate(here),
                1 => _ = steps.remove(here),
                2 => steps.swap(here, there),
                3 => steps[here] = steps[there],
                _ => steps[here] = Step::Decided(there),
            }
        }
        let heard = steps.split(|step| *step == Step::Finished).next().unwrap();
        let since_the_plan = heard.rsplit(|step| *step == Step::Planned).next().unwrap();
        let is_whole = steps.contains(&Step::Finished)
            && heard.contains(&Step::Planned)
            && (0..tests).all(|index| since_the_plan.contains(&Step::Decided(index)));
        prop_assert_eq!(passes(&steps, tests), is_whole, "{:?}", steps);
    }
}
