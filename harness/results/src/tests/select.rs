//! Selection, and each of the faults of `test_progs` that we do not repeat.

use proptest::prelude::*;

use crate::{List, Mode, Pattern, Selection, text};

const SUITE: [(&str, &[&str]); 4] =
    [("a", &[]), ("foo", &["bar", "baz"]), ("foobar", &[]), ("odd", &["x/y, #1", "*"])];

/// Every test without subtests, and every subtest, that would run.
fn selected(selection: &Selection) -> Vec<String> {
    let mut names = Vec::new();
    for ((test, subtests), number) in SUITE.into_iter().zip(1..) {
        let Some(filter) = selection.select(test, number) else { continue };
        names.extend(subtests.is_empty().then(|| test.to_owned()));
        let allowed = subtests.iter().zip(1..).filter(|(name, number)| filter.allows(name, *number, false));
        names.extend(allowed.map(|(name, _)| format!("{test}/{name}")));
    }
    names
}

fn lists(allow: Option<&str>, deny: &str, mode: Mode) -> Selection {
    let mut selection = Selection::default();
    allow.iter().for_each(|allow| selection.add(List::Allow, mode, allow, "".as_ref()).unwrap());
    selection.add(List::Deny, mode, deny, "".as_ref()).unwrap();
    selection
}

fn from_file(bytes: &[u8]) -> Selection {
    let mut selection = Selection::default();
    selection.add_lines(List::Allow, Mode::Glob, "list", &text::decode(bytes).unwrap());
    selection
}

#[test]
fn substrings_globs_and_numbers_select_and_deny_wins() {
    assert_eq!(selected(&lists(Some("oob"), "", Mode::Substring)), ["foobar"]);
    assert_eq!(selected(&lists(Some("oob"), "", Mode::Glob)), [""; 0]);
    assert_eq!(selected(&lists(Some("f*"), "foo/*z", Mode::Glob)), ["foo/bar", "foobar"]);
    assert_eq!(selected(&lists(None, "o", Mode::Substring)), ["a"]);
    let mut numbered = Selection::default();
    numbered.add_numbers("2,4-9/2").unwrap();
    assert_eq!(selected(&numbered), ["foo/baz", "odd/*"]);
    assert!(numbered.add_numbers("3-1").is_err() && numbered.add_numbers("1,x").is_err());
}

#[test]
fn a_test_beside_one_of_its_subtests_stays_whole() {
    assert_eq!(selected(&lists(Some("foo/bar,foo"), "", Mode::Glob)), ["foo/bar", "foo/baz"]);
}

#[test]
fn a_file_keeps_short_lines_commas_and_escaped_marks() {
    assert_eq!(selected(&from_file(b"a\n  odd/x/y, \\#1  # why\n")), ["a", "odd/x/y, #1"]);
    assert_eq!(selected(&lists(Some(r"odd/x/y\, #1, odd/\*"), "", Mode::Glob)), ["odd/x/y, #1", "odd/*"]);
}

#[test]
fn an_empty_allow_list_selects_nothing() {
    assert_eq!(selected(&from_file(b"# nothing yet\n")), [""; 0]);
}

#[test]
fn entries_that_match_nothing_are_named_with_their_line() {
    let seen = [("bar".to_owned(), 1)];
    let tests = [("foo", 1, Some(&seen[..])), ("not_run", 2, None)];
    let selection = from_file(b"foo/bar\ngone\nfoo/gone\nnot_run/unknown\n");
    assert_eq!(selection.stale(tests.into_iter()), ["`gone` (list:2)", "`foo/gone` (list:3)"]);
}

#[test]
fn a_file_that_is_not_text_is_refused_with_its_line() {
    assert_eq!(text::decode(b"a\nb\xe9\n").unwrap_err(), "line 2 is not valid UTF-8; save the file as UTF-8");
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_list_selects_the_same_however_it_was_saved(
        lines in prop::collection::vec("(a|foo|foo/baz|f\\*|odd/\\*|)( # why)?", 0..5),
        end in "\n|\r\n|\r|\n\n",
        pad in "[ \t]{0,2}",
        encoding in 0..3,
    ) {
        let saved: String = lines.iter().map(|line| format!("{pad}{line}{pad}{end}")).collect();
        let bytes = match encoding {
            0 => saved.into_bytes(),
            1 => format!("\u{feff}{saved}").into_bytes(),
            _ => format!("\u{feff}{saved}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        };
        prop_assert_eq!(selected(&from_file(&bytes)), selected(&from_file(lines.join("\n").as_bytes())));
    }

    #[test]
    fn any_name_can_be_selected_exactly_by_escaping_it(name in "[a é*,#/\\\\@]{1,8}") {
        let escaped: String = name.chars().flat_map(|letter| ['\\', letter]).collect();
        for selection in [lists(Some(&format!("t/{escaped}")), "", Mode::Glob), from_file(format!("t/{escaped}").as_bytes())] {
            let filter = selection.select("t", 1).unwrap();
            prop_assert!(filter.allows(&name, 1, false));
            let longer = format!("{name}x");
            prop_assert!(!filter.allows(&longer, 1, false));
        }
    }

    #[test]
    fn a_glob_agrees_with_the_plain_definition(glob in "[ab*]{0,6}", name in "[ab]{0,6}") {
        fn plain(glob: &[u8], name: &[u8]) -> bool {
            match glob.split_first() {
                None => name.is_empty(),
                Some((b'*', rest)) => (0..=name.len()).any(|skip| plain(rest, &name[skip..])),
                Some((letter, rest)) => name.first() == Some(letter) && plain(rest, &name[1..]),
            }
        }
        prop_assert_eq!(Pattern::glob(&glob).matches(&name, 0), plain(glob.as_bytes(), name.as_bytes()));
    }
}
