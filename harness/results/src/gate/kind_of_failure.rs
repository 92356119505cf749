//! What tells one way of failing from another, so that an excuse covers only the failure that it was made for.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use super::Item;

/// Of each message.
const MOST_WORDS: usize = 100;
/// What `--bless` keeps of a message, as the reason of an entry.
pub const LONGEST_REASON: usize = 200;
/// The kind of a test that has only failed through its subtests.
const ITS_SUBTESTS: &str = "its subtests";
/// A number after one of these says how a program has ended.
const BEFORE_A_STATUS: [&str; 2] = ["status", "exit"];
/// Those of Linux, with the ones that are meant to stay inside it.
const ERROR_CODES: Range<i32> = -531..0;
/// A number after one of these is a part of the name.
const NUMBERED_NAMES: [&str; 10] = ["crc", "ext", "icmpv", "inet", "ipv", "sha", "tcp", "u", "udp", "v"];
const CALENDAR: [&str; 19] = [
    "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug",
    "Sep", "Oct", "Nov", "Dec",
];
/// They are the same on every machine.
const FIXED_FOLDERS: [&str; 4] = ["dev/", "etc/", "proc/", "sys/"];
const TEMPORARY_FOLDERS: [&str; 2] = ["/tmp/", "/run/"];
/// An entry whose reason starts like this quotes a failure. Any other reason is in a person's own words.
const OWN_OPENINGS: [&str; 5] = [
    "it exited with status",
    "exited with status",
    "killed by SIG",
    "still running after",
    "the program must load, and was refused",
];

/// The messages of a failure, without what differs from run to run, and how often each has come.
#[derive(Clone, Debug, PartialEq)]
pub struct KindOfFailure(Vec<(String, usize)>);

impl KindOfFailure {
    /// What `item` has said itself. Its subtests each have their own.
    pub fn of(item: &Item) -> Self {
        let mut own = Self(Vec::new());
        own_messages(item).into_iter().for_each(|message| _ = own.count(message));
        if own.0.is_empty() { Self(vec![(ITS_SUBTESTS.into(), 1)]) } else { own }
    }

    pub fn is_of_its_subtests(&self) -> bool {
        matches!(&self.0[..], [(words, _)] if words == ITS_SUBTESTS)
    }

    /// Adds `message`, and gives how often its like has now come.
    fn count(&mut self, message: &str) -> usize {
        let words = lasting_words(message);
        match self.0.iter_mut().find(|(known, _)| *known == words) {
            Some((_, times)) => *times += 1,
            None => self.0.push((words, 1)),
        }
        self.times_of(message)
    }

    fn times_of(&self, message: &str) -> usize {
        let words = lasting_words(message);
        self.0.iter().find(|(known, _)| *known == words).map_or(0, |(_, times)| *times)
    }

    /// The first message of `item` that this lacks or has less often, or its exit status if that is all that is left.
    pub fn news_in<'a>(&self, item: &'a Item) -> Option<&'a str> {
        let mut seen = Self(Vec::new());
        match own_messages(item)[..] {
            [status] if self.0.len() > 1 && status.starts_with(OWN_OPENINGS[0]) => Some(status),
            ref all => all.iter().copied().find(|message| seen.count(message) > self.times_of(message)),
        }
    }

    /// Reads what [`fmt::Display`] writes.
    pub fn parse(text: &str) -> Self {
        let times = |part: &str| part.rsplit_once('*')?.1.trim().parse().ok();
        Self(
            text.split(';')
                .map(|part| (lasting_words(part.split('*').next().unwrap_or(part)), times(part).unwrap_or(1)))
                .collect(),
        )
    }
}

impl fmt::Display for KindOfFailure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let shown = |(words, times): &(String, usize)| {
            if *times > 1 { format!("{words} *{times}") } else { words.clone() }
        };
        out.write_str(&Vec::from_iter(self.0.iter().map(shown)).join("; "))
    }
}

/// Its reason comes first.
fn own_messages<'a>(item: &'a Item) -> Vec<&'a str> {
    let of_inner = item.inner.iter().filter(|inner| inner.status.is_failure());
    let of_inner: HashSet<_> =
        of_inner.filter_map(|inner| inner.reason.as_deref().map(lasting_words)).collect();
    let name = item.subtest.map(|subtest| &subtest.name);
    let failures = item.test.failures.iter().filter(|failure| failure.subtest.as_ref() == name);
    let mut messages = Vec::from_iter(failures.map(|failure| &failure.message[..]));
    if let Some(place) = messages.iter().position(|message| are_alike(message, item.reason())) {
        messages.remove(place);
    }
    messages.insert(0, item.reason());
    messages.retain(|message| !of_inner.contains(&lasting_words(message)));
    messages
}

