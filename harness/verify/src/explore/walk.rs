//! Goes through a program under one setting, as the verifier would: both ways at each branch that is not decided.
//!
//! It only chooses settings. Which lines were verified is read from the kernel afterwards.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::range::{Range, mask};
use super::setting::{Read, Setting};
use super::state::{MOST_FRAMES, State, Value};
use super::term::{Condition, Number};
use crate::code::{Address, Code, Operator, Step, Test, Width};
use crate::variables::Variables;

/// With more states at one place, as in a long loop, one stands for all that come later.
const MOST_STATES: usize = 24;
/// Of the rounds of a loop, only the first ones are tried with other settings.
const MOST_DECISIONS_AT_A_PLACE: usize = 8;

/// The helpers that call a function and hand it a pointer of the program's, each with the register that has that there.
const CALLING_HELPERS: [(u32, usize); 4] = [(164, 4), (180, 3), (181, 2), (209, 2)];

/// A branch, and the outcome of its test. Other things worth coming to are taken for branches too: an access through a
/// null pointer, and each value of a bool or an enum, which may go into an offset or a size.
pub type Edge = (usize, bool);

/// A branch that has gone only one way because of a knob.
pub struct Decision {
    pub edge: Edge,
    pub condition: Condition,
}

#[derive(Default)]
pub struct Walk {
    pub edges: BTreeSet<Edge>,
    /// In the order in which they were met.
    pub decisions: Vec<Decision>,
}

pub struct Walker<'a> {
    code: &'a Code,
    variables: &'a Variables,
    reads: HashMap<(Address, u8), Option<Rc<Read>>>,
    places_of_values: HashMap<(Address, u64), usize>,
    /// How many more instructions all walks may take.
    pub steps_left: u64,
}

/// What one walk has to keep.
#[derive(Default)]
struct Progress {
    walk: Walk,
    pending: Vec<State>,
    /// The states that have come to a branch or a jump, by its place and the calls that lead to it.
    visits: HashMap<(usize, Vec<usize>), Vec<State>>,
    decisions_at: BTreeMap<usize, usize>,
}

impl<'a> Walker<'a> {
    pub fn new(code: &'a Code, variables: &'a Variables, steps_left: u64) -> Self {
        Self { code, variables, reads: HashMap::new(), places_of_values: HashMap::new(), steps_left }
    }

    /// Without a `setting`, each knob may have any value. Gives `None` if the steps have run out.
    pub fn walk(&mut self, start: usize, setting: Option<&Setting>) -> Option<Walk> {
        let mut progress = Progress { pending: vec![State::at(start)], ..Progress::default() };
        while let Some(mut state) = progress.pending.pop() {
            while let Some(&step) = self.code.steps.get(state.place) {
                self.steps_left = self.steps_left.checked_sub(1)?;
                let may_loop = matches!(
                    step,
                    Step::Branch { .. } | Step::Jump(_) | Step::Call(_) | Step::KernelCall { .. }
                );
                if may_loop && !progress.admit(&mut state)
                    || !self.take(step, &mut state, setting, &mut progress)
                {
                    break;
                }
            }
        }
        Some(progress.walk)
    }

    /// Returns `false` if the path ends here.
    fn take(
        &mut self,
        step: Step,
        state: &mut State,
        setting: Option<&Setting>,
        progress: &mut Progress,
    ) -> bool {
        let place = state.place;
        state.place += 1;
        if let Step::Load { base, .. } | Step::Store { base, .. } = step
            && matches!(state.get(base), Value::Number(number) if number.range.number() == Some(0))
        {
            progress.walk.edges.insert((place, true));
        }
        match step {
            Step::Move { to, from, width, signed_bits } => {
                let value = state.operand(from);
                let value = signed_bits
                    .map_or(value.clone(), |bits| Value::Number(value.into_number().sign_extended(bits)));
                state.set(to, value.in_width(width));
            }
            Step::Compute { to, operator, with, width } => {
                state.set(to, compute(operator, state.get(to).clone(), state.operand(with), width));
            }
            Step::Forget(register) => state.set(register, Value::unknown()),
            Step::Point { to, at } => state.set(to, Value::Data(at)),
            Step::Callback { to, function } => {
                state.set(to, Value::Function(function));
            }
            Step::Load { to, base, offset, bytes, is_signed } => {
                let value = match state.get(base).plus(offset.into()) {
                    Value::Data(at) => {
                        let value = self.read(at, bytes, setting);
                        for (place, condition) in self.tests_of_values(at, bytes, &value) {
                            progress.outcomes(place, condition);
                        }
                        value
                    }
                    Value::Stack { frame, offset } => state.load(frame, offset, bytes),
                    Value::Number(_) | Value::Function(_) => Value::of_bytes(bytes),
                };
                let extended =
                    |value: Value| Value::Number(value.into_number().sign_extended(8 * u32::from(bytes)));
                state.set(to, if is_signed { extended(value) } else { value });
            }
            Step::Store { base, offset, bytes, from } => {
                if let Value::Stack { frame, offset } = state.get(base).plus(offset.into()) {
                    state.store(frame, offset, bytes, state.operand(from));
                }
            }
            Step::Branch { test, left, right, width, is_signed, if_so, if_not } => {
                let [left, right] = [state.get(left).clone(), state.operand(right)]
                    .map(|it| comparable(it, width, is_signed));
                let target = |outcome| if outcome { if_so } else { if_not };
                let outcomes = progress.outcomes(place, Condition { test, left, right });
                let Some((last, others)) = outcomes.split_last() else { return false };
                for outcome in others {
                    let mut other = state.clone();
                    other.place = target(*outcome);
                    progress.pending.push(other);
                }
                state.place = target(*last);
            }
            Step::Jump(target) => state.place = target,
            Step::Call(function) if self.code.is_global(function) => {
                progress.pending.push(State::at(function));
                state.call_out();
            }
            Step::Call(_) if state.returns.len() + 1 >= MOST_FRAMES => return false,
            Step::Call(function) => state.call(function),
            Step::KernelCall { helper } => {
                let register = CALLING_HELPERS
                    .iter()
                    .find(|(number, _)| Some(*number) == helper)
                    .map(|(_, register)| *register);
                progress.pending.extend(state.in_callback(register));
                state.call_out();
            }
            Step::Exit => return state.exit(),
            Step::Nothing => {}
        }
        true
    }

