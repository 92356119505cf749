//! Finds the definition that a place in a C file lies in. It goes by the kernel's style, in which each starts in the
//! first column, and so need read only what stands just before that place.

/// No function of the kernel is this long.
const MOST_LINES: usize = 3000;

/// A function, a variable, a type or a macro.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Definition<'a> {
    pub name: &'a str,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Kind {
    SystemCall,
    /// Only its own file can name it.
    Static,
    Global,
}

pub fn is_in_a_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

pub fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|letter| !is_in_a_name(letter)).filter(|word| !word.is_empty())
}

/// The line that has the byte `at`, and then each before it.
pub fn lines_back(text: &str, at: usize) -> impl Iterator<Item = &str> + Clone {
    let end = text[at..].find('\n').map_or(text.len(), |more| at + more);
    text[..end].rsplit('\n').take(MOST_LINES)
}

/// Whether the byte `at` stands in a comment that has its line to itself.
pub fn is_in_a_comment(text: &str, at: usize) -> bool {
    let line = lines_back(text, at).next().unwrap_or_default().trim_start();
    ["* ", "*\t", "/*", "//"].iter().any(|start| line.starts_with(start))
}

/// `None` between definitions, as in a prototype or an `EXPORT_SYMBOL`.
pub fn around(text: &str, at: usize) -> Option<Definition<'_>> {
    let mut lines = lines_back(text, at).enumerate().peekable();
    let mut is_continued = true;
    while let Some((distance, line)) = lines.next() {
        is_continued &= distance == 0 || line.ends_with('\\');
        if let Some(rest) = line.strip_prefix("#define").filter(|_| is_continued) {
            return Some(Definition { name: words(rest).next()?, kind: Kind::Global });
        }
        if line.starts_with('}') && distance > 0 {
            return None;
        }
        let is_a_label = line.split_once(':').is_some_and(|(name, _)| name.chars().all(is_in_a_name));
        if line.starts_with(is_in_a_name) && !is_a_label {
            let above = lines.peek().map_or("", |(_, above)| above);
            let is_static =
                line.starts_with("static ") || above.starts_with("static ") && !above.ends_with(';');
            return of_head(line, is_static);
        }
    }
    None
}

fn of_head(line: &str, is_static: bool) -> Option<Definition<'_>> {
    if line.contains("SYSCALL_DEFINE") {
        return Some(Definition { name: words(line).nth(1)?, kind: Kind::SystemCall });
    }
    let (before, _) = line.split_once(['(', '=', '[', '{'])?;
    // As `__read_mostly`, these follow a variable's name.
    let is_an_attribute = |word: &&str| word.starts_with("__") && !line[before.len()..].starts_with('(');
    let name = words(before).rfind(|word| !is_an_attribute(word))?;
    let is_a_declaration = line.ends_with(';') && !line.contains('=');
    (!is_a_declaration)
        .then_some(Definition { name, kind: if is_static { Kind::Static } else { Kind::Global } })
}

/// The constant of the `case` under which the byte `at` stands.
pub fn case_around(text: &str, at: usize) -> Option<&str> {
    let indentation = |line: &str| line.bytes().take_while(|byte| *byte == b'\t').count();
    let mut least = usize::MAX;
    for line in
        lines_back(text, at).take_while(|line| !line.starts_with('{')).filter(|it| it.starts_with('\t'))
    {
        if let Some(rest) = line.trim_start().strip_prefix("case ").filter(|_| indentation(line) < least) {
            return words(rest).next();
        }
        least = least.min(indentation(line));
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FILE: &str = "int declared(int a);\nstatic int\nsplit(int a,\n      int b)\n{\n\tswitch (a) {\n\tcase ONE:\n\t\tif (b)\n\
        \t\t\tin_case();\n\t}\n#ifdef X\nout:\n\tat_end();\n#endif\n}\nEXPORT_SYMBOL(exported);\n\
        const struct ops table[] __read_mostly = {\n\t.open = member,\n};\n#define TWICE(x) \\\n\tin_macro(x)\n\
        SYSCALL_DEFINE1(pipe2, int, flags)\n{\n\treturn in_call();\n}\n";

    #[test]
    fn a_name_leads_to_the_definition_that_uses_it() {
        let found =
            |word| around(FILE, FILE.find(word).unwrap()).map(|it| format!("{} {:?}", it.name, it.kind));
        let all = ["declared", "in_case", "at_end", "exported", "member", "in_macro", "in_call"]
            .map(|word| found(word).unwrap_or_default());
        assert_eq!(
            all,
            ["", "split Static", "split Static", "", "table Global", "TWICE Global", "pipe2 SystemCall"]
        );
        assert_eq!(
            ["in_case", "at_end"].map(|word| case_around(FILE, FILE.find(word).unwrap())),
            [Some("ONE"), None]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_is_found_is_a_word_of_the_text(text in "(case |#define |static |SYSCALL_DEFINE|[aé_(){}=;:\\\\\t\n ]){0,30}") {
            for (at, _) in text.char_indices() {
                for name in around(&text, at).map(|it| it.name).into_iter().chain(case_around(&text, at)) {
                    prop_assert!(!name.is_empty() && name.chars().all(is_in_a_name));
                }
            }
        }
    }
}
