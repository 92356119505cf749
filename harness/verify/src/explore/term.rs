//! A number with the way in which it follows from the settings, and the settings that give it another value.

use std::rc::Rc;

use super::range::{Range, compute, mask};
use super::setting::{Read, Setting};
use crate::code::{Operator, Test};

/// A longer sum is taken as given.
const MOST_PARTS: u32 = 40;
const MOST_PROPOSALS: usize = 48;

#[derive(Clone)]
pub struct Number {
    /// Under the setting that is being walked.
    pub range: Range,
    /// `None` if no knob has a part in it.
    term: Option<Rc<Term>>,
}

enum Term {
    Read(Rc<Read>),
    Apply { operator: Operator, left: Number, right: Number, parts: u32 },
}

/// A test of two numbers.
#[derive(Clone)]
pub struct Condition {
    pub test: Test,
    pub left: Number,
    pub right: Number,
}

impl From<Range> for Number {
    fn from(range: Range) -> Self {
        Self { range, term: None }
    }
}

impl From<u64> for Number {
    fn from(number: u64) -> Self {
        Range::exactly(number).into()
    }
}

impl Number {
    pub fn read(read: &Rc<Read>, setting: &Setting) -> Self {
        let term = (!read.knobs.is_empty()).then(|| Rc::new(Term::Read(read.clone())));
        Self { range: Range::exactly(setting.read(read)), term }
    }

    pub fn depends_on_settings(&self) -> bool {
        self.term.is_some()
    }

    fn parts(&self) -> u32 {
        if let Some(Term::Apply { parts, .. }) = self.term.as_deref() { *parts } else { 1 }
    }

    pub fn apply(self, operator: Operator, right: impl Into<Self>) -> Self {
        let right = right.into();
        let (range, parts) = (self.range.apply(operator, right.range), self.parts() + right.parts());
        let is_kept = (self.depends_on_settings() || right.depends_on_settings()) && parts <= MOST_PARTS;
        Self { range, term: is_kept.then(|| Rc::new(Term::Apply { operator, left: self, right, parts })) }
    }

    /// Its lowest `bits`, with the sign of the highest of them.
    pub fn sign_extended(self, bits: u32) -> Self {
        let spare = u64::from(64 - bits);
        self.apply(Operator::ShiftLeft, spare).apply(Operator::ShiftRightSigned, spare)
    }

    fn under(&self, setting: &Setting) -> Range {
        match self.term.as_deref() {
            None => self.range,
            Some(Term::Read(read)) => Range::exactly(setting.read(read)),
            Some(Term::Apply { operator, left, right, .. }) => {
                left.under(setting).apply(*operator, right.under(setting))
            }
        }
    }

    fn reads(&self) -> Vec<&Read> {
        match self.term.as_deref() {
            None => Vec::new(),
            Some(Term::Read(read)) => vec![read],
            Some(Term::Apply { left, right, .. }) => [left.reads(), right.reads()].concat(),
        }
    }

    /// Changes of `setting` that may well make it `wanted`. Each is a guess, for the caller to check.
    fn proposals(&self, wanted: u64, setting: &Setting) -> Vec<Setting> {
        let (operator, left, right) = match self.term.as_deref() {
            None => return Vec::new(),
            Some(Term::Read(read)) => return vec![setting.making(read, wanted)],
            Some(Term::Apply { operator, left, right, .. }) => (*operator, left, right),
        };
        let (a, b, mut all) = (left.under(setting), right.under(setting), Vec::new());
        all.extend(lefts(operator, wanted, a, b).into_iter().flat_map(|it| left.proposals(it, setting)));
        all.extend(rights(operator, wanted, a, b).into_iter().flat_map(|it| right.proposals(it, setting)));
        // While one factor is 0, no change of the other shows.
        if matches!(operator, Operator::And | Operator::Multiply) && right.depends_on_settings() {
            let second = if operator == Operator::And { wanted } else { 1 };
            all.extend(
                left.proposals(wanted, setting).iter().flat_map(|first| right.proposals(second, first)),
            );
        }
        all.truncate(MOST_PROPOSALS);
        all
    }
}

