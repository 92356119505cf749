//! What is known of a number, and what follows from that. It is a part of what the verifier works out.

use crate::code::{Operator, Test};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    pub min: u64,
    pub max: u64,
}

/// The number whose lowest `bits` are set.
pub fn mask(bits: u64) -> u64 {
    if bits >= 64 { u64::MAX } else { (1 << bits) - 1 }
}

pub fn compute(operator: Operator, left: u64, right: u64) -> u64 {
    match operator {
        Operator::Add => left.wrapping_add(right),
        Operator::Subtract => left.wrapping_sub(right),
        Operator::Multiply => left.wrapping_mul(right),
        Operator::Divide => left.checked_div(right).unwrap_or(0),
        Operator::Remainder => left.checked_rem(right).unwrap_or(left),
        Operator::And => left & right,
        Operator::Or => left | right,
        Operator::Xor => left ^ right,
        Operator::ShiftLeft => left.wrapping_shl(right as u32),
        Operator::ShiftRight => left.wrapping_shr(right as u32),
        Operator::ShiftRightSigned => (left as i64).wrapping_shr(right as u32) as u64,
        Operator::SwapBytes => left.swap_bytes() >> (64 - right),
    }
}

impl Range {
    pub const ANY: Self = Self::up_to(u64::MAX);

    pub const fn up_to(max: u64) -> Self {
        Self { min: 0, max }
    }

    pub fn exactly(number: u64) -> Self {
        Self { min: number, max: number }
    }

    pub fn number(self) -> Option<u64> {
        (self.min == self.max).then_some(self.min)
    }

    pub fn contains(self, other: Self) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    pub fn apply(self, operator: Operator, right: Self) -> Self {
        if let Some((left, right)) = self.number().zip(right.number()) {
            return Self::exactly(compute(operator, left, right));
        }
        let ends = |(min, min_wraps), (max, max_wraps)| {
            if min_wraps == max_wraps { Self { min, max } } else { Self::ANY }
        };
        let shift = right.number().filter(|bits| *bits < 64);
        match (operator, shift) {
            (Operator::Add, _) => {
                ends(self.min.overflowing_add(right.min), self.max.overflowing_add(right.max))
            }
            (Operator::Subtract, _) => {
                ends(self.min.overflowing_sub(right.max), self.max.overflowing_sub(right.min))
            }
            (Operator::Multiply, _) => self
                .max
                .checked_mul(right.max)
                .map_or(Self::ANY, |max| Self { min: self.min * right.min, max }),
            (Operator::And, _)
                if right.number().is_some_and(|bits| u64::from(bits.trailing_ones()) >= width(self.max)) =>
            {
                self
            }
            (Operator::And, _) => Self::up_to(self.max.min(right.max)),
            (Operator::Or, _) => {
                Self { min: self.min.max(right.min), max: mask(width(self.max | right.max)) }
            }
            (Operator::Xor, _) => Self::up_to(mask(width(self.max | right.max))),
            (Operator::ShiftLeft, Some(bits)) if width(self.max) + bits <= 64 => {
                Self { min: self.min << bits, max: self.max << bits }
            }
            (Operator::ShiftRight, Some(bits)) => Self { min: self.min >> bits, max: self.max >> bits },
            (Operator::ShiftRightSigned, Some(bits)) if width(self.max) < 64 => {
                Self { min: self.min >> bits, max: self.max >> bits }
            }
            (Operator::ShiftRight, None) => Self::up_to(self.max),
            _ => Self::ANY,
        }
    }

    /// How the test comes out, if it can only come out in one way.
    pub fn decide(self, test: Test, right: Self) -> Option<bool> {
        let both = self.number().zip(right.number());
        let (always, never) = match test {
            Test::Equal => (both.is_some() && self == right, self.max < right.min || right.max < self.min),
            Test::Above => (self.min > right.max, self.max <= right.min),
            Test::AtLeast => (self.min >= right.max, self.max < right.min),
            Test::SharesABit => (
                both.is_some_and(|(left, right)| left & right != 0),
                self.apply(Operator::And, right).max == 0,
            ),
        };
        (always || never).then_some(always)
    }
}

/// How many bits it takes.
fn width(number: u64) -> u64 {
    (u64::BITS - number.leading_zeros()).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A range, and a number in it.
    fn ranges() -> impl Strategy<Value = (Range, u64)> {
        let number =
            || prop_oneof![0..70u64, (0..64u64).prop_map(mask), any::<u64>(), u64::MAX - 3..=u64::MAX];
        let wide = [number(), number(), number()].prop_map(|mut all| {
            all.sort_unstable();
            (Range { min: all[0], max: all[2] }, all[1])
        });
        prop_oneof![wide, number().prop_map(|number| (Range::exactly(number), number))]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_is_said_of_ranges_holds_for_their_numbers(
            (left, a) in ranges(),
            (right, b) in ranges(),
            operator in select({ use Operator::*; vec![Add, Subtract, Multiply, Divide, Remainder, And, Or, Xor, ShiftLeft, ShiftRight, ShiftRightSigned] }),
        ) {
            prop_assert!(left.apply(operator, right).contains(Range::exactly(compute(operator, a, b))));
            for (test, truth) in [(Test::Equal, a == b), (Test::Above, a > b), (Test::AtLeast, a >= b), (Test::SharesABit, a & b != 0)] {
                prop_assert_ne!(left.decide(test, right), Some(!truth));
            }
        }
    }
}
