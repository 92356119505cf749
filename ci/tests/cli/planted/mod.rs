//! How many planted bugs `kernbed validate` catches with no flags, and that it lets sound patches pass.

mod edits;

use std::collections::BTreeSet;
use std::time::Instant;

use kernbed_fixtures::Ran;

use self::edits::{BUGS, Edit, Kind, SOUND, choose};
use crate::linux_patches::Linux;

const SEED: &str = "1";

fn findings(ran: &Ran) -> impl Iterator<Item = &str> {
    let verdicts = ["regressed ", "new and failing ", "vanished ", "newly skipped ", "error in "];
    ran.stdout.lines().filter(move |line| verdicts.iter().any(|it| line.starts_with(it)))
}

/// A validation of each edit. `PLANTED=3,17` makes only those, to look into them.
fn validations(kinds: &[Kind]) -> Vec<Ran> {
    let linux = Linux::unconfigured();
    let edits = choose(&linux.tree, kinds, SEED);
    let only = std::env::var("PLANTED").ok();
    assert!(BTreeSet::from_iter(edits.iter().map(|edit| edit.path)).len() * 8 >= edits.len() * 3);
    let mut all = Vec::new();
    for (place, Edit { kind, path, function, number, text }) in (1..).zip(&edits) {
        print!("{place:2} {kind} in {function}, {path}:{number}: ");
        if only.as_ref().is_some_and(|only| only.split(',').all(|it| it != place.to_string())) {
            println!("{}", text.trim().replace('\n', " "));
            continue;
        }
        let start = Instant::now();
        let script = format!("{number}c\\\n{}", text.replace('\\', "\\\\").replace('\n', "\\\n"));
        let ran = linux.try_out(&[[path, &script]], &[], "");
        println!("status {} in {} s", ran.status, start.elapsed().as_secs());
        findings(&ran).take(2).chain(ran.stdout.lines().last()).for_each(|line| println!("     {line}"));
        // An edit that does not compile is no bug of its kind.
        assert_eq!(ran.stdout.contains("it does not compile"), kind.contains("#ifdef"), "{ran:?}");
        if only.is_some() {
            std::fs::write(
                format!("{}/planted-{}-{place}.log", crate::BUILD_DIR, edits.len()),
                [&ran.stderr[..], &ran.stdout].concat(),
            )
            .unwrap();
        }
        all.push(ran);
    }
    all
}

#[test]
#[ignore = "full: planted_bugs"]
fn planted_bugs_are_caught_at_least_32_times_of_40() {
    // A test that is flaky anyway has caught nothing.
    let is_caught = |ran: &&Ran| ran.status == 1 && findings(ran).any(|it| !it.contains("may be chance"));
    let caught = validations(&BUGS).iter().filter(is_caught).count();
    println!("{caught} of 40 were caught");
    assert!(caught >= 32);
}

#[test]
#[ignore = "full: planted_sound"]
fn planted_sound_patches_fail_none_of_15_times() {
    let statuses = Vec::from_iter(validations(&SOUND).iter().map(|ran| ran.status));
    println!("{} of 15 passed", statuses.iter().filter(|status| **status == 0).count());
    assert!(statuses.len() == 15 && statuses.iter().all(|status| [0, 3].contains(status)));
}
