//! Reads a tree's Kconfig files, to find the options that another one is waiting for.
//!
//! What it finds is a proposal. The tree's own `make` has the last word on every configuration.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;

use super::condition::Condition;
use crate::kernel::KernelConfig;

#[derive(Default)]
pub struct Kconfig {
    /// An option can be defined in several places.
    definitions: HashMap<String, Vec<Definition>>,
    /// For each option, what would select it.
    selectors: HashMap<String, Vec<Condition>>,
}

#[derive(Default)]
struct Definition {
    /// Its own, and those of the menus and the blocks around it.
    depends_on: Vec<Condition>,
    /// What it takes for a user to be asked, for each of its prompts.
    prompts: Vec<Option<Condition>>,
    /// What it takes for it to be on by default.
    defaults: Vec<Option<Condition>>,
}

/// What the lines of attributes belong to.
enum Subject {
    Option(String),
    Block,
    Nothing,
}

struct Reader<'a> {
    kconfig: Kconfig,
    tree: &'a Path,
    arch_folder: &'a str,
    files_read: HashSet<String>,
    /// The conditions of each `if`, `menu` and `choice` that is open.
    blocks: Vec<Vec<Condition>>,
    subject: Subject,
}

impl Kconfig {
    pub fn read(tree: &Path, arch_folder: &str) -> Self {
        let mut reader = Reader {
            kconfig: Self::default(),
            tree,
            arch_folder,
            files_read: HashSet::new(),
            blocks: Vec::new(),
            subject: Subject::Nothing,
        };
        reader.read_file("Kconfig");
        reader.kconfig
    }

    /// The options to turn on in `config` so that `goal` holds. It turns none off, and none on that is `barred`.
    pub fn way_to(&self, goal: &Condition, config: &KernelConfig, barred: &[&str]) -> Option<Vec<String>> {
        let known = barred.iter().map(|option| (option.to_string(), None)).collect();
        Search { kconfig: self, config, known }.meet(goal)
    }
}

impl Reader<'_> {
    fn read_file(&mut self, name: &str) {
        if !self.files_read.insert(name.into()) {
            return;
        }
        let bytes = fs::read(self.tree.join(name)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes).replace("\\\n", " ");
        let mut lines = text.lines().filter(|line| !line.trim().is_empty()).peekable();
        while let Some(line) = lines.next() {
            if ["help", "---help---"].contains(&line.trim()) {
                // The text ends before the first line that is indented less than its own first.
                let margin = lines.peek().map_or(0, |first| indentation(first)).max(1);
                while lines.next_if(|line| indentation(line) >= margin).is_some() {}
            } else {
                self.read_line(line.trim());
            }
        }
    }

    fn read_line(&mut self, line: &str) {
        let (keyword, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        if keyword == "source" {
            let name = rest.split('"').nth(1).unwrap_or(rest.trim());
            return self.read_file(&name.replace("$(SRCARCH)", self.arch_folder));
        }
        // A prompt's words could be taken for anything.
        let has_text = rest.trim_start().starts_with(['"', '\'']);
        let rest = if has_text { rest.rsplit(['"', '\'']).next().unwrap_or_default() } else { rest };
        let rest = format!(" {}", rest.split('#').next().unwrap_or_default().replace('\t', " "));
        let (value, condition) = rest.split_once(" if ").unwrap_or((&rest, ""));
        let (value, condition) = (value.trim(), Condition::from_kconfig(condition));
        match keyword {
            "config" | "menuconfig" => {
                let definition = Definition { depends_on: self.blocks.concat(), ..Definition::default() };
                self.kconfig.definitions.entry(value.into()).or_default().push(definition);
                self.subject = Subject::Option(value.into());
            }
            "if" | "menu" | "choice" => {
                self.blocks.push(Condition::from_kconfig(value).into_iter().collect());
                self.subject = Subject::Block;
            }
            "endif" | "endmenu" | "endchoice" => {
                self.blocks.pop();
                self.subject = Subject::Nothing;
            }
            "comment" => self.subject = Subject::Nothing,
            "depends" => self.add_dependency(Condition::from_kconfig(value.trim_start_matches("on"))),
            "bool" | "tristate" | "prompt" if has_text => {
                if let Some(definition) = self.definition() {
                    definition.prompts.push(condition);
                }
            }
            "default" | "def_bool" | "def_tristate" if value != "n" => {
                if let Some(definition) = self.definition() {
                    let parts = Condition::from_kconfig(value).into_iter().chain(condition);
                    definition.defaults.push(Condition::all(parts));
                }
            }
            "select" => {
                if let Subject::Option(name) = &self.subject {
                    let selector = Condition::all([Condition::On(name.clone())].into_iter().chain(condition));
                    self.kconfig.selectors.entry(value.into()).or_default().extend(selector);
                }
            }
            _ => {}
        }
    }

    fn definition(&mut self) -> Option<&mut Definition> {
        let Subject::Option(name) = &self.subject else { return None };
        self.kconfig.definitions.get_mut(name)?.last_mut()
    }

    fn add_dependency(&mut self, condition: Option<Condition>) {
        if let Some(definition) = self.definition() {
            definition.depends_on.extend(condition);
        } else if let (Subject::Block, Some(block)) = (&self.subject, self.blocks.last_mut()) {
            block.extend(condition);
        }
    }
}

