//! An object's global variables: what a user's `--set` means, and which of them are settings.

mod field;
mod shape;

use std::collections::HashMap;

use kernbed_protocol::Assignment;
use libbpf_rs::btf::types::Var;
use libbpf_rs::btf::{Btf, ReferencesType};
use object::{Object, ObjectSection, ObjectSymbol};

pub use self::field::Field;
use self::shape::{Form, Shapes, text};
use crate::code::Address;

/// kernbed itself fills this section in.
const OUR_SECTION: &str = ".rodata.kernbed";

#[derive(Default)]
pub struct Variables {
    all: Vec<Variable>,
    /// The content of the sections that no program can write to, with what the user has set.
    constants: HashMap<usize, Vec<u8>>,
    /// What the user has set.
    pub assignments: Vec<Assignment>,
}

struct Variable {
    whole: Field,
    address: Address,
    /// The object's tool is meant to set it before loading. Any other constant is a table.
    is_a_setting: bool,
}

/// A number or a bool in a setting.
#[derive(Clone)]
pub struct Knob {
    pub field: Field,
    pub section: usize,
    /// Its place in the section.
    pub first_bit: u64,
}

impl Variables {
    pub fn read(elf: &object::File, types: &Btf) -> Self {
        let is_constant = |name: &str| name.starts_with(".rodata") && name != OUR_SECTION;
        let sections = elf.sections().filter(|section| section.name().is_ok_and(is_constant));
        let constants: HashMap<_, _> =
            sections.filter_map(|section| Some((section.index().0, section.data().ok()?.to_vec()))).collect();
        let symbols: HashMap<_, _> =
            elf.symbols().filter_map(|symbol| Some((symbol.name().ok()?, symbol))).collect();
        let mut shapes = Shapes::new(types);
        let variable = |variable: Var| {
            let (name, shape) = (text(variable.name()), shapes.of(variable.referenced_type_id()));
            let symbol = symbols.get(&name[..])?;
            let section = elf.section_by_index(symbol.section_index()?).ok()?;
            let address = Address { section: section.index().0, offset: symbol.address() };
            // Rust has no `volatile` in its types, and its compiler has folded each number that is no setting.
            let is_exported_number =
                symbol.is_global() && matches!(shape.form, Form::Bool | Form::Number { .. });
            let is_a_setting =
                constants.contains_key(&address.section) && (shape.is_volatile || is_exported_number);
            let is_whole = address.offset.checked_add(shape.bits / 8)? <= section.size().min(u32::MAX.into());
            let whole = Field { variable: name.clone(), name, first_bit: 0, bits: shape.bits, shape };
            (is_whole && section.name() != Ok(".maps")).then_some(Variable { whole, address, is_a_setting })
        };
        let all = types.type_by_kind().filter_map(variable).collect();
        Self { all, constants, assignments: Vec::new() }
    }

    /// Takes in `name=value`. Returns `false` if the object has no such variable.
    pub fn set(&mut self, name: &str, value: &str) -> Result<bool, String> {
        // A static variable of a function has a dot in its own name.
        let starts_it = |variable: &&Variable| {
            name.strip_prefix(&variable.whole.name)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let Some(variable) = self.all.iter().filter(starts_it).max_by_key(|it| it.whole.name.len()) else {
            return Ok(false);
        };
        let assignment =
            variable.whole.follow(&name[variable.whole.name.len()..]).and_then(|field| field.parse(value));
        let assignment = assignment.map_err(|why| format!("cannot set {name} to {value}: {why}"))?;
        if let Some(content) = self.constants.get_mut(&variable.address.section) {
            assignment.write_to(content, variable.address.offset);
        }
        self.assignments.push(assignment);
        Ok(true)
    }

    /// The number that these bytes hold before any search, if no program can change them.
    pub fn constant(&self, at: Address, bytes: u8) -> Option<u64> {
        let content = self.constants.get(&at.section)?.get(at.offset as usize..)?.get(..bytes.into())?;
        Some(content.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// Those that have a bit in these bytes, but for any that the user has set.
    pub fn knobs_in(&self, at: Address, bytes: u8) -> Vec<Knob> {
        let (mut knobs, mut bit, end) = (Vec::new(), 8 * at.offset, 8 * (at.offset + u64::from(bytes)));
        while bit < end {
            let knob = self.knob_at(at.section, bit);
            bit = knob.as_ref().map_or(bit + 1, |knob| knob.first_bit + knob.field.bits);
            knobs.extend(knob.filter(|knob| !self.is_set(&knob.field)));
        }
        knobs
    }

    fn knob_at(&self, section: usize, bit: u64) -> Option<Knob> {
        self.all.iter().filter(|it| it.is_a_setting && it.address.section == section).find_map(|variable| {
            let start = 8 * variable.address.offset;
            let field = variable.whole.number_at(bit.checked_sub(start)?)?;
            Some(Knob { section, first_bit: start + field.first_bit, field })
        })
    }

    fn is_set(&self, field: &Field) -> bool {
        let overlaps = |set: &Assignment| {
            set.first_bit < field.first_bit + field.bits && field.first_bit < set.first_bit + set.bits
        };
        self.assignments.iter().any(|set| set.variable == field.variable && overlaps(set))
    }
}
