//! The registers and the stacks of a program at one place on one path.

use std::collections::BTreeMap;

use super::range::{Range, mask};
use super::term::Number;
use crate::code::{Address, Operand, Operator, Width};

/// The verifier's own limit.
pub const MOST_FRAMES: usize = 8;
const FRAME_POINTER: usize = 10;
const ARGUMENTS: std::ops::RangeInclusive<usize> = 1..=5;

#[derive(Clone)]
pub enum Value {
    /// Also any pointer of which nothing is known.
    Number(Number),
    Data(Address),
    Function(usize),
    Stack {
        frame: usize,
        offset: i64,
    },
}

#[derive(Clone)]
struct Frame {
    registers: [Value; 11],
    /// What lies at each offset, and in how many bytes.
    stack: BTreeMap<i64, (u8, Value)>,
}

#[derive(Clone)]
pub struct State {
    pub place: usize,
    /// Where each frame but the first returns to.
    pub returns: Vec<usize>,
    frames: Vec<Frame>,
}

impl Value {
    pub fn unknown() -> Self {
        Self::of_bytes(8)
    }

    pub fn of_bytes(bytes: u8) -> Self {
        Self::Number(Range::up_to(mask(8 * u64::from(bytes))).into())
    }

    pub fn into_number(self) -> Number {
        if let Self::Number(number) = self { number } else { Range::ANY.into() }
    }

    pub fn plus(&self, distance: i64) -> Self {
        match *self {
            Self::Data(at) => Self::Data(Address { offset: at.offset.wrapping_add_signed(distance), ..at }),
            Self::Stack { frame, offset } => Self::Stack { frame, offset: offset.wrapping_add(distance) },
            Self::Number(_) | Self::Function(_) => Self::unknown(),
        }
    }

    fn cut_to(self, bytes: u8) -> Self {
        if bytes == 8 {
            self
        } else {
            Self::Number(self.into_number().apply(Operator::And, mask(8 * u64::from(bytes))))
        }
    }

    pub fn in_width(self, width: Width) -> Self {
        self.cut_to(if width == Width::Half { 4 } else { 8 })
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Number(own), Self::Number(other)) => own.range.contains(other.range),
            (Self::Number(own), _) => own.range == Range::ANY,
            (Self::Data(own), Self::Data(other)) => own == other,
            (Self::Function(own), Self::Function(other)) => own == other,
            (Self::Stack { frame, offset }, Self::Stack { frame: its_frame, offset: its_offset }) => {
                (frame, offset) == (its_frame, its_offset)
            }
            _ => false,
        }
    }
}

impl Frame {
    fn new(depth: usize) -> Self {
        let mut registers = std::array::from_fn(|_| Value::unknown());
        registers[FRAME_POINTER] = Value::Stack { frame: depth, offset: 0 };
        Self { registers, stack: BTreeMap::new() }
    }

    fn has_as_covered(&self, offset: &i64, (bytes, value): &(u8, Value)) -> bool {
        self.stack.get(offset).is_some_and(|(its_bytes, its)| its_bytes == bytes && value.covers(its))
    }
}

impl State {
    /// At the start of a function of whose arguments nothing is known.
    pub fn at(place: usize) -> Self {
        Self { place, returns: Vec::new(), frames: vec![Frame::new(0)] }
    }

    pub fn get(&self, register: usize) -> &Value {
        &self.frames[self.returns.len()].registers[register]
    }

    pub fn set(&mut self, register: usize, value: Value) {
        self.frames[self.returns.len()].registers[register] = value;
    }

    pub fn operand(&self, operand: Operand) -> Value {
        match operand {
            Operand::Register(register) => self.get(register).clone(),
            Operand::Number(number) => Value::Number(number.into()),
            Operand::Unknown => Value::unknown(),
        }
    }