    /// Tests of the bool or the enum whose `value` has been read there, if it is one. Their places lie beyond the code.
    fn tests_of_values(&mut self, at: Address, bytes: u8, value: &Value) -> Vec<(usize, Condition)> {
        let Some([knob]) = self.reads[&(at, bytes)].as_ref().map(|read| &read.knobs[..]) else {
            return Vec::new();
        };
        let test = |number: u64| {
            let next = self.code.steps.len() + self.places_of_values.len();
            let (left, right) = (value.clone().into_number(), (number & mask(knob.field.bits)).into());
            (
                *self.places_of_values.entry((at, number)).or_insert(next),
                Condition { test: Test::Equal, left, right },
            )
        };
        let is_whole = knob.field.bits == 8 * u64::from(bytes);
        knob.field.few_values().into_iter().filter(|_| is_whole).map(test).collect()
    }

    fn read(&mut self, at: Address, bytes: u8, setting: Option<&Setting>) -> Value {
        let read = self.reads.entry((at, bytes)).or_insert_with(|| {
            let default = self.variables.constant(at, bytes)?;
            Some(Rc::new(Read { at, bytes, default, knobs: self.variables.knobs_in(at, bytes) }))
        });
        match (read, setting) {
            (Some(read), Some(setting)) => Value::Number(Number::read(read, setting)),
            (Some(read), None) if read.knobs.is_empty() => Value::Number(read.default.into()),
            _ => Value::of_bytes(bytes),
        }
    }
}

impl Progress {
    /// Whether `state` may lead anywhere new. It is widened if too many others have come here.
    fn admit(&mut self, state: &mut State) -> bool {
        let earlier = self.visits.entry((state.place, state.returns.clone())).or_default();
        if earlier.iter().any(|known| known.covers(state)) {
            return false;
        }
        if earlier.len() == MOST_STATES
            && let Some(mut widest) = earlier.pop()
        {
            widest.widen_for(state);
            *state = widest;
        }
        earlier.push(state.clone());
        true
    }

    /// The ways in which the branch at `place` is followed.
    fn outcomes(&mut self, place: usize, condition: Condition) -> Vec<bool> {
        let outcomes = match condition.left.range.decide(condition.test, condition.right.range) {
            Some(outcome) if condition.depends_on_settings() => {
                let count = self.decisions_at.entry(place).or_default();
                if *count < MOST_DECISIONS_AT_A_PLACE {
                    *count += 1;
                    self.walk.decisions.push(Decision { edge: (place, outcome), condition });
                }
                vec![outcome]
            }
            Some(outcome) => vec![outcome],
            // A knob has decided this branch before, and a widened state may merely have forgotten that.
            None if !condition.depends_on_settings() && self.decisions_at.contains_key(&place) => {
                [true, false]
                    .into_iter()
                    .filter(|outcome| self.walk.edges.contains(&(place, *outcome)))
                    .collect()
            }
            None => vec![true, false],
        };
        self.walk.edges.extend(outcomes.iter().map(|outcome| (place, *outcome)));
        outcomes
    }
}

fn compute(operator: Operator, left: Value, right: Value, width: Width) -> Value {
    let distance = |value: &Value| value.clone().into_number().range.number().map(|number| number as i64);
    let is_a_pointer = |value: &Value| !matches!(value, Value::Number(_));
    if width == Width::Whole && (is_a_pointer(&left) || is_a_pointer(&right)) {
        return match (operator, distance(&left), distance(&right)) {
            (Operator::Add, _, Some(distance)) => left.plus(distance),
            (Operator::Add, Some(distance), _) => right.plus(distance),
            (Operator::Subtract, _, Some(distance)) => left.plus(distance.wrapping_neg()),
            _ => Value::unknown(),
        };
    }
    // The lower half of other results does not depend on the upper halves.
    let narrow = |value: Value| match operator {
        Operator::Divide | Operator::Remainder | Operator::ShiftRight => value.in_width(width).into_number(),
        Operator::ShiftRightSigned if width == Width::Half => value.into_number().sign_extended(32),
        _ => value.into_number(),
    };
    Value::Number(narrow(left).apply(operator, narrow(right))).in_width(width)
}

/// A number that stands in the order of `value` when it is compared without a sign.
fn comparable(value: Value, width: Width, is_signed: bool) -> Number {
    match (is_signed, width) {
        (false, _) => value.in_width(width).into_number(),
        (true, Width::Half) => {
            value.into_number().sign_extended(32).apply(Operator::Add, Range::exactly(1 << 63))
        }
        (true, Width::Whole) => value.into_number().apply(Operator::Add, Range::exactly(1 << 63)),
    }
}
