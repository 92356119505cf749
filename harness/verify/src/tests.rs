//! Holds the search for settings against trying every setting, on programs whose meaning is known without their instructions.

use std::collections::BTreeSet;
use std::fmt::Write;

use kernbed_build::internal::{Clang, Source, Target, compiler};
use kernbed_protocol::AnnotatedObject;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::study::study;

const PROGRAMS: usize = 200;
const PRELUDE: &str = r#"
#define CHANCE (((unsigned (*)(void))7)() & 1)
enum mode { OFF, SLOW, FAST };
const volatile _Bool quiet, loud = 1;
const volatile enum mode mode;
const volatile int count;
const volatile struct { unsigned char flags; unsigned short ports[2]; } conf;
"#;
/// Each with its default, and how many values from 0 on are tried.
const KNOBS: [(&str, i64, i64); 7] = [
    ("quiet", 0, 2),
    ("loud", 1, 2),
    ("mode", 0, 3),
    ("count", 0, 6),
    ("conf.flags", 0, 4),
    ("conf.ports[0]", 0, 5),
    ("conf.ports[1]", 0, 5),
];

type Values = [i64; KNOBS.len()];

#[derive(Clone, Debug)]
enum Test {
    Chance,
    Constant(usize, &'static str, i64),
    Knobs(usize, &'static str, usize),
    Not(Box<Test>),
    Both(Box<Test>, Box<Test>),
}

#[derive(Clone, Debug)]
enum Statement {
    Mark,
    Return,
    If(Test, Vec<Statement>, Vec<Statement>),
}

fn holds(left: i64, operator: &str, right: i64) -> bool {
    match operator {
        "==" => left == right,
        ">" => left > right,
        _ => left & right != 0,
    }
}

impl Test {
    fn text(&self) -> String {
        match self {
            Self::Chance => "CHANCE".into(),
            Self::Constant(knob, operator, number) => format!("({} {operator} {number})", KNOBS[*knob].0),
            Self::Knobs(left, operator, right) => {
                format!("({} {operator} {})", KNOBS[*left].0, KNOBS[*right].0)
            }
            Self::Not(test) => format!("!{}", test.text()),
            Self::Both(first, second) => format!("({} && {})", first.text(), second.text()),
        }
    }

    fn can_be(&self, outcome: bool, values: &Values) -> bool {
        match self {
            Self::Chance => true,
            Self::Constant(knob, operator, number) => holds(values[*knob], operator, *number) == outcome,
            Self::Knobs(left, operator, right) => holds(values[*left], operator, values[*right]) == outcome,
            Self::Not(test) => test.can_be(!outcome, values),
            Self::Both(first, second) if outcome => first.can_be(true, values) && second.can_be(true, values),
            Self::Both(first, second) => first.can_be(false, values) || second.can_be(false, values),
        }
    }
}

fn write_block(block: &[Statement], text: &mut String) {
    for statement in block {
        // Each mark is different, so that the compiler keeps them apart.
        let _ = match statement {
            Statement::Mark => writeln!(text, "asm volatile(\"r1 = {}\" ::: \"r1\");", text.len()),
            Statement::Return => writeln!(text, "return 0;"),
            Statement::If(test, then, otherwise) => {
                let _ = writeln!(text, "if ({}) {{", test.text());
                write_block(then, text);
                *text += "} else {\n";
                write_block(otherwise, text);
                writeln!(text, "}}")
            }
        };
    }
}

/// Adds the marks that can be reached, each by its address. Returns whether the end of the block can.
fn reach(block: &[Statement], values: &Values, marks: &mut BTreeSet<*const Statement>) -> bool {
    block.iter().all(|statement| match statement {
        Statement::Mark => {
            marks.insert(statement);
            true
        }
        Statement::Return => false,
        Statement::If(test, then, otherwise) => {
            let ends = [(true, then), (false, otherwise)]
                .map(|(outcome, block)| test.can_be(outcome, values) && reach(block, values, marks));
            ends.contains(&true)
        }
    })
}

fn marks_under(program: &[Statement], settings: &[Values]) -> BTreeSet<*const Statement> {
    let mut marks = BTreeSet::new();
    for values in settings {
        reach(program, values, &mut marks);
    }
    marks
}

fn programs() -> impl Strategy<Value = Vec<Statement>> {
    let operator = || select(&["==", ">", "&"][..]);
    let plain = prop_oneof![
        1 => Just(Test::Chance),
        6 => (0..KNOBS.len(), operator(), 0..4i64).prop_map(|(knob, operator, number)| Test::Constant(knob, operator, number)),
        1 => (3..KNOBS.len(), operator(), 3..KNOBS.len()).prop_map(|(left, operator, right)| Test::Knobs(left, operator, right)),
    ];
    let test = plain.prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            inner.clone().prop_map(|test| Test::Not(test.into())),
            (inner.clone(), inner).prop_map(|(first, second)| Test::Both(first.into(), second.into())),
        ]
    });
    let leaf = prop_oneof![6 => Just(Statement::Mark), 1 => Just(Statement::Return)];
    let statement = leaf.prop_recursive(3, 12, 2, move |inner| {
        (test.clone(), vec(inner.clone(), 1..3), vec(inner, 0..2))
            .prop_map(|(test, then, otherwise)| Statement::If(test, then, otherwise))
    });
    vec(statement, 2..5)
}