/// The left operands with which `operator` may give `wanted`.
fn lefts(operator: Operator, wanted: u64, left: Range, right: Range) -> Vec<u64> {
    let (now, other) = (left.min, right.min);
    match operator {
        Operator::Add => vec![wanted.wrapping_sub(other)],
        Operator::Subtract => vec![wanted.wrapping_add(other)],
        Operator::Multiply if other == u64::MAX => vec![wanted.wrapping_neg()],
        Operator::Multiply => vec![wanted.div_ceil(other.max(1))],
        Operator::Divide => vec![wanted.wrapping_mul(other.max(1))],
        Operator::Remainder => {
            let multiple = now - compute(operator, now, other);
            vec![multiple.wrapping_add(wanted), multiple.wrapping_add(other).wrapping_add(wanted)]
        }
        Operator::And => {
            // With a bit outside the mask, it may stay above what an earlier test has asked for.
            let (plain, spare_bit) =
                (now & !right.max | wanted & right.max, right.max.wrapping_add(1) & !right.max);
            vec![plain, plain | spare_bit]
        }
        Operator::Or => vec![wanted & !other],
        Operator::Xor => vec![wanted ^ other],
        Operator::ShiftLeft => vec![compute(Operator::ShiftRight, wanted, other)],
        Operator::ShiftRight | Operator::ShiftRightSigned => {
            vec![compute(Operator::ShiftLeft, wanted, other) | now & mask(other % 64)]
        }
        Operator::SwapBytes => vec![compute(operator, wanted, other)],
    }
}

/// The right operands with which `operator` may give `wanted`.
fn rights(operator: Operator, wanted: u64, left: Range, right: Range) -> Vec<u64> {
    let gap = |low: u64, high: u64| vec![high.trailing_zeros().saturating_sub(low.trailing_zeros()).into()];
    match operator {
        Operator::Subtract => vec![left.min.wrapping_sub(wanted)],
        Operator::Divide => vec![left.min / wanted.max(1)],
        Operator::Remainder => vec![left.min.wrapping_sub(wanted), wanted.wrapping_add(1)],
        Operator::ShiftLeft => gap(left.min, wanted),
        Operator::ShiftRight | Operator::ShiftRightSigned => gap(wanted, left.min),
        Operator::SwapBytes => Vec::new(),
        _ => lefts(operator, wanted, right, left),
    }
}

impl Condition {
    pub fn depends_on_settings(&self) -> bool {
        self.left.depends_on_settings() || self.right.depends_on_settings()
    }

    pub fn can_be(&self, outcome: bool, setting: &Setting) -> bool {
        self.left.under(setting).decide(self.test, self.right.under(setting)) != Some(!outcome)
    }

    /// Changes of `setting` under which it can have this `outcome`, the plainest first.
    pub fn ways_to_be(&self, outcome: bool, setting: &Setting) -> Vec<Setting> {
        let mut all = Vec::new();
        for (side, other) in [(&self.left, &self.right), (&self.right, &self.left)] {
            let (now, Range { min, max }) = (side.under(setting).min, other.under(setting));
            let near = [
                min,
                min.wrapping_add(1),
                min.wrapping_sub(1),
                max,
                now.wrapping_add(1),
                now ^ max,
                0,
                1,
                u64::MAX,
            ];
            all.extend(near.into_iter().flat_map(|wanted| side.proposals(wanted, setting)));
            for read in side.reads() {
                let plain = read.enumerated(setting.read(read)).into_iter().chain([0, 1]);
                all.extend(plain.map(|number| setting.making(read, number)));
            }
        }
        all.retain(|proposal| self.can_be(outcome, proposal));
        all.sort_by_cached_key(|proposal| (proposal.oddness(), proposal.key()));
        all.dedup_by_key(|proposal| proposal.key());
        all
    }
}
