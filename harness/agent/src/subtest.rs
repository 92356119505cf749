//! Parts of a test that have verdicts of their own.

use std::cell::RefCell;
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};

use kernbed_protocol::{Kind, NO_SUBTEST};

use crate::error::{Error, Result};
use crate::process::{attempt, order};
use crate::record::{self, Record};
use crate::sys;

const MAX_NAME_BYTES: usize = 1000;

/// How many outermost subtests the test has come to.
static COUNT: AtomicU32 = AtomicU32::new(0);

#[derive(Clone)]
struct Open {
    number: u32,
    whole_name: String,
}

thread_local! {
    /// The innermost subtest that this thread has opened.
    static OPEN: RefCell<Option<Open>> = const { RefCell::new(None) };
}

/// Runs `body` as a subtest, unless the selection leaves it out. Returns `false` if it failed, or if
/// a thread that is in no subtest did meanwhile.
///
/// An error, a panic or a [`skip!`](crate::skip) ends only the subtest, and a failure in it fails
/// the test too. One inside another is named `outer/inner`. A failure counts against the subtest if
/// it comes from the same thread, or from a thread or child that was started while the subtest was
/// open. A name may be 1000 bytes long.
#[track_caller]
pub fn subtest(name: impl AsRef<str>, body: impl FnOnce() -> Result<()>) -> bool {
    let name = name.as_ref();
    let outer = OPEN.with_borrow(Clone::clone);
    let (number, whole_name) = match &outer {
        Some(outer) => (outer.number, format!("{}/{name}", outer.whole_name)),
        None => (COUNT.fetch_add(1, Ordering::Relaxed) + 1, name.to_owned()),
    };
    if !(1..=MAX_NAME_BYTES).contains(&whole_name.len()) {
        let len = whole_name.len();
        let error = Error::msg(format_args!("a subtest's name has 1 to {MAX_NAME_BYTES} bytes, not {len}"));
        attempt(|| Err(error));
        return false;
    }
    if order().is_some_and(|order| !order.subtests.allows(&whole_name, number, outer.is_some())) {
        Record::new(Kind::SubtestLeftOut).field(number).field(&whole_name).send();
        return true;
    }

    let _ = std::io::stdout().flush();
    let tally = record::tally();
    let (id, outer_id) = (tally.begin_subtest(), record::current_subtest());
    let outside_before = tally.failures_in(NO_SUBTEST);
    Record::new(Kind::SubtestStart)
        .field(id)
        .field(outer_id)
        .field(number)
        .field(sys::newest_thread())
        .field(name)
        .send();
    OPEN.set(Some(Open { number, whole_name }));
    record::set_current_subtest(id);
    let skipped = attempt(body);
    record::set_current_subtest(outer_id);
    OPEN.set(outer);

    let failures = tally.end_subtest(id, outer_id);
    let mut end = Record::new(Kind::SubtestEnd);
    end.field(id).field(failures);
    if let Some(reason) = skipped {
        end.field(reason);
    }
    end.send();
    failures == 0 && tally.failures_in(NO_SUBTEST) == outside_before
}
