//! Finds, by failing them, the calls below some functions that a kernel can be told to fail.
//!
//! The kernel fails the first call whose stack passes through a range of addresses, and prints that stack. So each run
//! shows one place in the function. The code on either side of that is then searched in the same way, and the place
//! itself for further calls. That takes few runs, however often the function is called.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kernbed_kernels::{CodeMap, Frame};
use kernbed_runner::injector::{Fallible, Injected, Injection, Injector};

/// For the runs of one test.
const BUDGET: Duration = Duration::from_secs(45);
/// Below one place, and in a range whose calls are all by callers that want no stack printed.
const MOST_CALLS: u64 = 8;
const MOST_UNSEEN: u64 = 4;

#[derive(Clone)]
pub struct FailedCall {
    /// As in `an allocation below anon_inode_getfile at fs/eventfd.c:412`.
    pub words: String,
    /// The process that has made it.
    pub pid: Option<u32>,
    /// The kernel had a fault before the test had ended.
    pub has_fault: bool,
}

pub struct Search {
    maps: Vec<CodeMap>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tests: BTreeMap<String, OfTest>,
    stacks: BTreeSet<(Fallible, String)>,
}

#[derive(Default)]
struct OfTest {
    /// Places come before further calls below one.
    places: VecDeque<Injection>,
    deeper: VecDeque<Injection>,
    seconds: u64,
    spent: Duration,
    began: Option<Instant>,
    calls: Vec<FailedCall>,
}

/// The part of `range` that has return addresses in the code of `map`. Each is that of the byte after a call.
fn within(map: &CodeMap, range: Range<u64>) -> Option<Range<u64>> {
    let parts = map
        .stretches
        .iter()
        .map(|it| range.start.max(it.addresses.start + 1)..range.end.min(it.addresses.end + 1));
    parts.filter(|part| !part.is_empty()).reduce(|first, last| first.start..last.end)
}

