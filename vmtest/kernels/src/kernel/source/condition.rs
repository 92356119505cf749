//! Conditions on a kernel's options, as Kconfig and the preprocessor write them.

use std::fmt;
use std::iter::Peekable;
use std::vec::IntoIter;

use crate::kernel::KernelConfig;

/// No real condition has this many brackets and negations inside each other.
const MAX_DEPTH: usize = 32;
/// In C, each of these stands before the name of an option.
const TESTS_IN_C: [&str; 5] = ["defined", "IS_ENABLED", "IS_BUILTIN", "IS_MODULE", "IS_REACHABLE"];

/// What a configuration must have. An option is on if it is built in or a module.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Condition {
    /// Without `CONFIG_`.
    On(String),
    Off(String),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

impl Condition {
    /// Reads an expression of Kconfig. The parts that do not say whether an option is on are left out, and
    /// if those are all, there is no condition.
    pub fn from_kconfig(text: &str) -> Option<Self> {
        Parser { tokens: tokens(text).into_iter().peekable(), prefix: "" }.any(0)
    }

    /// The same for what follows `#if`.
    pub fn from_c(text: &str) -> Option<Self> {
        let mut tokens = tokens(text);
        tokens.retain(|token| !TESTS_IN_C.contains(token));
        Parser { tokens: tokens.into_iter().peekable(), prefix: "CONFIG_" }.any(0)
    }

    /// `None` if there are no `parts`.
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        join(parts.into_iter().collect(), Self::All)
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        join(parts.into_iter().collect(), Self::Any)
    }

    #[must_use]
    pub fn negated(self) -> Self {
        match self {
            Self::On(option) => Self::Off(option),
            Self::Off(option) => Self::On(option),
            Self::All(parts) => Self::Any(parts.into_iter().map(Self::negated).collect()),
            Self::Any(parts) => Self::All(parts.into_iter().map(Self::negated).collect()),
        }
    }

    pub fn holds(&self, config: &KernelConfig) -> bool {
        self.unmet(config).is_none()
    }

    /// The part of it that `config` does not meet.
    pub fn unmet(&self, config: &KernelConfig) -> Option<Self> {
        match self {
            Self::On(option) => config.get(option).is_none().then(|| self.clone()),
            Self::Off(option) => config.get(option).is_some().then(|| self.clone()),
            Self::All(parts) => Self::all(parts.iter().filter_map(|part| part.unmet(config))),
            Self::Any(parts) => {
                Self::any(parts.iter().map(|part| part.unmet(config)).collect::<Option<Vec<_>>>()?)
            }
        }
    }

    /// The options that it wants on.
    pub fn options(&self) -> Vec<&str> {
        match self {
            Self::On(option) => vec![option],
            Self::Off(_) => Vec::new(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::options).collect(),
        }
    }
}

fn join(mut parts: Vec<Condition>, whole: fn(Vec<Condition>) -> Condition) -> Option<Condition> {
    parts.dedup();
    if parts.len() > 1 { Some(whole(parts)) } else { parts.pop() }
}

/// As in `CONFIG_NET and (CONFIG_INET or CONFIG_UNIX=n)`.
impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (parts, word) = match self {
            Self::On(option) => return write!(out, "CONFIG_{option}"),
            Self::Off(option) => return write!(out, "CONFIG_{option}=n"),
            Self::All(parts) => (parts, " and "),
            Self::Any(parts) => (parts, " or "),
        };
        let text = |part: &Self| match (self, part) {
            (Self::All(_), Self::Any(_)) | (Self::Any(_), Self::All(_)) => format!("({part})"),
            _ => part.to_string(),
        };
        out.write_str(&parts.iter().map(text).collect::<Vec<_>>().join(word))
    }
}

