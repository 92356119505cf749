//! How many planted bugs `kernbed validate` catches with no flags, and that it lets sound patches pass.

mod edits;

use std::collections::BTreeSet;
use std::time::Instant;

use self::edits::{BUGS, Edit, Kind, SOUND, choose};
use crate::linux_patches::Linux;

const SEED: &str = "1";

/// The status of a validation of each edit. `PLANTED=3,17` makes only those, to look into them.
fn statuses(kinds: &[Kind]) -> Vec<i32> {
    let linux = Linux::unconfigured();
    let edits = choose(&linux.tree, kinds, SEED);
    let only = std::env::var("PLANTED").ok();
    assert!(BTreeSet::from_iter(edits.iter().map(|edit| edit.path)).len() * 8 >= edits.len() * 3);
    let mut statuses = Vec::new();
    for (place, Edit { kind, path, function, number, text }) in (1..).zip(&edits) {
        print!("{place:2} {kind} in {function}, {path}:{number}: ");
        if only.as_ref().is_some_and(|only| only.split(',').all(|it| it != place.to_string())) {
            println!("{}", text.trim().replace('\n', " "));
            continue;
        }
        let start = Instant::now();
        let script = format!("{number}c\\\n{}", text.replace('\\', "\\\\").replace('\n', "\\\n"));
        let ran = linux.try_out(&[[path, &script]], &[], "");
        let is_a_finding = |line: &&str| {
            ["regressed ", "new and failing ", "vanished ", "newly skipped ", "error in "]
                .iter()
                .any(|it| line.starts_with(it))
        };
        println!("status {} in {} s", ran.status, start.elapsed().as_secs());
        ran.stdout
            .lines()
            .filter(is_a_finding)
            .take(2)
            .chain(ran.stdout.lines().last())
            .for_each(|line| println!("     {line}"));
        // An edit that does not compile is no bug of its kind.
        assert_eq!(ran.stdout.contains("it does not compile"), kind.contains("#ifdef"), "{ran:?}");
        if only.is_some() {
            std::fs::write(
                format!("{}/planted-{}-{place}.log", crate::BUILD_DIR, edits.len()),
                [&ran.stderr[..], &ran.stdout].concat(),
            )
            .unwrap();
        }
        statuses.push(ran.status);
    }
    statuses
}

#[test]
#[ignore = "full: planted_bugs"]
fn planted_bugs_are_caught_at_least_32_times_of_40() {
    let caught = statuses(&BUGS).into_iter().filter(|status| *status == 1).count();
    println!("{caught} of 40 were caught");
    assert!(caught >= 32);
}

#[test]
#[ignore = "full: planted_sound"]
fn planted_sound_patches_fail_none_of_15_times() {
    let statuses = statuses(&SOUND);
    println!("{} of 15 passed", statuses.iter().filter(|status| **status == 0).count());
    assert!(statuses.len() == 15 && statuses.iter().all(|status| [0, 3].contains(status)));
}
