//! Patterns that must match a text in order, each from the end of the last.

use std::ffi::CString;
use std::fmt::Write;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::rc::Rc;

/// How much of the text a mismatch shows, from each end of what is left.
const SHOWN_LINES: usize = 40;

/// The C library's, because POSIX's dialect is the one that the kernel's cases are written in.
#[derive(Debug)]
struct Regex(Box<libc::regex_t>);

impl Regex {
    fn new(source: &str) -> Result<Self, String> {
        let (source, mut regex) =
            (CString::new(source).map_err(|_| "it holds a NUL")?, Box::new(MaybeUninit::uninit()));
        // SAFETY: the call reads a C string, and on success has filled `regex`.
        match unsafe {
            libc::regcomp(regex.as_mut_ptr(), source.as_ptr(), libc::REG_EXTENDED | libc::REG_NEWLINE)
        } {
            // SAFETY: as above.
            0 => Ok(Self(unsafe { regex.assume_init() })),
            _ => Err("what is between {{ and }} is no extended regular expression".into()),
        }
    }

    fn find(&self, text: &str) -> Option<Range<usize>> {
        let (text, mut found) = (CString::new(text).ok()?, libc::regmatch_t { rm_so: 0, rm_eo: 0 });
        // SAFETY: a compiled expression, a C string, and room for the one match that is asked for.
        let result = unsafe { libc::regexec(&raw const *self.0, text.as_ptr(), 1, &raw mut found, 0) };
        (result == 0).then_some(found.rm_so as usize..found.rm_eo as usize)
    }
}

impl Drop for Regex {
    fn drop(&mut self) {
        // SAFETY: it was compiled, and is freed once.
        unsafe { libc::regfree(&raw mut *self.0) };
    }
}

/// Text, in which `{{…}}` holds a regular expression.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    regex: Option<Rc<Regex>>,
    forbidden: bool,
    on_next_line: bool,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let (mut source, mut rest) = (String::new(), text);
        while !rest.is_empty() {
            let (plain, after) =
                rest.split_once("{{").map_or((rest, None), |(plain, after)| (plain, Some(after)));
            for letter in plain.chars() {
                if ".[]\\()*+?{}|^$".contains(letter) {
                    source.push('\\');
                }
                source.push(letter);
            }
            let (expression, after) =
                after.map_or(Some(("", "")), |after| after.split_once("}}")).ok_or("a {{ has no }}")?;
            source += expression;
            rest = after;
        }
        let regex = text.contains("{{").then(|| Regex::new(&source)).transpose()?.map(Rc::new);
        Ok(Self { text: text.into(), regex, forbidden: false, on_next_line: false })
    }

    /// It must not match between the patterns before and after it.
    pub fn forbidden(self) -> Self {
        Self { forbidden: true, ..self }
    }

    /// Where it first matches in `text[within]`.
    fn find(&self, text: &str, within: Range<usize>) -> Option<Range<usize>> {
        let part = &text[within.clone()];
        let found = match &self.regex {
            Some(regex) => regex.find(part)?,
            None => memchr::memmem::find(part.as_bytes(), self.text.as_bytes())
                .map(|start| start..start + self.text.len())?,
        };
        // An expression matches bytes, and so may end within a letter.
        let whole = |at: usize| (within.start + at..).find(|at| text.is_char_boundary(*at));
        Some(whole(found.start)?..whole(found.end)?)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Patterns {
    list: Vec<Pattern>,
    /// The next line of a disassembly must follow the last directly.
    consecutive: bool,
}

/// Why a text does not match.
#[derive(Debug)]
pub struct Mismatch {
    /// In one line.
    pub summary: String,
    /// The patterns up to that one, and the text from where matching stopped.
    pub details: String,
}

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether a text that matches would still match with more lines among its own.
    pub fn holds_in_any_longer_text(&self) -> bool {
        self.list
            .iter()
            .all(|pattern| !pattern.forbidden && !pattern.on_next_line && !pattern.text.contains('\n'))
    }

    pub fn forbids_any(&self) -> bool {
        self.list.iter().any(|pattern| pattern.forbidden)
    }

    pub fn push(&mut self, pattern: Pattern) {
        self.list.push(pattern);
    }

    /// Adds a line of a disassembly. `...` stands for any number of lines.
    pub fn push_line(&mut self, text: &str) -> Result<(), String> {
        let on_next_line = std::mem::replace(&mut self.consecutive, text != "...");
        if text != "..." {
            self.list.push(Pattern { on_next_line, ..Pattern::new(text)? });
        }
        Ok(())
    }

    /// `name` says what the text is, as in "the verifier's log".
    pub fn check(&self, name: &str, text: &str) -> Result<(), Mismatch> {
        let (mut last, mut unchecked) = (0..0, 0);
        let mismatch = |index: usize, problem: &str, from| {
            self.mismatch(index, format!("{:?} {problem} {name}", self.list[index].text), text, from)
        };
        // Each turn takes a wanted pattern, or the end, and the forbidden ones before it.
        for index in (0..=self.list.len())
            .filter(|index| self.list.get(*index).is_none_or(|pattern| !pattern.forbidden))
        {
            let mut found = text.len()..text.len();
            if let Some(pattern) = self.list.get(index) {
                let absent = if last.end == 0 { "is not in" } else { "is not in the rest of" };
                found = pattern
                    .find(text, last.end..text.len())
                    .ok_or_else(|| mismatch(index, absent, last.end))?;
                if pattern.on_next_line && text[last.start..found.start].matches('\n').count() != 1 {
                    return Err(mismatch(index, "is not on the next line of", last.end));
                }
            }
            for forbidden in unchecked..index {
                if let Some(unwanted) = self.list[forbidden].find(text, last.end..found.start) {
                    return Err(mismatch(forbidden, "must not be in", unwanted.start));
                }
            }
            (last, unchecked) = (found, index + 1);
        }
        Ok(())
    }

    fn mismatch(&self, index: usize, summary: String, text: &str, from: usize) -> Mismatch {
        let mut details = String::new();
        for pattern in self.list[..index].iter().filter(|pattern| !pattern.forbidden) {
            let _ = writeln!(details, "matched {:?}", pattern.text);
        }
        let start = text[..from].rfind('\n').map_or(0, |end| end + 1);
        let _ = write!(
            details,
            "from line {}, where matching stopped:\n{}",
            text[..start].matches('\n').count() + 1,
            excerpt(&text[start..])
        );
        Mismatch { summary, details }
    }
}

