//! However far the reader falls behind, delivered + dropped = fired.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use kernbed::prelude::*;
use kernbed::{NotifierGroup, Notify};

use crate::triggers::{PATIENCE, getpgid};

const EACH: u64 = 50_000;

#[selftest(requires(config("FTRACE_SYSCALLS"), cpus(2)))]
fn notifier_flood() -> Result<()> {
    let mut group = NotifierGroup::with_capacity(100)?;
    let mut calls = group.add(Notify::syscall("call", "getpgid").process(std::process::id()).capture())?;
    calls.enable();

    // Two threads fire at once. The reader waits for the group to overflow, and then races them.
    let (mut delivered, fired) = (Vec::new(), AtomicUsize::new(0));
    std::thread::scope(|scope| -> Result<()> {
        let (overflowed, wait) = std::sync::mpsc::channel();
        for cpu in 0..2 {
            let (overflowed, fired) = (overflowed.clone(), &fired);
            scope.spawn(move || {
                let _pin = CpuPin::to(cpu).unwrap();
                for number in 0..EACH {
                    getpgid(number as i32);
                    if fired.fetch_add(1, SeqCst) == 1000 {
                        overflowed.send(()).unwrap();
                    }
                }
            });
        }
        wait.recv_timeout(PATIENCE)?;
        while fired.load(SeqCst) < 2 * EACH as usize {
            delivered.extend(group.drain()?);
        }
        Ok(())
    })?;
    delivered.extend(group.drain()?);

    ASSERT_GE!(delivered.len(), 100, "delivered");
    ASSERT_GE!(group.dropped()?, 800, "dropped");
    ASSERT_EQ!(delivered.len() as u64 + group.dropped()?, 2 * EACH, "delivered + dropped");
    for cpu in 0..2 {
        let numbers = delivered.iter().filter(|note| note.cpu == cpu).map(|note| note.args[0]);
        ASSERT_TRUE!(
            numbers.is_sorted_by(|earlier, later| earlier < later),
            "CPU {cpu}'s are in order, and none comes twice"
        );
    }
    Ok(())
}
