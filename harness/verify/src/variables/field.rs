//! A variable, or a member or an element of one, and the values that it can have.

use std::collections::HashSet;
use std::rc::Rc;

use kernbed_protocol::Assignment;

use super::shape::{Form, Member, Shape};

#[derive(Clone)]
pub struct Field {
    /// As in `conf.ports[2]`.
    pub name: String,
    pub variable: String,
    /// Its place in the variable.
    pub first_bit: u64,
    pub bits: u64,
    pub shape: Rc<Shape>,
}

impl Field {
    fn member(&self, member: &Member) -> Self {
        let dot = if member.name.is_empty() { "" } else { "." };
        self.part(&format!("{dot}{}", member.name), member.first_bit, member.bits, &member.shape)
    }

    fn element(&self, index: u64, shape: &Rc<Shape>) -> Self {
        self.part(&format!("[{index}]"), index * shape.bits, shape.bits, shape)
    }

    fn part(&self, suffix: &str, first_bit: u64, bits: u64, shape: &Rc<Shape>) -> Self {
        let (name, first_bit) = (format!("{}{suffix}", self.name), self.first_bit + first_bit);
        Self { name, variable: self.variable.clone(), first_bit, bits, shape: shape.clone() }
    }

    pub fn covers(&self, bit: u64) -> bool {
        (self.first_bit..self.first_bit + self.bits).contains(&bit)
    }

    /// The number or the bool in it that has this bit of the variable. In a union, that is the first.
    pub fn number_at(&self, bit: u64) -> Option<Self> {
        self.search(bit, &mut HashSet::new())
    }

    /// Unions may lead to one shape at one place in very many ways.
    fn search(&self, bit: u64, visited: &mut HashSet<(*const Shape, u64)>) -> Option<Self> {
        match &self.shape.form {
            _ if !self.covers(bit) || !visited.insert((Rc::as_ptr(&self.shape), self.first_bit)) => None,
            Form::Bool | Form::Number { .. } => Some(self.clone()),
            Form::Array { element, .. } => {
                self.element((bit - self.first_bit) / element.bits, element).search(bit, visited)
            }
            Form::Record(members) => {
                members.iter().find_map(|member| self.member(member).search(bit, visited))
            }
            Form::Other => None,
        }
    }

    /// The part of it that a `path` such as `.ports[2]` leads to.
    pub fn follow(&self, path: &str) -> Result<Self, String> {
        if let Some((index, rest)) = path.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let Form::Array { element, count } = &self.shape.form else {
                return Err(format!("{} is no array", self.name));
            };
            let index = index.trim().parse().ok().filter(|index| index < count);
            let index = index.ok_or(format!("{} has {count} elements, numbered from 0", self.name))?;
            self.element(index, element).follow(rest)
        } else if let Some(path) = path.strip_prefix('.') {
            let (name, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
            let members = self.named_members();
            let Some((_, member)) = members.iter().find(|(known, _)| known == name) else {
                let names = Vec::from_iter(members.into_iter().map(|(name, _)| name)).join(", ");
                let others = if names.is_empty() { names } else { format!("; it has {names}") };
                return Err(format!("{} has no field called {name}{others}", self.name));
            };
            member.follow(rest)
        } else if path.is_empty() {
            Ok(self.clone())
        } else {
            Err("write a field as in conf.limit, and an element as in ports[0]".into())
        }
    }

    fn named_members(&self) -> Vec<(String, Self)> {
        let Form::Record(members) = &self.shape.form else { return Vec::new() };
        let named = |member: &Member| match &member.name[..] {
            "" => self.member(member).named_members(),
            name => vec![(name.into(), self.member(member))],
        };
        members.iter().flat_map(named).collect()
    }

    /// The assignment of what a user has written.
    pub fn parse(&self, text: &str) -> Result<Assignment, String> {
        let bytes = match &self.shape.form {
            Form::Array { element, count }
                if element.bits == 8 && matches!(element.form, Form::Number { .. }) =>
            {
                if text.len() as u64 >= *count {
                    return Err(format!("it has room for a text of {} bytes", count.saturating_sub(1)));
                }
                text.bytes().chain(std::iter::repeat(0)).take(*count as usize).collect()
            }
            Form::Bool | Form::Number { .. } => {
                let range = self.range();
                let named = self.enumerators().iter().find(|(name, _)| name == text).map(|(_, value)| *value);
                let value = named.or(number(text).filter(|value| range.contains(value)));
                let value = {
                    let names = self.enumerators().iter().take(20).map(|(name, _)| format!("{name}, "));
                    let or = if self.enumerators().is_empty() { "" } else { "or " };
                    value.ok_or(format!(
                        "it takes {}{or}a number from {} to {}",
                        names.collect::<String>(),
                        range.start(),
                        range.end()
                    ))?
                };
                // Every architecture that kernbed runs on has the low byte first.
                (value as u64).to_le_bytes().into()
            }
            Form::Array { .. } => return Err(format!("name one of its elements, as in {}[0]", self.name)),
            Form::Record(_) => return Err(format!("name one of its fields, as in {}.FIELD", self.name)),
            Form::Other => return Err("only a whole number, a bool, an enum or a text can be set".into()),
        };
        Ok(self.assignment(text.into(), bytes))
    }

    /// The assignment that gives it these `bits`, unless they are no value of its type.
    pub fn with_bits(&self, bits: u64) -> Option<Assignment> {
        let value = self.value_of(bits);
        let has_them = |(_, named): &&(String, i128)| self.value_of(*named as u64) == value;
        let text = match self.enumerators() {
            [] => self.range().contains(&value).then(|| value.to_string())?,
            enumerators => enumerators.iter().find(has_them)?.0.clone(),
        };
        Some(self.assignment(text, bits.to_le_bytes().into()))
    }

    /// The number that the lowest of these `bits` stand for.
    pub fn value_of(&self, bits: u64) -> i128 {
        let spare = 64 - self.bits.clamp(1, 64);
        match self.shape.form {
            Form::Number { is_signed: true, .. } => (((bits << spare) as i64) >> spare).into(),
            _ => (bits << spare >> spare).into(),
        }
    }

    /// Those that tell its cases apart, if it is a bool or an enum with few of them.
    pub fn few_values(&self) -> Vec<u64> {
        match self.enumerators() {
            [] if matches!(self.shape.form, Form::Bool) => vec![0],
            all if all.len() <= 8 => all.iter().map(|(_, value)| *value as u64).collect(),
            _ => Vec::new(),
        }
    }

    pub fn enumerators(&self) -> &[(String, i128)] {
        if let Form::Number { enumerators, .. } = &self.shape.form { enumerators } else { &[] }
    }

    fn range(&self) -> std::ops::RangeInclusive<i128> {
        let half = 1 << (self.bits.clamp(1, 64) - 1);
        match self.shape.form {
            Form::Bool => 0..=1,
            Form::Number { is_signed: true, .. } => -half..=half - 1,
            _ => 0..=2 * half - 1,
        }
    }

    fn assignment(&self, value: String, bytes: Vec<u8>) -> Assignment {
        let Self { name, variable, first_bit, bits, .. } = self.clone();
        Assignment { name, value, variable, first_bit, bits, bytes }
    }
}

fn number(text: &str) -> Option<i128> {
    match text {
        "true" => Some(1),
        "false" => Some(0),
        _ => {
            text.strip_prefix("0x").map_or(text.parse().ok(), |digits| i128::from_str_radix(digits, 16).ok())
        }
    }
}