/// The first and last lines of `text`, indented.
pub fn excerpt(text: &str) -> String {
    let count = text.lines().count();
    let mut shown = String::new();
    for (index, line) in text.lines().enumerate() {
        if index < SHOWN_LINES || index + SHOWN_LINES >= count {
            let _ = writeln!(shown, "  {line}");
        } else if index == SHOWN_LINES {
            let _ = writeln!(shown, "  [... {} lines cut; -v shows them ...]", count - 2 * SHOWN_LINES);
        }
    }
    if count == 0 { "  (nothing)\n".into() } else { shown }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TEXT: &str = "0: r0 = 1\n1: r1 = (u8)7\n2: exit\n";

    fn in_log(patterns: &[&str]) -> Result<(), String> {
        let mut list = Patterns::default();
        for text in patterns {
            list.push(
                text.strip_prefix('!').map_or_else(
                    || Pattern::new(text).unwrap(),
                    |text| Pattern::new(text).unwrap().forbidden(),
                ),
            );
        }
        list.check("it", TEXT).map_err(|mismatch| mismatch.summary)
    }

    fn in_listing(lines: &[&str]) -> bool {
        let mut list = Patterns::default();
        lines.iter().for_each(|line| list.push_line(line).unwrap());
        list.check("it", TEXT).is_ok()
    }

    #[test]
    fn patterns_match_in_order_and_forbidden_ones_only_between_their_neighbours() {
        assert_eq!(in_log(&["r0", " = 1", "r{{[0-9]}} = (u8){{7$}}"]), Ok(()));
        assert_eq!(in_log(&["exit", "r0"]), Err("\"r0\" is not in the rest of it".into()));
        assert!(in_log(&["r0 = 1", "r0 = 1"]).is_err() && in_log(&["r0{{.*}}exit"]).is_err());
        assert_eq!(in_log(&["!exit", "r1", "!r0"]), Ok(()));
        assert_eq!(in_log(&["r0", "!absent", "!r1", "exit"]), Err("\"r1\" must not be in it".into()));
        assert!(in_log(&["!exit"]).is_err());
    }

    #[test]
    fn a_listings_lines_follow_each_other_but_for_dots() {
        assert!(in_listing(&["r1", "exit"]) && in_listing(&["r0", "...", "exit"]));
        assert!(!in_listing(&["r0", "exit"]) && !in_listing(&["r0", "= 1"]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn text_outside_the_braces_stands_for_itself(text in "[ -z|}é]{0,12}") {
            let pattern = Pattern::new(&format!("{text}{{{{[0-9]}}}}{text}")).unwrap();
            let whole = format!("{text}5{text}");
            prop_assert_eq!(pattern.find(&whole, 0..whole.len()), Some(0..whole.len()));
        }
    }
}
