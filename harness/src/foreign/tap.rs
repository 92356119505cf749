//! Reads TAP and KTAP, nested by indentation or, as the kselftests' runner has it, by `# `.

use kernbed_results::Status;

use super::Reported;

const DEEPEST: usize = 4;

#[derive(Default)]
struct Level {
    /// What its lines start with.
    prefix: String,
    planned: Option<usize>,
    seen: usize,
    results: Vec<Reported>,
    /// Why it gave up, or skipped everything.
    ending: Option<(Status, String)>,
}

impl Level {
    /// What is wrong with it as a whole, or why none of it ran.
    fn trouble(&self) -> Option<(Status, String)> {
        let short = self.planned.filter(|planned| *planned != self.seen);
        self.ending.clone().or(short
            .map(|planned| (Status::Fail, format!("it planned {planned} tests, and reported {}", self.seen))))
    }
}

pub struct Tap {
    /// The outermost first. It keeps no results.
    levels: Vec<Level>,
}

impl Tap {
    pub fn new() -> Self {
        Self { levels: vec![Level::default()] }
    }

    /// Gives the result that `line` completes, if that is an outermost one.
    pub fn take(&mut self, line: &str) -> Option<Reported> {
        let rest = line.trim_start_matches([' ', '\t', '#']);
        let (prefix, rest) = (&line[..line.len() - rest.len()], rest.trim_end());
        let plan = rest.strip_prefix("1..").map(|rest| rest.split_once('#').unwrap_or((rest, "")));
        let plan = plan.and_then(|(count, comment)| Some((count.trim().parse::<usize>().ok()?, comment)));
        let is_header = rest.starts_with("TAP version ") || rest.starts_with("KTAP version ");
        let depth = match self.levels.iter().position(|level| level.prefix == prefix) {
            Some(depth) => depth,
            // After `# `, only a header tells TAP from a remark that looks like it.
            None if self.levels.len() < DEEPEST
                && prefix.starts_with(&self.levels.last()?.prefix)
                && (is_header || !prefix.contains('#') && (plan.is_some() || result(rest).is_some())) =>
            {
                self.levels.push(Level { prefix: prefix.into(), ..Level::default() });
                self.levels.len() - 1
            }
            None => return None,
        };
        let level = &mut self.levels[depth];
        if let Some((count, comment)) = plan {
            // A runner of several folders plans each by itself.
            level.planned = Some(level.planned.unwrap_or(0).saturating_add(count));
            if level.planned == Some(0) {
                level.ending = Some((Status::Skip, directive(comment).1.into()));
            }
        } else if let Some(reason) = rest.strip_prefix("Bail out!") {
            level.ending = Some((Status::Fail, format!("it bailed out: {}", reason.trim())));
        }
        let mut reported = result(rest)?;
        level.seen += 1;
        if reported.name.is_empty() {
            reported.name = format!("test {}", level.seen);
        }
        if let Some(inner) = self.levels.drain(depth + 1..).next() {
            // A program that stopped half-way has failed in a way that none of its own results shows.
            let trouble = inner
                .trouble()
                .filter(|(status, _)| *status == Status::Fail && reported.status == Status::Fail);
            reported.inner = inner.results;
            reported
                .inner
                .extend(trouble.map(|(status, reason)| Reported::new("(the rest)", status, &reason)));
        }
        if depth == 0 {
            return Some(reported);
        }
        self.levels[depth].results.push(reported);
        None
    }

    /// What the stream as a whole says, beyond its results.
    pub fn trouble(&self) -> Option<(Status, String)> {
        let top = &self.levels[0];
        let unplanned = || {
            top.planned
                .is_none()
                .then(|| (Status::Fail, "it printed no plan (1..N), so it may have stopped half-way".into()))
        };
        top.trouble().filter(|(status, _)| *status == Status::Fail || top.seen == 0).or_else(unplanned)
    }
}

/// A directive's word, in capitals, and what follows it.
fn directive(comment: &str) -> (String, &str) {
    let (word, reason) = comment.trim().split_once(' ').unwrap_or((comment.trim(), ""));
    (word.to_ascii_uppercase(), if reason.trim().is_empty() { "it gave no reason" } else { reason.trim() })
}

