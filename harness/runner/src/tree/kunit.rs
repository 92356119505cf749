//! The KUnit suites that a tree's source defines, and the options that build them.

use kernbed_kernels::content::{folder_of, name_of, stem_of};
use kernbed_kernels::makefiles::{condition_of_file, other_architecture};
use kernbed_kernels::{Condition, Content, Recipe};
use kernbed_messages::{Error, Result};
use kernbed_results::Pattern;

pub struct TestFile {
    pub path: String,
    pub suites: Vec<String>,
}

pub fn is_a_test_file(path: &str, text: &str) -> bool {
    let has_the_name = path.ends_with(".c") && (path.contains("test") || path.contains("kunit"));
    has_the_name && text.contains("KUNIT_CASE") && !suites_in(text.lines(), path).is_empty()
}

/// Only files with `test` or `kunit` in their path are searched, which takes a tenth of the time.
pub fn test_files(content: &Content) -> Vec<TestFile> {
    let lines = content.grep(
        &["-A20", "-e", r"struct kunit_suite +[A-Za-z0-9_]+( +[a-z_]+)? *= *\{"],
        &["*test*.c", "*kunit*.c", ":!tools", ":!Documentation"],
    );
    let mut files = Vec::new();
    for lines in lines.chunk_by(|a, b| a.0 == b.0) {
        let path = &lines[0].0;
        let suites = suites_in(lines.iter().map(|(_, text)| &text[..]), path);
        if !suites.is_empty() && other_architecture(content, path).is_none() {
            files.push(TestFile { path: path.clone(), suites });
        }
    }
    files
}

fn suites_in<'a>(lines: impl Iterator<Item = &'a str>, path: &str) -> Vec<String> {
    let (mut suites, mut is_in_suite) = (Vec::new(), false);
    for line in lines {
        is_in_suite |= line.contains("struct kunit_suite ");
        if let Some((_, value)) = line.split_once(".name").filter(|_| is_in_suite) {
            let of_the_module = value.contains("KBUILD_MODNAME").then(|| stem_of(path).replace('-', "_"));
            suites.extend(value.split('"').nth(1).map(String::from).or(of_the_module));
            is_in_suite = false;
        }
    }
    suites
}

impl TestFile {
    /// `globs` has commas between them, and each is for `suite` or `suite.case`.
    fn matches(&self, globs: &str) -> bool {
        globs.split(',').any(|glob| {
            let of_suite = Pattern::glob(glob.split('.').next().unwrap_or_default());
            self.suites.iter().any(|suite| of_suite.matches(suite, 0) || suite == glob)
        })
    }

    /// The folder of the code that it tests.
    pub fn home(&self) -> &str {
        let folder = folder_of(&self.path);
        if ["test", "tests"].contains(&name_of(folder)) { folder_of(folder) } else { folder }
    }

    /// Its name, without the words that make it a test's.
    pub fn subject(&self) -> String {
        let words = stem_of(&self.path).split(['_', '-']);
        words.filter(|word| !["test", "tests", "kunit"].contains(word)).collect::<Vec<_>>().join("_")
    }

    /// The `.kunitconfig` that goes with it.
    pub fn fragment(&self, content: &Content) -> Result<Option<String>> {
        let files = content.files()?;
        let places = [folder_of(&self.path), self.home()].map(|folder| format!("{folder}/.kunitconfig"));
        Ok(places.into_iter().find(|path| files.contains_key(path)))
    }
}

/// The files that define the suites of `globs`.
pub fn files_of(content: &Content, globs: &[String]) -> Vec<String> {
    let files = test_files(content).into_iter().filter(|file| globs.iter().any(|glob| file.matches(glob)));
    files.map(|file| file.path).collect()
}

/// Those of `globs` for which `content` has a suite.
pub fn present(content: &Content, globs: &[String]) -> Vec<String> {
    let files = test_files(content);
    globs.iter().filter(|glob| files.iter().any(|file| file.matches(glob))).cloned().collect()
}

/// Adds the options that build the suites of `globs`.
pub fn add_needs(content: &Content, globs: &[String], recipe: &mut Recipe) -> Result<()> {
    let files = test_files(content);
    if let Some(glob) = globs.iter().find(|glob| !files.iter().any(|file| file.matches(glob))) {
        return Err(Error::usage(format_args!("the tree has no KUnit suite that matches {glob:?}"))
            .help("write the .name of a struct kunit_suite, with * for any part"));
    }
    // The cases of a module run one by one in a warm guest, and those that are built in each need a boot.
    let can_filter_modules = content.read("lib/kunit/executor.c")?.contains("filter_glob_param, charp, 0600");
    let mut text = String::new();
    for file in files.iter().filter(|file| globs.iter().any(|glob| file.matches(glob))) {
        let condition = condition_of_file(content, &file.path)?;
        let options = condition.iter().flat_map(Condition::options).filter(|option| is_of_a_test(option));
        text.extend(options.map(|option| format!("CONFIG_{option}=y\n")));
        recipe.conditions.extend(condition);
        if let Some(fragment) = file.fragment(content)? {
            text += &format!("{}\n", content.read(&fragment)?);
        }
    }
    let as_module = |line: &str| match line.trim().strip_suffix("=y") {
        Some(option) if can_filter_modules && is_of_a_test(option) => format!("{option}=m\n"),
        _ => format!("{line}\n"),
    };
    recipe.fragments_of_tests.push(text.lines().map(as_module).collect());
    Ok(())
}

fn is_of_a_test(option: &str) -> bool {
    let option = option.trim_start_matches("CONFIG_");
    option != "KUNIT" && option.split('_').any(|word| ["TEST", "TESTS", "KUNIT"].contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suites_name_is_read_from_its_definition_alone() {
        let text = "\t.name = \"no\",\nstatic struct kunit_suite a = {\n\t.name\t= \"one\",\n};\n\t.name = \"no\",\n\
                    struct kunit_suite b = { .name = KBUILD_MODNAME };\nstruct kunit_suite c = {\n.name = UNKNOWN,";
        let file = TestFile {
            path: "lib/tests/list-sort_kunit.c".into(),
            suites: suites_in(text.lines(), "lib/a-b.c"),
        };
        assert_eq!(file.suites, ["one", "a_b"]);
        assert_eq!((file.home(), &file.subject()[..]), ("lib", "list_sort"));
        assert_eq!(["o*", "one.case", "on"].map(|glob| file.matches(glob)), [true, true, false]);
    }
}