/// In columns, where a tab leads to the next multiple of eight.
fn indentation(line: &str) -> usize {
    let margin = line.chars().take_while(|letter| letter.is_whitespace());
    margin.fold(0, |column, letter| if letter == '\t' { column / 8 * 8 + 8 } else { column + 1 })
}

struct Search<'a> {
    kconfig: &'a Kconfig,
    config: &'a KernelConfig,
    /// The way to each option that has been looked at. One that is being looked at has none, which ends a circle.
    known: HashMap<String, Option<Vec<String>>>,
}

impl Search<'_> {
    fn meet(&mut self, goal: &Condition) -> Option<Vec<String>> {
        match goal {
            _ if goal.holds(self.config) => Some(Vec::new()),
            Condition::On(option) => self.turn_on(option),
            Condition::Off(_) => None,
            Condition::All(parts) => self.meet_all(parts),
            Condition::Any(parts) => parts.iter().filter_map(|part| self.meet(part)).min_by_key(Vec::len),
        }
    }

    fn meet_all<'c>(&mut self, goals: impl IntoIterator<Item = &'c Condition>) -> Option<Vec<String>> {
        let mut way = goals.into_iter().map(|goal| self.meet(goal)).collect::<Option<Vec<_>>>()?.concat();
        way.sort();
        way.dedup();
        Some(way)
    }

    fn turn_on(&mut self, option: &str) -> Option<Vec<String>> {
        if let Some(way) = self.known.get(option) {
            return way.clone();
        }
        self.known.insert(option.into(), None);
        let Kconfig { definitions, selectors } = self.kconfig;
        let way = definitions.get(option).into_iter().flatten().find_map(|it| self.by_definition(option, it));
        // As the option is off, a way that changes nothing rests on something that we cannot read.
        let way = way.or_else(|| {
            selectors
                .get(option)?
                .iter()
                .filter_map(|selector| self.meet(selector).filter(|way| !way.is_empty()))
                .min_by_key(Vec::len)
        });
        self.known.insert(option.into(), way.clone());
        way
    }

    fn by_definition(&mut self, option: &str, definition: &Definition) -> Option<Vec<String>> {
        let mut way_to = |also: &Option<Condition>| self.meet_all(definition.depends_on.iter().chain(also));
        let mut ways: Vec<_> = definition.prompts.iter().filter_map(&mut way_to).collect();
        ways.extend(definition.defaults.iter().filter_map(way_to).filter(|way| !way.is_empty()));
        let mut way = ways.into_iter().min_by_key(Vec::len)?;
        way.push(option.into());
        Some(way)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TOP: &str = "\
config HAS_TOOL
\tdef_bool $(success,test -e tool)
menu \"Drivers, if any\"
\tdepends on BUS
config DRIVER
\ttristate \"A driver if you like\" # why
\tselect LIBRARY if FAST
\thelp
\t  depends on NOTHING

\t  config IN_THE_HELP
\tdepends on \\
\t\tDMA
endmenu
source \"arch/$(SRCARCH)/Kconfig\"
";
    const OF_THE_ARCH: &str = "\
config BUS
\tbool \"Bus\"
config DMA
\tbool \"DMA\"
config FAST
\tbool \"Fast\" if EXPERT
config EXPERT
\tbool \"Expert\"
config LIBRARY
\tbool
if 64BIT
config EMULATION
\tbool \"Emulation\"
endif
config SMALL
\tdef_bool !64BIT
config COMPAT
\tdef_bool y
\tdepends on SMALL || EMULATION
config CIRCLE
\tbool \"Circle\"
\tdepends on CIRCLE
";

    fn read(top: &str) -> Kconfig {
        let tree = tempfile::tempdir().unwrap();
        fs::create_dir_all(tree.path().join("arch/toy")).unwrap();
        fs::write(tree.path().join("arch/toy/Kconfig"), OF_THE_ARCH).unwrap();
        fs::write(tree.path().join("Kconfig"), top).unwrap();
        Kconfig::read(tree.path(), "toy")
    }

    #[test]
    fn an_option_is_reached_by_its_prompt_its_default_or_what_selects_it() {
        let (kconfig, config) = (read(TOP), KernelConfig::parse("CONFIG_64BIT=y"));
        let way = |option: &str, barred: &[&str]| {
            kconfig.way_to(&Condition::On(option.into()), &config, barred).map(|way| way.join(" "))
        };
        assert_eq!(way("DRIVER", &[]).unwrap(), "BUS DMA DRIVER");
        assert_eq!(way("COMPAT", &[]).unwrap(), "EMULATION COMPAT");
        assert_eq!(way("LIBRARY", &[]).unwrap(), "BUS DMA DRIVER EXPERT FAST");
        assert_eq!(way("DRIVER", &["BUS"]), None);
        for option in ["SMALL", "CIRCLE", "HAS_TOOL", "IN_THE_HELP"] {
            assert_eq!(way(option, &[]), None, "{option}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_way_through_any_file_ends_and_keeps_off_what_is_barred(
            text in "((config|select|depends on|if|endif|default|bool \"x\"|help|source Kconfig) [AB]?\n\t?){0,30}",
        ) {
            let way = read(&text).way_to(&Condition::On("A".into()), &KernelConfig::default(), &["B"]);
            prop_assert!(!way.unwrap_or_default().contains(&"B".into()));
        }
    }
}
