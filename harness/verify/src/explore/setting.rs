//! Values for some of an object's knobs, and the places that a program reads them from.

use std::collections::BTreeMap;

use kernbed_protocol::Assignment;

use super::range::mask;
use crate::code::Address;
use crate::variables::Knob;

/// The bytes that an instruction reads.
pub struct Read {
    pub at: Address,
    pub bytes: u8,
    /// What they hold unless a search changes them.
    pub default: u64,
    pub knobs: Vec<Knob>,
}

/// The knobs that it has changed, by their sections and their first bits.
#[derive(Clone, Default)]
pub struct Setting(BTreeMap<(usize, u64), (Knob, u64)>);

impl Read {
    /// Moves the bits of `knob` to where they are in what is read.
    fn align(&self, knob: &Knob, bits: u64) -> u64 {
        let start = 8 * self.at.offset;
        let moved = if knob.first_bit >= start {
            bits << (knob.first_bit - start)
        } else {
            bits >> (start - knob.first_bit)
        };
        moved & mask(8 * u64::from(self.bytes))
    }

    /// The other way round.
    fn extract(&self, knob: &Knob, read: u64) -> u64 {
        let start = 8 * self.at.offset;
        let moved = if knob.first_bit >= start {
            read >> (knob.first_bit - start)
        } else {
            read << (start - knob.first_bit)
        };
        moved & mask(knob.field.bits)
    }

    /// What it would give for each value of each enum in it.
    pub fn enumerated(&self, now: u64) -> Vec<u64> {
        let values = |knob: &Knob| {
            let own = self.align(knob, mask(knob.field.bits));
            Vec::from_iter(
                knob.field
                    .enumerators()
                    .iter()
                    .map(|(_, value)| now & !own | self.align(knob, *value as u64) & own),
            )
        };
        self.knobs.iter().flat_map(values).collect()
    }
}

impl Setting {
    pub fn read(&self, read: &Read) -> u64 {
        let changed = read.knobs.iter().filter_map(|knob| self.0.get(&(knob.section, knob.first_bit)));
        changed.fold(read.default, |number, (knob, bits)| {
            number & !read.align(knob, mask(knob.field.bits)) | read.align(knob, *bits)
        })
    }

    /// The setting under which `read` comes as near to `number` as the knobs in it allow.
    pub fn making(&self, read: &Read, number: u64) -> Self {
        let (mut setting, now) = (self.clone(), self.read(read));
        for knob in &read.knobs {
            let bits = read.extract(knob, number & mask(8 * u64::from(read.bytes)));
            if bits != read.extract(knob, now) && knob.field.with_bits(bits).is_some() {
                setting.0.insert((knob.section, knob.first_bit), (knob.clone(), bits));
            }
        }
        setting
    }

    /// What tells it from every other.
    pub fn key(&self) -> Vec<(usize, u64, u64)> {
        self.0.iter().map(|(&(section, bit), (_, bits))| (section, bit, *bits)).collect()
    }

    /// Of two that do the same, a person would write the one for which this is less.
    pub fn oddness(&self) -> (usize, u128) {
        let oddness = |value: i128| 2 * value.unsigned_abs() + u128::from(value < 0);
        (self.0.len(), self.0.values().map(|(knob, bits)| oddness(knob.field.value_of(*bits))).sum())
    }

    pub fn places(&self) -> Vec<(usize, u64)> {
        self.0.keys().copied().collect()
    }

    pub fn without(&self, place: (usize, u64)) -> Self {
        let mut setting = self.clone();
        setting.0.remove(&place);
        setting
    }

    /// In the order of their names, which does not change when variables move.
    pub fn assignments(&self) -> Vec<Assignment> {
        let mut all = Vec::from_iter(self.0.values().filter_map(|(knob, bits)| knob.field.with_bits(*bits)));
        all.sort_by(|a, b| (&a.variable, a.first_bit).cmp(&(&b.variable, b.first_bit)));
        all
    }
}
