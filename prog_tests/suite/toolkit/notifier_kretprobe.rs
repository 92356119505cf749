//! A kretprobe notifier is a pair that is made, switched and removed as one.

use kernbed::prelude::*;
use kernbed::{NotifierGroup, Notify};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

use crate::triggers::{NO_PROCESS, getpgid};

const FUNCTION: &str = "find_task_by_vpid";

/// The kernel's own list of the probes on our function: `k` for a kprobe, `r` for a kretprobe.
fn probes() -> Result<String> {
    let list = std::fs::read_to_string("/sys/kernel/debug/kprobes/list")?;
    let mut kinds: Vec<_> = list
        .lines()
        .filter(|line| line.contains(FUNCTION))
        .filter_map(|line| line.split_whitespace().nth(1))
        .collect();
    kinds.sort_unstable();
    Ok(kinds.concat())
}

#[selftest(serial, requires(config("KPROBE_EVENTS"), config("DEBUG_FS")))]
fn notifier_kretprobe() -> Result<()> {
    let mut group = NotifierGroup::new()?;
    let named = |name: &str| Notify::kretprobe(name, FUNCTION).process(std::process::id());
    let one_call = |group: &mut NotifierGroup| -> Result<_> {
        getpgid(NO_PROCESS);
        let notes = group.drain()?;
        Ok(notes
            .iter()
            .map(|note| (note.name().to_owned(), note.args.first().copied(), note.returned))
            .collect::<Vec<_>>())
    };

    subtest("pair", || {
        let mut pair = group.add(named("find").capture())?;
        ASSERT_EQ!((probes()?, one_call(&mut group)?), ("kr".into(), vec![]), "made together, and disabled");
        for _ in 0..2 {
            pair.enable();
            let expected =
                [("find_entry".into(), Some(NO_PROCESS as u64), None), ("find_exit".into(), None, Some(0))];
            ASSERT_EQ!(one_call(&mut group)?, expected);
            pair.disable();
            ASSERT_EQ!(one_call(&mut group)?, []);
        }
        pair.enable();
        getpgid(1);
        ASSERT_GT!(
            group.drain()?.last().and_then(|note| note.returned),
            Some(1 << 63),
            "a task's address is returned"
        );
        drop(pair);
        ASSERT_EQ!(probes()?, "", "once it is dropped");
        Ok(())
    });

    subtest("halves", || {
        for (half, kind, name) in
            [(named("a").entry_only(), "k", "a_entry"), (named("b").exit_only(), "r", "b_exit")]
        {
            let mut half = group.add(half)?;
            half.enable();
            ASSERT_EQ!((probes()?, one_call(&mut group)?), (kind.into(), vec![(name.into(), None, None)]));
        }
        ASSERT_ERR!(group.add(Notify::kprobe("c", FUNCTION).exit_only()), "half of a kprobe");
        Ok(())
    });

    subtest("names", || {
        let mut longest = group.add(named(&"n".repeat(249)))?;
        longest.enable();
        ASSERT_EQ!(one_call(&mut group)?.iter().map(|(name, ..)| name.len()).collect::<Vec<_>>(), [255, 254]);
        drop(longest);
        ASSERT_ERRNO!(group.add(named(&"n".repeat(250))), libc::EINVAL);
        ASSERT_OK!(group.add(Notify::kprobe(&"n".repeat(255), FUNCTION)));
        ASSERT_ERRNO!(group.add(Notify::kprobe(&"n".repeat(256), FUNCTION)), libc::EINVAL);
        // Cut short, each of these would name a function that exists.
        for symbol in [format!("{FUNCTION}\0more"), format!("{FUNCTION}{}", " ".repeat(600))] {
            ASSERT_ERRNO!(group.add(Notify::kretprobe("n", &symbol)), libc::EINVAL);
        }
        ASSERT_ERRNO!(
            group.add(Notify::kretprobe("n", &"s".repeat(512))),
            libc::EINVAL,
            "a symbol past the kernel's limit"
        );
        ASSERT_ERRNO!(group.add(Notify::kretprobe("n", "no_such_function")), libc::ENOENT);
        Ok(())
    });

    // With one descriptor more each time, the last to fail does so at the second half.
    subtest("second_half_fails", || {
        let ((usual, most), mut last_error) = (getrlimit(RLIMIT_NOFILE)?, String::new());
        for limit in 3..100 {
            setrlimit(RLIMIT_NOFILE, limit, most)?;
            let made = group.add(named("find"));
            setrlimit(RLIMIT_NOFILE, usual, most)?;
            let Err(error) = made else { break };
            last_error = error.to_string();
            ASSERT_EQ!(probes()?, "", "after {error}");
        }
        ASSERT_HAS_SUBSTR!(last_error, "making the notifier find_exit");
        Ok(())
    });
    Ok(())
}
