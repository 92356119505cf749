//! Makes the outline of a file, line by line.

use super::{Function, Line, Outline, Region, Role, comments, words};
use crate::kernel::source::Condition;

/// Where in the code a line starts.
#[derive(Clone, Default)]
struct Place {
    open: Vec<Bracket>,
    /// The first line of a statement or a declaration that has not ended.
    statement: Option<u32>,
    /// Outside a function, that declaration so far.
    head: String,
    /// The head and the first line of the function that is open.
    function: Option<(String, u32)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Bracket {
    Block,
    /// The parts of an expression, an initializer or a type.
    Other,
}

/// An `#if` that has not ended.
struct OpenIf {
    directive: String,
    /// Each branch starts from here, since each may open a bracket that is closed only once.
    place: Place,
    /// What holds where none of its branches so far is taken.
    not_taken: Vec<Condition>,
}

struct Reader {
    outline: Outline,
    place: Place,
    region: usize,
    open_ifs: Vec<OpenIf>,
}

pub fn read(text: &str, is_c: bool) -> Outline {
    let outline = Outline { lines: Vec::new(), regions: vec![Region::default()], functions: Vec::new() };
    let mut reader = Reader { outline, place: Place::default(), region: 0, open_ifs: Vec::new() };
    let indentations = text.split('\n').map(|line| line.bytes().take_while(|byte| *byte == b'\t').count());
    let mut lines = comments::strip(text).into_iter().zip(indentations);
    while let Some((code, indentation)) = lines.next() {
        let (number, region) = (reader.outline.lines.len() as u32 + 1, reader.region);
        let mut parts = vec![code];
        let (role, statement) = if parts[0].starts_with('#') {
            while parts.last().is_some_and(|last| last.ends_with('\\')) {
                parts.push(lines.next().unwrap_or_default().0);
            }
            (reader.directive(&parts.join(" ").replace('\\', "")), number)
        } else if is_c {
            reader.code(&parts[0], number)
        } else {
            (Role::Statement, number)
        };
        for code in parts {
            let has_substance = words(&code).next().is_some() || code.contains('"');
            let role = if has_substance { role } else { Role::Nothing };
            if !matches!(role, Role::Nothing | Role::Conditional) && reader.is_outside_brackets_at(region) {
                reader.outline.regions[region].is_traceable = true;
            }
            reader.outline.lines.push(Line { code, role, region, statement, indentation });
        }
    }
    reader.outline
}

impl Reader {
    /// Among the arguments of a macro, lines lose their numbers.
    fn is_outside_brackets_at(&self, region: usize) -> bool {
        region == self.region
            && self.open_ifs.last().is_none_or(|it| !it.place.open.contains(&Bracket::Other))
    }

    fn directive(&mut self, text: &str) -> Role {
        let rest = text[1..].trim_start();
        let keyword = rest.split(|letter: char| !letter.is_ascii_alphabetic()).next().unwrap_or_default();
        let rest = rest[keyword.len()..].trim();
        let test =
            Condition::from_c(rest).map(|it| if keyword.ends_with("ndef") { it.negated() } else { it });
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        match keyword {
            "if" | "ifdef" | "ifndef" => {
                let place = self.place.clone();
                self.open_ifs.push(OpenIf { directive: text.clone(), place, not_taken: Vec::new() });
                self.open_branch(Some(self.region), text, test);
            }
            "elif" | "elifdef" | "elifndef" | "else" => {
                if let Some(open) = self.open_ifs.last() {
                    self.place = open.place.clone();
                    let directive = format!("{text} of {}", open.directive);
                    self.open_branch(self.outline.regions[self.region].parent, directive, test);
                }
            }
            "endif" => {
                self.open_ifs.pop();
                self.region = self.outline.regions[self.region].parent.unwrap_or(0);
            }
            "define" if words(rest).next().is_some_and(|name| rest.starts_with(&format!("{name}("))) => {
                return Role::Macro;
            }
            _ => return Role::Passive,
        }
        Role::Conditional
    }

    fn open_branch(&mut self, parent: Option<usize>, directive: String, test: Option<Condition>) {
        let Some(open) = self.open_ifs.last_mut() else { return };
        let condition = Condition::all(open.not_taken.iter().cloned().chain(test.clone()));
        open.not_taken.extend(test.map(Condition::negated));
        self.region = self.outline.regions.len();
        self.outline.regions.push(Region { parent, directive, condition, is_traceable: false });
    }

    /// Gives the line's role, and the first line of its statement.
    fn code(&mut self, code: &str, number: u32) -> (Role, u32) {
        if code.is_empty() {
            // A macro outside a function need not end with a semicolon.
            if self.place.open.is_empty() {
                self.place = Place::default();
            }
            return (Role::Nothing, self.place.statement.unwrap_or(number));
        }
        let first = *self.place.statement.get_or_insert(number);
        let mut is_in_function = self.place.function.is_some();
        for (at, letter) in code.char_indices() {
            self.letter(letter, &code[..at], number);
            is_in_function |= self.place.function.is_some() && letter.is_alphanumeric();
        }
        self.place.head.push(' ');
        let ends_a_control = self.place.function.is_some()
            && (code.ends_with([')', ':']) || matches!(words(code).last(), Some("else" | "do")));
        if !self.place.open.contains(&Bracket::Other) && (code.ends_with([';', '{', '}']) || ends_a_control) {
            self.place.statement = None;
        }
        let is_passive = !is_in_function || first == number && makes_no_instruction(code);
        (if is_passive { Role::Passive } else { Role::Statement }, first)
    }

    /// `before` is the part of its line that precedes it.
    fn letter(&mut self, letter: char, before: &str, number: u32) {
        let place = &mut self.place;
        match letter {
            '{' if place.open.is_empty() && is_head_of_function(&place.head, before) => {
                place.function = Some((std::mem::take(&mut place.head), place.statement.unwrap_or(number)));
                place.open.push(Bracket::Block);
            }
            '{' if place.open.last() == Some(&Bracket::Block) && !before.trim_end().ends_with('=') => {
                place.open.push(Bracket::Block);
            }
            '{' | '(' | '[' => place.open.push(Bracket::Other),
            '}' | ')' | ']' => _ = place.open.pop(),
            _ => {}
        }
        if let Some((head, first)) = place.function.take_if(|_| place.open.is_empty()) {
            self.outline.functions.push(Function { head, lines: first..=number });
        } else if letter == ';' && place.open.is_empty() {
            place.head.clear();
        } else if place.function.is_none() {
            place.head.push(letter);
        }
    }
}

fn is_head_of_function(head: &str, before_the_brace: &str) -> bool {
    let head = head.trim_end();
    head.ends_with(')') || before_the_brace.is_empty() && head.contains('(') && !head.ends_with('=')
}

/// Whether a line in a function is a label, a declaration with no value, or only gives a statement its form.
fn makes_no_instruction(code: &str) -> bool {
    let words: Vec<_> = words(code).collect();
    let only_names = code.chars().all(|letter| letter.is_alphanumeric() || "_*,[]; \t".contains(letter));
    match words[..] {
        ["else" | "do" | "break" | "fallthrough"] | ["while", "0"] => true,
        ["return" | "goto", ..] => false,
        [_, _, ..] if only_names && code.ends_with(';') => true,
        _ => code.ends_with(':') && !code.contains('?'),
    }
}