    pub fn load(&self, frame: usize, offset: i64, bytes: u8) -> Value {
        match self.frames.get(frame).and_then(|frame| frame.stack.get(&offset)) {
            Some((stored, value)) if *stored == bytes => value.clone(),
            Some((stored, value)) if *stored > bytes => value.clone().cut_to(bytes),
            _ => Value::of_bytes(bytes),
        }
    }

    pub fn store(&mut self, frame: usize, offset: i64, bytes: u8, value: Value) {
        let Some(Frame { stack, .. }) = self.frames.get_mut(frame) else { return };
        let end = |start: i64, bytes: u8| start.saturating_add(bytes.into());
        stack.retain(|start, (stored, _)| end(*start, *stored) <= offset || end(offset, bytes) <= *start);
        if !Value::of_bytes(bytes).covers(&value) || !value.covers(&Value::of_bytes(bytes)) {
            stack.insert(offset, (bytes, value.cut_to(bytes)));
        }
    }

    /// The start of the function that is being handed to the kernel, if one is. The argument after it goes to its
    /// `register`, if that is known. The path ends where it returns.
    pub fn in_callback(&self, register: Option<usize>) -> Option<Self> {
        let is_one = |argument| {
            if let Value::Function(function) = self.get(argument) {
                Some((argument, *function))
            } else {
                None
            }
        };
        let (argument, function) = ARGUMENTS.into_iter().find_map(is_one)?;
        let Some(register) = register.filter(|_| self.frames.len() < MOST_FRAMES) else {
            return Some(Self::at(function));
        };
        let (mut inner, pointer) =
            (Self { place: usize::MAX, ..self.clone() }, self.get(argument + 1).clone());
        inner.forget_arguments(Value::unknown());
        inner.set(register, pointer);
        inner.call(function);
        Some(inner)
    }

    /// What a call of a function that cannot be looked into leaves behind.
    pub fn call_out(&mut self) {
        for argument in ARGUMENTS {
            if let Value::Stack { frame, offset } = *self.get(argument)
                && let Some(frame) = self.frames.get_mut(frame)
            {
                // How much it writes is not known. It is unlikely to be a pointer, or a copy of a setting.
                let is_plain =
                    |value: &Value| matches!(value, Value::Number(number) if !number.depends_on_settings());
                frame.stack.retain(|start, (_, value)| *start < offset || !is_plain(value));
            }
        }
        self.forget_arguments(Value::unknown());
    }

    fn forget_arguments(&mut self, result: Value) {
        ARGUMENTS.for_each(|argument| self.set(argument, Value::unknown()));
        self.set(0, result);
    }

    /// `self.place` is already that after the call.
    pub fn call(&mut self, function: usize) {
        let mut frame = Frame::new(self.frames.len());
        ARGUMENTS.for_each(|argument| frame.registers[argument] = self.get(argument).clone());
        self.frames.push(frame);
        self.returns.push(std::mem::replace(&mut self.place, function));
    }

    /// Returns `false` if that was the first frame.
    pub fn exit(&mut self) -> bool {
        let result = self.get(0).clone();
        let Some(place) = self.returns.pop() else { return false };
        self.frames.pop();
        self.place = place;
        self.forget_arguments(result);
        true
    }

    /// Whether every path from `other`, which is at the same place, is one from this state too.
    pub fn covers(&self, other: &Self) -> bool {
        self.frames.iter().zip(&other.frames).all(|(own, other)| {
            own.registers.iter().zip(&other.registers).all(|(own, other)| own.covers(other))
                && own.stack.iter().all(|(offset, slot)| other.has_as_covered(offset, slot))
        })
    }

    /// Forgets all in which it would not cover `other`.
    pub fn widen_for(&mut self, other: &Self) {
        for (own, other) in self.frames.iter_mut().zip(&other.frames) {
            for (own, _) in
                own.registers.iter_mut().zip(&other.registers).filter(|(own, other)| !own.covers(other))
            {
                *own = Value::unknown();
            }
            own.stack.retain(|offset, slot| other.has_as_covered(offset, slot));
        }
    }
}