/// `ok 1 - name # SKIP why`, of which all after the `ok` may be missing.
fn result(line: &str) -> Option<Reported> {
    let (ok, rest) = line
        .strip_prefix("not ok")
        .map(|rest| (false, rest))
        .or(line.strip_prefix("ok").map(|rest| (true, rest)))?;
    if !rest.is_empty() && !rest.starts_with([' ', '\t']) {
        return None;
    }
    let after_number = rest.trim_start().trim_start_matches(|letter: char| letter.is_ascii_digit());
    let rest =
        if after_number.is_empty() || after_number.starts_with([' ', '\t']) { after_number } else { rest };
    let (name, comment) = rest.split_once(" #").unwrap_or((rest, ""));
    let (name, (word, reason)) = (name.trim(), directive(comment));
    let name = name.strip_prefix("- ").unwrap_or(name).replace("\\#", "#");
    Some(match &word[..] {
        // The kernel's C helper puts a skipped test's name where the reason belongs.
        _ if word.starts_with("SKIP") && ok => Reported::new(
            if name.is_empty() && comment.trim().len() > word.len() { reason } else { &name },
            Status::Skip,
            reason,
        ),
        "TODO" if !ok => Reported::new(&name, Status::Skip, &format!("to do: {reason}")),
        "XFAIL" if name.is_empty() && ok => Reported::new(reason, Status::Pass, ""),
        _ if ok => Reported::new(&name, Status::Pass, ""),
        _ => Reported::new(&name, Status::Fail, format!("not ok {}", comment.trim()).trim()),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each result as `name:status`, inner ones in brackets, and then any trouble.
    fn read(text: &str) -> String {
        fn show(reported: &Reported) -> String {
            let inner: Vec<_> = reported.inner.iter().map(show).collect();
            format!(
                "{}:{}{}",
                reported.name,
                reported.status.word(),
                if inner.is_empty() { String::new() } else { format!("{inner:?}").replace(['"', '\\'], "") }
            )
        }
        let mut tap = Tap::new();
        let results: Vec<_> =
            text.lines().filter_map(|line| tap.take(line)).map(|reported| show(&reported)).collect();
        results
            .into_iter()
            .chain(tap.trouble().map(|(status, why)| format!("{}: {why}", status.word())))
            .collect::<Vec<_>>()
            .join("; ")
    }

    #[test]
    fn results_directives_and_plans_are_read() {
        assert_eq!(
            read("1..5\nok 1 - a \\# b\r\nnot ok 2 c # exit=1\nok 3 # SKIP d\nokay\nnot ok 4 e # TODO\nok"),
            "a # b:pass; c:fail; d:skip; e:skip; test 5:pass"
        );
        assert_eq!(read("not ok 1 a # SKIP\n1..1"), "a:fail");
        assert_eq!(read("1..2\nok 1 a"), "a:pass; fail: it planned 2 tests, and reported 1");
        assert_eq!(read("1..0 # SKIP no device"), "skip: no device");
        assert_eq!(read("1..1\nBail out! no memory"), "fail: it bailed out: no memory");
        assert!(read("ok 1 a").contains("fail: it printed no plan") && read("hello").starts_with("fail"));
    }

    #[test]
    fn both_ways_of_nesting_are_read_and_remarks_are_not() {
        assert_eq!(
            read("1..1\n  1..2\n    ok 1 x\n  ok 1 a\n  not ok 2 b\nnot ok 1 outer"),
            "outer:fail[a:pass[x:pass], b:fail]"
        );
        assert_eq!(
            read(
                "1..2\n# not ok 1 remark\nok 1 p\n# TAP version 13\n# 1..2\n# # ok 9 remark\n# ok 1 a\nnot ok 2 q"
            ),
            "p:pass; q:fail[a:pass, (the rest):fail]"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_outermost_not_ok_is_a_failure_whatever_surrounds_it(before in "(( |# ){0,3}(ok|not ok|1\\.\\.[0-9]{1,25}|TAP version 13|é| # SKIP){0,3}\n){0,8}", name in "[a-z][a-z é]{0,6}") {
            prop_assert!(read(&format!("{before}not ok 7 {name}")).contains(&format!("{}:fail", name.trim())), "{}", name);
        }
    }
}
