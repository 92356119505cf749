//! What tells one way of failing from another, so that an excuse covers only the failure that it was made for.

use std::collections::HashSet;
use std::fmt;

use super::Item;

/// Of each message.
const MOST_WORDS: usize = 30;
/// What `--bless` keeps of a message, as the reason of an entry.
pub const LONGEST_REASON: usize = 200;
/// The kind of a test that has only failed through its subtests.
const ITS_SUBTESTS: &str = "its subtests";
/// A number after one of these says how a program has ended.
const BEFORE_A_STATUS: [&str; 2] = ["status", "exit"];
/// A number after one of these is a part of the name.
const NUMBERED_NAMES: [&str; 10] = ["crc", "ext", "icmpv", "inet", "ipv", "sha", "tcp", "u", "udp", "v"];
const CALENDAR: [&str; 19] = [
    "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug",
    "Sep", "Oct", "Nov", "Dec",
];
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp/", "/proc/", "/run/"];
/// An entry whose reason starts like this quotes a failure. Any other reason is in a person's own words.
const OWN_OPENINGS: [&str; 5] = [
    "it exited with status",
    "exited with status",
    "killed by SIG",
    "still running after",
    "the program must load, and was refused",
];

/// The messages of a failure, without what differs from run to run.
#[derive(Clone, Debug, PartialEq)]
pub struct KindOfFailure(Vec<String>);

impl KindOfFailure {
    /// What `item` has said itself. Its subtests each have their own.
    pub fn of(item: &Item) -> Self {
        let own: Vec<_> = own_messages(item).into_iter().map(lasting_words).collect();
        Self(if own.is_empty() { vec![ITS_SUBTESTS.into()] } else { own })
    }

    /// The first message of `item` that this lacks, or its exit status if that is all that is left of these messages.
    pub fn news_in<'a>(&self, item: &'a Item) -> Option<&'a str> {
        match own_messages(item)[..] {
            [status] if self.0.len() > 1 && status.starts_with(OWN_OPENINGS[0]) => Some(status),
            ref all => all.iter().copied().find(|message| !self.0.contains(&lasting_words(message))),
        }
    }

    /// Reads what [`fmt::Display`] writes.
    pub fn parse(text: &str) -> Self {
        Self(text.split(';').map(lasting_words).collect())
    }
}

impl fmt::Display for KindOfFailure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.join("; "))
    }
}

/// One of each kind.
fn own_messages<'a>(item: &'a Item) -> Vec<&'a str> {
    let of_inner = item.inner.iter().filter(|inner| inner.status.is_failure());
    let mut seen: HashSet<_> =
        of_inner.filter_map(|inner| inner.reason.as_deref().map(lasting_words)).collect();
    let name = item.subtest.map(|subtest| &subtest.name);
    let failures = item.test.failures.iter().filter(|failure| failure.subtest.as_ref() == name);
    let messages = [item.reason()].into_iter().chain(failures.map(|failure| &failure.message[..]));
    messages.filter(|message| seen.insert(lasting_words(message))).collect()
}

/// Whether the `reason` of an entry quotes `message`. `None` if it quotes no failure at all.
pub fn is_quoted(reason: &str, message: &str) -> Option<bool> {
    OWN_OPENINGS.iter().find(|opening| reason.starts_with(*opening))?;
    let (quoted, said) = (lasting_words(reason), lasting_words(message));
    let mut quoted: Vec<_> = quoted.split(' ').collect();
    if reason.chars().count() >= LONGEST_REASON {
        // Its last word may have been cut.
        quoted.pop();
    }
    // A person may have added to it, or taken from its end.
    Some(quoted.into_iter().zip(said.split(' ')).all(|(quoted, said)| quoted == said))
}

/// The words of a message's first line, but for numbers, addresses, dates and the names of temporary files.
fn lasting_words(message: &str) -> String {
    let parts = message.lines().next().unwrap_or_default().split_whitespace();
    let parts = parts.filter(|part| !TEMPORARY_FOLDERS.iter().any(|folder| part.contains(folder)));
    let words = parts.flat_map(|part| part.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
    let mut kept: Vec<String> = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        let is_status = kept.last().is_some_and(|last| BEFORE_A_STATUS.contains(&&last[..]))
            && word.parse::<u8>().is_ok();
        let word = if is_status {
            word.into()
        } else {
            Vec::from_iter(word.split('_').filter_map(lasting_part)).join("_")
        };
        if kept.len() < MOST_WORDS && !word.is_empty() {
            kept.push(word);
        }
    }
    kept.join(" ")
}

/// What stays the same of a word such as `cpu3`, or of a part of one.
fn lasting_part(part: &str) -> Option<&str> {
    let is_hexadecimal = |text: &str| text.chars().all(|letter| letter.is_ascii_hexdigit());
    let stem = part.trim_end_matches(char::is_numeric);
    if NUMBERED_NAMES.contains(&&stem.to_ascii_lowercase()[..]) {
        return Some(part);
    }
    let is_a_number = is_hexadecimal(stem) && (stem != part || stem.len() >= 8);
    (!stem.is_empty() && !is_a_number && !stem.contains(char::is_numeric) && !CALENDAR.contains(&stem))
        .then_some(stem)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_differs_from_run_to_run_is_dropped() {
        for (one, other, are_alike) in [
            ("pid 312 wrote to 0xffff8880 in 1.5s", "pid 7 wrote to ffffffffdeadbeef in 900ms", true),
            ("a.go:10: no /tmp/tmpabcd/x at Thu Dec 31", "a.go:12: no /tmp/tmpwxyz/x at Fri Jan 1", true),
            ("it exited with status 1", "it exited with status 139", false),
            ("veth1a2b on cpu3 at a7f3", "veth9f0c on cpu0 at 0b1c", true),
            ("tcp_v4_connect failed", "tcp_v6_connect failed", false),
            ("md5_sign failed", "md5_verify failed", false),
            ("killed by SIGSEGV", "killed by SIGABRT", false),
            ("refused: unknown func bpf_loop#181", "refused: invalid access to packet, off=0", false),
        ] {
            assert_eq!(lasting_words(one) == lasting_words(other), are_alike, "{one} and {other}");
        }
    }

    #[test]
    fn an_entry_is_held_only_to_a_reason_that_quotes_a_failure() {
        assert_eq!(
            is_quoted("it exited with status 1; see the tracker", "it exited with status 1"),
            Some(true)
        );
        assert_eq!(is_quoted("it exited with status 1", "killed by SIGSEGV"), Some(false));
        assert_eq!(is_quoted("it needs Linux 6.10", "killed by SIGSEGV"), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_is_written_is_read_as_the_same(message in "(status|exit| |;|#|/tmp/|é|_|v|[0-9a-f]{1,9}|May|\n){0,60}") {
            let kind = KindOfFailure(vec![lasting_words(&message), "more".into()]);
            prop_assert_eq!(KindOfFailure::parse(&kind.to_string()), kind);
        }
    }
}