fn every_setting() -> Vec<Values> {
    let with_each_value = |all: Vec<Values>, (knob, (_, _, count)): (usize, (&str, i64, i64))| {
        let with = |values: Values, value| {
            std::array::from_fn(|place| if place == knob { value } else { values[place] })
        };
        all.into_iter().flat_map(|values| (0..count).map(move |value| with(values, value))).collect()
    };
    KNOBS.into_iter().enumerate().fold(vec![Values::default()], with_each_value)
}

#[test]
fn a_few_settings_reach_all_that_every_setting_does() {
    let (dir, mut random) = (tempfile::tempdir().unwrap(), TestRunner::deterministic());
    let programs = Vec::from_iter((0..PROGRAMS).map(|_| programs().new_tree(&mut random).unwrap().current()));
    let mut text = PRELUDE.to_owned();
    for (number, program) in programs.iter().enumerate() {
        let _ = writeln!(text, "__attribute__((section(\"socket\"))) int p{number}(void *ctx) {{");
        write_block(program, &mut text);
        text += "return 0; }\n";
    }
    let source = Source { name: "all".into(), path: dir.path().join("all.c"), args: vec!["-w".into()] };
    std::fs::write(&source.path, text).unwrap();
    let target = Target { arch: std::env::consts::ARCH.into(), root: None };
    let compiler = compiler(Clang::choose(None).unwrap(), &target, Vec::new(), dir.path(), false).unwrap();
    compiler.build_all(&[source]).into_iter().for_each(|built| drop(built.unwrap()));
    let object = AnnotatedObject { path: compiler.output("all", "bpf.o"), ..AnnotatedObject::default() };
    let plans = study(object, &[]).unwrap().object.plans;

    let (everything, default) = (every_setting(), KNOBS.map(|(_, default, _)| default));
    let (mut hidden, mut settings, mut misses) = (0, 0, Vec::new());
    for (number, program) in programs.iter().enumerate() {
        let mut found = vec![default];
        for setting in &plans[&format!("p{number}")].settings {
            let mut values = default;
            for assignment in &setting.assignments {
                let knob = KNOBS.iter().position(|(name, ..)| *name == assignment.name).unwrap();
                let named = ["OFF", "SLOW", "FAST"].iter().position(|name| *name == assignment.value);
                values[knob] = named.map_or_else(|| assignment.value.parse().unwrap(), |place| place as i64);
            }
            found.push(values);
        }
        let possible = marks_under(program, &everything);
        hidden += possible.len() - marks_under(program, &[default]).len();
        settings += found.len() - 1;
        if !possible.is_subset(&marks_under(program, &found)) {
            let mut text = String::new();
            write_block(program, &mut text);
            misses.push(format!("{text}under {found:?}"));
        }
    }
    assert!(misses.is_empty(), "{} programs have lines left:\n{}", misses.len(), misses.join("\n\n"));
    assert!(hidden > 2 * PROGRAMS && settings < 5 * PROGRAMS, "{settings} settings open {hidden} lines");
}