fn is_in_a_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn tokens(text: &str) -> Vec<&str> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let len = if is_in_a_name(first) {
            rest.find(|letter| !is_in_a_name(letter)).unwrap_or(rest.len())
        } else if ["&&", "||", "!=", "=="].iter().any(|pair| rest.starts_with(pair)) {
            2
        } else {
            first.len_utf8()
        };
        tokens.push(&rest[..len]);
        rest = rest[len..].trim_start();
    }
    tokens
}

struct Parser<'a> {
    tokens: Peekable<IntoIter<&'a str>>,
    /// What the name of an option starts with.
    prefix: &'static str,
}

impl<'a> Parser<'a> {
    fn any(&mut self, depth: usize) -> Option<Condition> {
        let mut parts = vec![self.all(depth)];
        while self.tokens.next_if_eq(&"||").is_some() {
            parts.push(self.all(depth));
        }
        Condition::any(parts.into_iter().flatten())
    }

    fn all(&mut self, depth: usize) -> Option<Condition> {
        let mut parts = vec![self.operand(depth)];
        while self.tokens.next_if_eq(&"&&").is_some() {
            parts.push(self.operand(depth));
        }
        Condition::all(parts.into_iter().flatten())
    }

    fn operand(&mut self, depth: usize) -> Option<Condition> {
        if depth < MAX_DEPTH && self.tokens.next_if_eq(&"!").is_some() {
            return self.operand(depth + 1).map(Condition::negated);
        }
        if depth < MAX_DEPTH && self.tokens.next_if_eq(&"(").is_some() {
            let inner = self.any(depth + 1);
            self.tokens.next_if_eq(&")");
            return inner.filter(|_| self.rest_of_operand().is_empty());
        }
        let (name, is_on) = match self.rest_of_operand()[..] {
            [name] | [name, "=", "y"] | [name, "!=", "n"] => (name, true),
            [name, "=", "n"] => (name, false),
            _ => return None,
        };
        let option = name.strip_prefix(self.prefix)?;
        let is_constant = ["y", "m", "n"].contains(&option) || option.parse::<u64>().is_ok();
        if is_constant || option.is_empty() || !option.chars().all(is_in_a_name) {
            return None;
        }
        Some(if is_on { Condition::On(option.into()) } else { Condition::Off(option.into()) })
    }

    /// The tokens up to the next operator, or up to a bracket that was opened before them.
    fn rest_of_operand(&mut self) -> Vec<&'a str> {
        let (mut taken, mut open) = (Vec::new(), 0);
        while let Some(token) = self.tokens.next_if(|token| open > 0 || !["&&", "||", ")"].contains(token)) {
            match token {
                "(" => open += 1,
                ")" => open -= 1,
                _ => {}
            }
            taken.push(token);
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_speaks_of_options_is_kept() {
        let shown = |condition: Option<Condition>| condition.map(|it| it.to_string()).unwrap_or_default();
        for (text, expected) in [
            ("A && (B || !C)", "CONFIG_A and (CONFIG_B or CONFIG_C=n)"),
            ("!(A=y && B=n)", "CONFIG_A=n or CONFIG_B"),
            ("$(cc-option,-a || b) && 64BIT && GCC_VERSION >= 120000", "CONFIG_64BIT"),
            ("y", ""),
        ] {
            assert_eq!(shown(Condition::from_kconfig(text)), expected, "{text}");
        }
        for (text, expected) in [
            ("defined(CONFIG_A) && !defined CONFIG_B", "CONFIG_A and CONFIG_B=n"),
            ("IS_ENABLED(CONFIG_A) || defined(DEBUG)", "CONFIG_A"),
            ("(CONFIG_NR_CPUS) > 8", ""),
            ("0", ""),
        ] {
            assert_eq!(shown(Condition::from_c(text)), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_condition_holds_just_where_its_negation_does_not(text in "[AB!()&|=yn é]{0,40}") {
            let config = KernelConfig::parse("CONFIG_A=m");
            if let Some(condition) = Condition::from_kconfig(&text) {
                prop_assert_ne!(condition.holds(&config), condition.negated().holds(&config));
            }
        }
    }
}
