//! Parts of a test that have verdicts of their own.

use std::cell::RefCell;
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::agent::process::{attempt, order};
use crate::agent::record::{self, Record};
use crate::protocol::Kind;
use crate::{Error, Result};

/// A name is sent in one record with the reason for a skip, which needs room too.
const MAX_NAME_BYTES: usize = 1000;

static COUNT: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The number and name of the subtest that this thread is in.
    static OPEN: RefCell<Option<(u32, String)>> = const { RefCell::new(None) };
}

/// Runs `body` as a subtest, unless the selection leaves it out. Returns `false` if it failed.
///
/// An error, a panic or a [`skip!`](crate::skip) ends only the subtest, and a failure in it fails
/// the test too. One inside another is named `outer/inner`. Run them one at a time: a failure in
/// any thread counts against every subtest that is open. A name may be 1000 bytes long.
#[track_caller]
pub fn subtest(name: impl AsRef<str>, body: impl FnOnce() -> Result<()>) -> bool {
    let outer = OPEN.with_borrow(Clone::clone);
    let (number, name) = match &outer {
        Some((number, outer)) => (*number, format!("{outer}/{}", name.as_ref())),
        None => (COUNT.fetch_add(1, Ordering::Relaxed) + 1, name.as_ref().to_owned()),
    };
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        let error =
            Error::msg(format_args!("a subtest's name has 1 to {MAX_NAME_BYTES} bytes, not {}", name.len()));
        attempt(|| Err(error));
        return false;
    }
    if !order().is_none_or(|order| order.subtests.allows(&name, number, outer.is_some())) {
        Record::new(Kind::SubtestLeftOut).field(number).field(&name).send();
        return true;
    }
    let _ = std::io::stdout().flush();
    let before = record::failures();
    Record::new(Kind::SubtestStart).field(number).field(&name).send();
    OPEN.set(Some((number, name.clone())));
    let skipped = attempt(body);
    OPEN.set(outer);
    let failures = record::failures() - before;
    let mut end = Record::new(Kind::SubtestEnd);
    end.field(number).field(&name).field(failures);
    if let Some(reason) = skipped {
        end.field(reason);
    }
    end.send();
    failures == 0
}
