//! What each line of a source file is: a comment, a declaration, a part of a statement, and under which `#if`.
//!
//! This is no parser of C. It knows enough of the kernel's style to explain the lines that gcov is silent on.

mod comments;
mod reader;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use crate::kernel::source::Condition;

pub struct Outline {
    lines: Vec<Line>,
    /// The first is the whole file.
    pub regions: Vec<Region>,
    pub functions: Vec<Function>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    /// A blank line, a comment, or brackets alone.
    #[default]
    Nothing,
    /// `#if` and its kin.
    Conditional,
    /// It is compiled, and makes no instruction of its own, as a declaration or a label.
    Passive,
    /// A part of a macro that has parameters.
    Macro,
    Statement,
}

#[derive(Clone, Default)]
pub struct Line {
    /// Without its comments, the insides of its strings, and the spaces around it.
    pub code: String,
    pub role: Role,
    /// The one that is open where it starts.
    pub region: usize,
    /// The number of the first line of its statement or macro.
    pub statement: u32,
    /// The number of tabs before it.
    indentation: usize,
}

/// One branch of an `#if`.
#[derive(Default)]
pub struct Region {
    pub parent: Option<usize>,
    /// The line that opens it, and for an `#else` that of its `#if` too.
    pub directive: String,
    condition: Option<Condition>,
    /// The preprocessor's output has something at the number of one of its lines, if it is compiled.
    pub is_traceable: bool,
}

pub struct Function {
    /// All that stands before its body.
    pub head: String,
    pub lines: RangeInclusive<u32>,
}

static BEYOND_THE_END: Line =
    Line { code: String::new(), role: Role::Nothing, region: 0, statement: 0, indentation: 0 };

impl Outline {
    /// Of a file that is not C, only the comments and the directives are told from the rest.
    pub fn of(text: &str, is_c: bool) -> Self {
        reader::read(text, is_c)
    }

    /// They count from 1.
    pub fn line(&self, number: u32) -> &Line {
        number.checked_sub(1).and_then(|index| self.lines.get(index as usize)).unwrap_or(&BEYOND_THE_END)
    }

    pub fn numbers(&self) -> RangeInclusive<u32> {
        1..=self.lines.len() as u32
    }

    pub fn function_at(&self, number: u32) -> Option<&Function> {
        self.functions.iter().find(|function| function.lines.contains(&number))
    }

