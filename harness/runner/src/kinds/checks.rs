//! Finds in a test's source the check that has failed. A message alone does not tell one `t.Fatal(err)` or `unwrap()` from another.

use std::path::Path;

use kernbed_results::text;

/// `message`, which starts with `FILE:LINE:`, with the code that it is about. `dir` is the folder of its Go package.
pub fn with_gos_check(message: String, dir: &Path) -> String {
    let check = || {
        let (file, rest) = message.split_once(".go:").filter(|(file, _)| !file.contains('/'))?;
        let source = text::read(&dir.join(format!("{file}.go"))).ok()?;
        quote(&source, rest.split(':').next()?.parse().ok()?)
    };
    format!("{message}{}", check().unwrap_or_default())
}

/// A clause with the statement of Go or Rust that has the line of this `number`. One that calls nothing of its own
/// is about the statement before it, which is quoted too.
pub fn quote(source: &str, number: usize) -> Option<String> {
    let lines = Vec::from_iter(source.lines().take(number));
    let mut place = start_of_statement(&lines, number.checked_sub(1).filter(|_| lines.len() == number)?);
    // Go reports in a line of its own, below the condition.
    if place > 0
        && lines[place - 1].ends_with('{')
        && lines[place - 1]
            .trim_start_matches(['\t', ' ', '}'])
            .trim_start_matches("else ")
            .starts_with("if ")
    {
        place -= 1;
    }
    let check = lines[place].trim();
    let before =
        (place > 0 && calls_nothing(check)).then(|| lines[start_of_statement(&lines, place - 1)].trim());
    Some(match before.filter(|before| before.contains('=')) {
        Some(before) => format!(", in `{before:.100} … {check:.100}`"),
        None => format!(", in `{check:.100}`"),
    })
}

/// Goes back from a line that only closes a bracket, or carries a chain of calls on.
fn start_of_statement(lines: &[&str], mut place: usize) -> usize {
    let depth = |line: &str| line.len() - line.trim_start().len();
    while lines[place].trim_start().starts_with([')', '}', ']', '.']) {
        let is_no_deeper = |line: &&str| !line.trim().is_empty() && depth(line) <= depth(lines[place]);
        let Some(earlier) = lines[..place].iter().rposition(is_no_deeper) else { break };
        place = earlier;
    }
    place
}

fn calls_nothing(check: &str) -> bool {
    let is_an_assertion = ["assert", "require."].iter().any(|start| check.starts_with(start));
    let condition = check.strip_prefix("if ").and_then(|rest| rest.split('{').next());
    is_an_assertion && check.matches('(').count() == 1 || condition.is_some_and(|it| !it.contains('('))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_check_is_known_by_what_it_is_about() {
        for (source, expected) in [
            ("m, err := create()\nif err != nil {\n\tt.Fatal(err)", "m, err := create() … if err != nil {"),
            (
                "err = pin(Options{\n\tA: 1,\n})\nrequire.NoError(t, err)",
                "err = pin(Options{ … require.NoError(t, err)",
            ),
            ("a = b\nif err := m.Pin(); err != nil {\n\tt.Fatal(err)", "if err := m.Pin(); err != nil {"),
            ("let status = load();\nassert_eq!(status, 0);", "let status = load(); … assert_eq!(status, 0);"),
            ("let a = b;\nlet map = create()\n    .pin()\n    .unwrap();", "let map = create()"),
        ] {
            assert_eq!(super::quote(source, source.lines().count()), Some(format!(", in `{expected}`")));
            assert_eq!([0, 9].map(|number| super::quote(source, number)), [None, None]);
        }
    }
}
