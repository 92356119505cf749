//! Finds the options that have Kbuild compile a file.

use kernbed_messages::Result;

use super::Condition;
use super::content::{Content, folder_of, name_of};
use super::outline::Outline;
use crate::kernel::KernelConfig;

/// A header that more files include is taken to be in every kernel.
const MOST_INCLUDERS: usize = 20;
/// Of objects inside other objects.
const MAX_DEPTH: usize = 4;

/// A line such as `obj-$(CONFIG_TUN) += tun.o`.
struct Assignment {
    /// `obj`, or the object that the others are the parts of.
    whole: String,
    /// With those of the `ifdef` lines around it.
    condition: Option<Condition>,
    words: Vec<String>,
}

/// The architecture that `path` is for alone, unless that is the one that `content` is built for.
pub fn other_architecture<'a>(content: &Content, path: &'a str) -> Option<&'a str> {
    let (folder, _) = path.strip_prefix("arch/")?.split_once('/')?;
    (folder != content.source.arch().images.folder).then_some(folder)
}

/// What the configuration must have for `path` to be compiled. `None` if that is nothing, or is not known.
pub fn condition_of_file(content: &Content, path: &str) -> Result<Option<Condition>> {
    if other_architecture(content, path).is_some() {
        return Ok(None);
    }
    match rule_for_source(content, path)? {
        Rule::Absent => condition_of_includers(content, path),
        rule => Ok(rule.condition()),
    }
}

/// What the Makefiles say of an object or a folder.
#[derive(Debug, PartialEq)]
enum Rule {
    Absent,
    Always,
    If(Condition),
}

impl Rule {
    fn of(condition: Option<Condition>) -> Self {
        condition.map_or(Self::Always, Self::If)
    }

    fn condition(self) -> Option<Condition> {
        if let Self::If(condition) = self { Some(condition) } else { None }
    }
}

/// Whether the Makefiles name `object`, and have it compiled under `config`.
pub fn is_compiled(content: &Content, object: &str, config: &KernelConfig) -> Result<bool> {
    Ok(match rule_for(content, object)? {
        Rule::Absent => false,
        Rule::Always => true,
        Rule::If(condition) => condition.holds(config),
    })
}

fn rule_for_source(content: &Content, path: &str) -> Result<Rule> {
    match path.rsplit_once('.') {
        Some((stem, "c" | "S" | "rs")) => rule_for(content, &format!("{stem}.o")),
        _ => Ok(Rule::Absent),
    }
}

/// `word` is the whole path of an object, or of a folder with its last `/`.
fn rule_for(content: &Content, word: &str) -> Result<Rule> {
    let mut folder = word.trim_end_matches('/');
    while !folder.is_empty() {
        folder = folder_of(folder);
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let name = if content.has(&format!("{prefix}Kbuild"))? { "Kbuild" } else { "Makefile" };
        let own = rule_in(&parse(&content.read(&format!("{prefix}{name}"))?), &word[prefix.len()..], 0);
        if own != Rule::Absent {
            let of_folder = rule_for(content, &prefix)?.condition();
            return Ok(Rule::of(Condition::all(of_folder.into_iter().chain(own.condition()))));
        }
    }
    Ok(Rule::Absent)
}

fn rule_in(assignments: &[Assignment], word: &str, depth: usize) -> Rule {
    let way = |assignment: &Assignment| {
        let whole = format!("{}.o", assignment.whole);
        let is_a_part = whole != word && depth < MAX_DEPTH;
        let of_whole = if is_a_part { rule_in(assignments, &whole, depth + 1).condition() } else { None };
        Condition::all(of_whole.into_iter().chain(assignment.condition.clone()))
    };
    let ways: Vec<_> =
        assignments.iter().filter(|it| it.words.iter().any(|other| other == word)).map(way).collect();
    if ways.is_empty() { Rule::Absent } else { Rule::of(any_of(ways)) }
}

/// `None` if one of the `ways` needs nothing.
fn any_of(ways: Vec<Option<Condition>>) -> Option<Condition> {
    Condition::any(ways.into_iter().collect::<Option<Vec<_>>>()?)
}