    /// `region`, and those around it.
    pub fn enclosing(&self, region: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(region), |inner| self.regions[*inner].parent)
    }

    /// What the configuration must have for the preprocessor to keep `region`.
    pub fn condition_of(&self, region: usize) -> Option<Condition> {
        let mut parts: Vec<_> =
            self.enclosing(region).filter_map(|it| self.regions[it].condition.clone()).collect();
        parts.reverse();
        Condition::all(parts)
    }

    /// The same for the compiler to keep a line, which may stand under `if (IS_ENABLED(CONFIG_X))`.
    pub fn guard_of(&self, number: u32) -> Option<Condition> {
        let function = self.function_at(number)?;
        let (mut guards, mut indentation) = (Vec::new(), self.line(self.line(number).statement).indentation);
        for earlier in (*function.lines.start()..number).rev() {
            let line = self.line(earlier);
            let is_label = line.code.ends_with(':');
            let is_a_head =
                line.statement == earlier && (line.role == Role::Statement || line.code.contains("else"));
            if is_a_head && !is_label && line.indentation < indentation {
                indentation = line.indentation;
                let text: Vec<_> = self.statement(earlier).map(|part| &self.line(part).code[..]).collect();
                let text = text.join(" ");
                if let Some((_, test)) = text.split_once("if (").filter(|_| !text.contains("||")) {
                    guards.extend(Condition::from_c(test));
                }
            }
        }
        Condition::all(guards)
    }

    /// The lines of the statement that line `number` is a part of.
    pub fn statement(&self, number: u32) -> RangeInclusive<u32> {
        let first = self.line(number).statement;
        first
            ..=(number..)
                .take_while(|next| first > 0 && self.line(*next).statement == first)
                .last()
                .unwrap_or(number)
    }

    /// The lines of the statements that run just as often as that of line `number`, unless a call never returns.
    /// The nearest come first.
    pub fn straight_run(&self, number: u32) -> Vec<u32> {
        let own = self.statement(number);
        if !self.is_plain(*own.start()) {
            return Vec::new();
        }
        let (mut run, mut next) = (Vec::new(), self.code_after(*own.end()));
        while let Some(first) = next.filter(|first| self.is_entered_only_from_above(*first)) {
            let is_plain = self.is_plain(first);
            // The test of a loop runs more often, and the later lines of a condition less.
            if is_plain
                || ["if ", "switch ", "return", "goto "]
                    .iter()
                    .any(|word| self.line(first).code.starts_with(word))
            {
                run.push(first);
            }
            next = self.code_after(*self.statement(first).end()).filter(|_| is_plain);
        }
        let mut first = *own.start();
        while let Some(last) =
            self.code_before(first).filter(|last| self.is_plain(self.line(*last).statement))
        {
            first = self.line(last).statement;
            run.push(first);
        }
        run.sort_by_key(|other| other.abs_diff(number));
        run
    }

    fn code_after(&self, number: u32) -> Option<u32> {
        (number + 1..=*self.numbers().end()).find(|next| !self.line(*next).code.is_empty())
    }

    /// The last line before it that is neither blank nor a comment.
    pub fn code_before(&self, number: u32) -> Option<u32> {
        (1..number).rev().find(|earlier| !self.line(*earlier).code.is_empty())
    }

    fn is_entered_only_from_above(&self, first: u32) -> bool {
        let line = self.line(first);
        line.role == Role::Statement && !line.code.starts_with('}') && !line.code.contains(':')
    }

    /// Whether the statement that starts there stands in a block by itself, and leads on to the next.
    fn is_plain(&self, first: u32) -> bool {
        const BRANCHES: [&str; 8] = ["if", "else", "for", "while", "do", "goto", "return", "continue"];
        let line = self.line(first);
        let word = words(&line.code).next().unwrap_or_default();
        let is_whole = self.line(*self.statement(first).end()).code.ends_with(';');
        let is_in_a_block =
            self.code_before(first).is_some_and(|it| self.line(it).code.ends_with([';', '{', '}', ':']));
        self.is_entered_only_from_above(first) && is_whole && is_in_a_block && !BRANCHES.contains(&word)
    }
}

impl Line {
    /// Whether the compiler has anything to make of it.
    pub fn is_code(&self) -> bool {
        !matches!(self.role, Role::Nothing | Role::Conditional)
    }
}

impl Function {
    pub fn has_word(&self, wanted: &str) -> bool {
        words(&self.head).any(|word| word == wanted)
    }

    /// That of the system call, if it defines one.
    pub fn system_call(&self) -> Option<&str> {
        words(&self.head).skip_while(|word| !word.contains("SYSCALL_DEFINE")).nth(1)
    }

    /// Attributes have brackets too. A macro that defines a function takes the name first.
    pub fn name(&self) -> &str {
        let brackets = self.head.match_indices('(').map(|(at, _)| (&self.head[..at], &self.head[at + 1..]));
        let plain = brackets.clone().find(|(_, after)| starts_with_a_parameter(after));
        let by_a_macro = || brackets.clone().find_map(|(_, after)| words(after).next());
        let name = plain.and_then(|(before, _)| words(before).last()).or_else(by_a_macro);
        self.system_call().or(name).unwrap_or_default()
    }
}

fn starts_with_a_parameter(code: &str) -> bool {
    let (first, rest) = code.split_at(code.find([',', '(', ')']).unwrap_or(code.len()));
    let has_type_and_name = words(first).filter(|word| !word.starts_with(char::is_numeric)).count() > 1;
    let is_none = matches!(first.trim(), "void" | "") && rest.starts_with(')');
    has_type_and_name || is_none || rest.starts_with("(*")
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}