impl Search {
    /// `plan` has for each test its time limit, and the places among `maps` of the code that it runs. No call is failed
    /// that passes through `except`.
    pub fn new(
        maps: Vec<CodeMap>,
        except: Range<u64>,
        plan: impl IntoIterator<Item = (String, u64, Vec<usize>)>,
    ) -> Self {
        let mut state = State::default();
        for (test, seconds, own_maps) in plan {
            let mut places = VecDeque::new();
            for call in [Fallible::Slab, Fallible::UserCopy, Fallible::Pages, Fallible::Futex] {
                let own = own_maps
                    .iter()
                    .map(|place| &maps[*place])
                    .filter(|map| call != Fallible::Futex || map.path.contains("futex"));
                places.extend(own.filter_map(|map| within(map, 0..u64::MAX)).map(|below| Injection {
                    call,
                    below,
                    except: except.clone(),
                    nth: 1,
                }));
            }
            state.tests.insert(test, OfTest { places, seconds, ..OfTest::default() });
        }
        Self { maps, state: state.into() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many runs `test` has yet to have, as far as is known.
    pub fn runs_left(&self, test: &str) -> usize {
        self.state().tests.get(test).map_or(0, |it| it.places.len() + it.deeper.len())
    }

    pub fn has_time_for(&self, test: &str) -> bool {
        self.state().tests.get(test).is_some_and(|it| it.spent < BUDGET)
    }

    /// Those since the last time that this was asked.
    pub fn take_calls(&self, test: &str) -> Vec<FailedCall> {
        self.state().tests.get_mut(test).map(|it| std::mem::take(&mut it.calls)).unwrap_or_default()
    }
}

impl Injector for Search {
    fn next(&self, test: &str) -> Option<Injection> {
        let mut state = self.state();
        let own = state.tests.get_mut(test).filter(|it| it.spent < BUDGET)?;
        own.began = Some(Instant::now());
        own.places.pop_front().or_else(|| own.deeper.pop_front())
    }

    fn seconds_for(&self, test: &str) -> u64 {
        self.state().tests.get(test).map_or(1, |it| it.seconds)
    }

    fn learn(
        &self,
        test: &str,
        injection: &Injection,
        &Injected { has_failed, kernel_log, has_fault }: &Injected,
    ) {
        let (Injection { call, below, nth, .. }, mut state) = (injection, self.state());
        let State { tests, stacks } = &mut *state;
        let map = self.maps.iter().find(|map| within(map, below.clone()).as_ref() == Some(below));
        let (Some(own), Some(map)) = (tests.get_mut(test), map) else { return };
        own.spent += own.began.take().map_or(Duration::ZERO, |began| began.elapsed());
        let dump = kernel_log.split_once("FAULT_INJECTION").map(|(_, dump)| dump);
        if !has_failed && dump.is_none() {
            return;
        }
        let what = match call {
            Fallible::Slab => "an allocation",
            Fallible::UserCopy => "a copy to or from user space",
            Fallible::Pages => "an allocation of pages",
            Fallible::Futex => "an access to a futex",
        };
        let lines = dump.unwrap_or_default().lines().take_while(|line| !line.contains("</TASK>"));
        let frames = Vec::from_iter(lines.filter(|line| !line.contains(" ? ")).filter_map(Frame::parse));
        let Some(depth) = frames
            .iter()
            .position(|it| it.function == map.symbol && below.contains(&(map.start + it.offset)))
        else {
            own.calls.push(FailedCall {
                words: format!("{what} below {} in {}", map.symbol, map.path),
                pid: None,
                has_fault,
            });
            return own
                .deeper
                .extend((*nth < MOST_UNSEEN).then(|| Injection { nth: nth + 1, ..injection.clone() }));
        };
        let address = map.start + frames[depth].offset;
        let is_a_place = below.end - below.start == 1;
        for rest in
            [below.start..address, address + 1..below.end].into_iter().filter_map(|rest| within(map, rest))
        {
            own.places.push_back(Injection { below: rest, nth: 1, ..injection.clone() });
        }
        // The inlined calls of another function may lie between those of this one.
        let stretch = map.stretches.iter().find(|it| it.addresses.contains(&(address - 1)));
        let stack =
            String::from_iter(frames[..=depth].iter().map(|it| format!("{}+{} ", it.function, it.offset)));
        if stacks.insert((*call, stack)) && stretch.is_some() && *nth < MOST_CALLS {
            let nth = if is_a_place { nth + 1 } else { 2 };
            own.deeper.push_back(Injection { below: address..address + 1, nth, ..injection.clone() });
        }
        let callee = frames[depth.saturating_sub(1)]
            .function
            .split('.')
            .next()
            .unwrap_or_default()
            .trim_end_matches("_noprof");
        let place = stretch.map_or(format!("in {}", map.symbol), |it| format!("at {}:{}", map.path, it.line));
        let pid = dump.and_then(|dump| dump.split_once(" PID: ")?.1.split(' ').next()?.parse().ok());
        own.calls.push(FailedCall { words: format!("{what} in {callee}, called {place}"), pid, has_fault });
    }
}

#[cfg(test)]
mod tests {
    use kernbed_kernels::Stretch;

    use super::*;

    #[test]
    fn every_call_of_a_function_that_runs_all_the_time_is_failed_in_a_few_runs() {
        let stretches = Vec::from_iter(
            (0..10).map(|line| Stretch { addresses: 100 + 10 * line..110 + 10 * line, line: line as u32 }),
        );
        let search = Search::new(
            vec![CodeMap { symbol: "f".into(), path: "a.c".into(), start: 100, stretches }],
            0..0,
            [("t".into(), 1, vec![0])],
        );
        // The last allocation comes after a thousand others.
        let mut allocations = [(110, "first"), (155, "g"), (155, "h")].repeat(333);
        allocations.push((200, "rare"));
        let mut runs = 0;
        while let Some(injection) = search.next("t") {
            let mut matching = allocations
                .iter()
                .filter(|(at, _)| injection.call == Fallible::Slab && injection.below.contains(at));
            let failed = matching.nth(injection.nth as usize - 1);
            let log = failed.map(|(at, callee)| {
                format!(
                    "FAULT_INJECTION\n PID: 7 \n {callee}+0x1/0x9\n ? f+0x2/0x64\n f+{:#x}/0x64",
                    at - 100
                )
            });
            search.learn(
                "t",
                &injection,
                &Injected {
                    has_failed: failed.is_some(),
                    kernel_log: &log.unwrap_or_default(),
                    has_fault: false,
                },
            );
            runs += 1;
        }
        let calls = BTreeSet::from_iter(
            search.take_calls("t").into_iter().map(|call| call.words.replace("an allocation in ", "")),
        );
        assert_eq!(
            Vec::from_iter(calls),
            ["first, called at a.c:0", "g, called at a.c:5", "h, called at a.c:5", "rare, called at a.c:9"]
        );
        assert!(runs < 15, "{runs}");
    }
}