fn condition_of_includers(content: &Content, path: &str) -> Result<Option<Condition>> {
    let (name, places) = match path.rsplit_once("include/") {
        Some((_, name)) => (name.trim_start_matches("uapi/"), "*.[chS]".to_owned()),
        // A test in a folder of its own is included from the one above.
        None => (name_of(path), format!("{}/*.[chS]", folder_of(path).trim_end_matches("/tests"))),
    };
    let mut includers = content.grep(&["-F", "-e", name], &[&places, ":!tools"]);
    includers.retain(|(_, line)| includes(line, name));
    includers.dedup_by(|a, b| a.0 == b.0);
    if includers.len() > MOST_INCLUDERS {
        return Ok(None);
    }
    let mut ways = Vec::new();
    for (includer, _) in
        includers.iter().filter(|(includer, _)| other_architecture(content, includer).is_none())
    {
        let text = content.read(includer)?;
        let outline = Outline::of(&text, true);
        let number =
            (1..).zip(text.lines()).find(|(_, line)| includes(line, name)).map_or(0, |(number, _)| number);
        let of_file = rule_for_source(content, includer)?.condition();
        ways.push(Condition::all(
            of_file.into_iter().chain(outline.condition_of(outline.line(number).region)),
        ));
    }
    Ok(any_of(ways))
}

fn includes(line: &str, name: &str) -> bool {
    let is_directive =
        line.trim_start().strip_prefix('#').is_some_and(|rest| rest.trim_start().starts_with("include"));
    let included = line.split(['"', '<', '>']).nth(1).unwrap_or_default();
    is_directive && (included == name || included.ends_with(&format!("/{name}")))
}

fn parse(makefile: &str) -> Vec<Assignment> {
    let (mut assignments, mut open) = (Vec::new(), Vec::<Option<Condition>>::new());
    for line in makefile.replace("\\\n", " ").lines() {
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.starts_with("endif") {
            open.pop();
        } else if let Some(rest) = line.strip_prefix("else") {
            let not_taken = open.pop().flatten().map(Condition::negated);
            open.push(Condition::all(not_taken.into_iter().chain(test_of(rest.trim()))));
        } else if ["ifdef", "ifndef", "ifeq", "ifneq"].iter().any(|keyword| line.starts_with(keyword)) {
            open.push(test_of(line));
        } else if let Some((variable, words)) = line.split_once('=') {
            let variable = variable.trim_end_matches([':', '+', '?']).trim();
            let split = variable.split_once("-$(").or_else(|| variable.rsplit_once('-'));
            let is_a_list =
                |(_, ending): &(&str, &str)| ["y", "m", "objs"].contains(ending) || ending.ends_with(')');
            if let Some((whole, ending)) = split.filter(is_a_list) {
                assignments.push(Assignment {
                    whole: whole.into(),
                    condition: Condition::all(open.iter().flatten().cloned().chain(option_in(ending))),
                    words: words.split_whitespace().map(Into::into).collect(),
                });
            }
        }
    }
    assignments
}

/// That the one option which `text` names is on.
fn option_in(text: &str) -> Option<Condition> {
    let [_, rest] = text.split("CONFIG_").collect::<Vec<_>>()[..] else { return None };
    let name = rest.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next()?;
    Some(Condition::On(name.into()))
}

/// What `ifdef CONFIG_A`, `ifeq ($(CONFIG_A),y)` and their kin ask of the configuration.
fn test_of(line: &str) -> Option<Condition> {
    let is_on = option_in(line)?;
    let packed = line.replace([' ', '\t'], "");
    let compares_with_nothing = packed.ends_with(",)") || packed.contains("(,");
    let is_negated = line.starts_with("ifn") != compares_with_nothing;
    Some(if is_negated { is_on.negated() } else { is_on })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MAKEFILE: &str = "\
obj-y := always.o \\
\ttwice.o
obj-$(CONFIG_A)\t+= whole.o twice.o sub/ # not_this.o
whole-objs := part.o
whole-$(subst m,y,$(CONFIG_B)) += extra.o
CFLAGS_whole.o := not_this.o
ifneq ($(CONFIG_C),)
obj-$(CONFIG_D) += either.o
else
obj-m += either.o
endif
";

    #[test]
    fn an_object_needs_its_own_option_and_that_of_what_it_is_a_part_of() {
        let assignments = parse(MAKEFILE);
        let rule = |word| rule_in(&assignments, word, 0);
        assert_eq!(
            ["always.o", "twice.o", "not_this.o"].map(rule),
            [Rule::Always, Rule::Always, Rule::Absent]
        );
        assert_eq!(
            ["sub/", "part.o", "extra.o", "either.o"].map(|word| rule(word).condition().unwrap().to_string()),
            ["CONFIG_A", "CONFIG_A", "CONFIG_A and CONFIG_B", "(CONFIG_C and CONFIG_D) or CONFIG_C=n"]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn objects_that_hold_each_other_end_the_search(text in r"(([ab]-(y|\$\(CONFIG_é?X\)) \+= [ab]\.o|else|endif|ifdef CONFIG_Y)\n){0,12}") {
            prop_assert_eq!(rule_in(&parse(&text), "a.o", 0) != Rule::Absent, text.contains("a.o"));
        }
    }
}
