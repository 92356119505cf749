//! Finds the check that a Go test's message has come from. The message alone does not tell one `t.Fatal(err)` from another.

use std::path::Path;

use kernbed_results::text;

/// `message`, which starts with `FILE:LINE:`, with the code that it is about. `dir` is the package's folder.
pub fn with_its_check(message: String, dir: &Path) -> String {
    let check = || {
        let (file, rest) = message.split_once(".go:").filter(|(file, _)| !file.contains('/'))?;
        let source = text::read(&dir.join(format!("{file}.go"))).ok()?;
        check_at(&source, rest.split(':').next()?.parse().ok()?).map(|check| format!(", in `{check:.100}`"))
    };
    check().map_or(message.clone(), |check| format!("{message}{check}"))
}

/// For a line that only reports, that is the condition around it, or else the call whose error that looks at.
fn check_at(source: &str, number: usize) -> Option<&str> {
    let lines = Vec::from_iter(source.lines().take(number).map(str::trim));
    match lines[..] {
        _ if lines.len() < number => None,
        [.., call, "if err != nil {", _] => Some(call),
        [.., condition, _] if condition.ends_with('{') && condition.contains("if ") => Some(condition),
        _ => lines.last().copied(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_report_is_known_by_what_it_is_about() {
        let source = "m, err := create()\nif err != nil {\n\tt.Fatal(err)\n}\nif err := m.Pin(); err != nil {\n\tt.Fatal(err)\n}\nmust(t, m.Close())";
        let checks = [0, 3, 6, 8, 9].map(|number| super::check_at(source, number).unwrap_or_default());
        assert_eq!(
            checks,
            ["", "m, err := create()", "if err := m.Pin(); err != nil {", "must(t, m.Close())", ""]
        );
    }
}