/// Whether two messages differ only in what differs from run to run.
pub fn are_alike(one: &str, other: &str) -> bool {
    lasting_words(one) == lasting_words(other)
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

/// The words of a message's first line, but for numbers, addresses, dates, folders and the names of temporary files.
fn lasting_words(message: &str) -> String {
    let parts = message
        .lines()
        .next()
        .unwrap_or_default()
        .split(|letter: char| letter.is_whitespace() || "\"'(),=".contains(letter));
    let parts = parts.filter(|part| !TEMPORARY_FOLDERS.iter().any(|folder| part.contains(folder)));
    let mut kept: Vec<String> = Vec::new();
    for word in parts.flat_map(words_in).filter(|word| !word.is_empty()) {
        let is_status = kept.last().is_some_and(|last| BEFORE_A_STATUS.contains(&&last[..]))
            && word.parse::<u8>().is_ok();
        let word = if is_status || word.starts_with('-') {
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

/// Only the number of an error or of a signal, as in `-22`, keeps its sign.
fn words_in(part: &str) -> Vec<&str> {
    let code = part.trim_end_matches([':', '.']);
    if !code.starts_with("-0") && code.parse().is_ok_and(|number| ERROR_CODES.contains(&number)) {
        return vec![code];
    }
    let pieces = without_folders(part).into_iter().flat_map(without_random_parts);
    pieces.flat_map(|piece| piece.split(|letter: char| !letter.is_alphanumeric() && letter != '_')).collect()
}

/// What comes before an absolute path in `part`, and its last name. The rest differs from one checkout to another.
fn without_folders(part: &str) -> [&str; 2] {
    match part.split_once('/') {
        Some((before, rest))
            if !before.ends_with(char::is_alphanumeric)
                && !FIXED_FOLDERS.iter().any(|it| rest.starts_with(it)) =>
        {
            [before, rest.rsplit('/').next().unwrap_or(rest)]
        }
        _ => [part, ""],
    }
}

/// The pieces between the dashes of `part`, but for those of a UUID, and for what `mktemp` adds, as in `client-x7KqPa`.
fn without_random_parts(part: &str) -> impl Iterator<Item = &str> {
    let is_an_option = part.starts_with('-');
    part.split('-').enumerate().map(move |(place, piece)| {
        let rest = piece.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric());
        let word = &piece[..piece.len() - rest.len()];
        let may_be_random = [6, 8, 10].contains(&word.len()) || word.chars().all(|it| it.is_ascii_hexdigit());
        if place > 0 && !is_an_option && may_be_random { rest } else { piece }
    })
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
        for (one, other, expected) in [
            ("pid 312 wrote to 0xffff8880 in 1.5s", "pid 7 wrote to ffffffffdeadbeef in 900ms", true),
            ("a.go:10: no /tmp/tmpabcd/x at Thu Dec 31", "a.go:12: no /tmp/tmpwxyz/x at Fri Jan 1", true),
            ("it exited with status 1", "it exited with status 139", false),
            ("assert 1 == 0", "assert -11 == 0", false),
            ("load: -22: no", "load: -14: no", false),
            ("off by -900 at -0500", "off by -1200 at -0400", true),
            ("veth1a2b on cpu3 at a7f3", "veth9f0c on cpu0 at 0b1c", true),
            ("no ping in ns-qwerty: EPERM", "no ping in ns-Zx9Abc: EPERM", true),
            ("no 1f0e3dad-affd-4c1b-a9f0-deadbeefcafe", "no 77aa0b1c-12c4-4fed-beef-0123456789ab", true),
            ("tool --attach failed", "tool --detach failed", false),
            ("tcp_v4_connect failed", "tcp_v6_connect failed", false),
            ("md5_sign failed", "md5_verify failed", false),
            ("killed by SIGSEGV", "killed by SIGABRT", false),
            ("open(/tmp/a)=EPERM", "open(/tmp/a)=EFAULT", false),
            ("Trace: /work-1/net/a.go:3 (/src/b.go)", "Trace: /ci/work/x/a.go:4 (/ci/b.go)", true),
            ("no /sys/events/sched/enable", "no /sys/events/kprobes/enable", false),
            ("no /proc/sys/net/core/new", "no /proc/sys/kernel/old", false),
            ("no /proc/12/fd/3", "no /proc/345/fd/4", true),
            ("refused: unknown func bpf_loop#181", "refused: invalid access to packet, off=0", false),
        ] {
            assert_eq!(are_alike(one, other), expected, "{one} and {other}");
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
        fn what_is_written_is_read_as_the_same(message in "(status|exit| |;|-|#|\\*|/|/tmp/|é|_|v|[0-9a-f]{1,9}|May|\n){0,60}") {
            let kind = KindOfFailure(vec![(lasting_words(&message), 1), ("exit".into(), 12)]);
            prop_assert_eq!(KindOfFailure::parse(&kind.to_string()), kind);
        }
    }
}
