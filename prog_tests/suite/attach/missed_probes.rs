//! When a probe cannot fire, or its program cannot run, the kernel counts exactly how often.

use std::fs::File;

use kernbed::prelude::*;
use kernbed::{Count, NotifierGroup, Notify};
use nix::sys::signal::{SIGWINCH, raise};
use progs::MissedProbes;

use crate::triggers::PATIENCE;

fn value(count: Option<Count>) -> Option<u64> {
    count.map(|count| count.value)
}

#[selftest(serial, requires(config("KPROBE_EVENTS"), cpus(2)))]
fn missed_probes() -> Result<()> {
    let mut skel = load!(MissedProbes)?;
    let (globals, programs) = (globals!(skel), &skel.progs);

    // A kretprobe has room for two calls a CPU, or ten, at once. So hold more than that in `flock`.
    subtest("too_many_returns", || {
        let calls = (2 * kernbed::libbpf_rs::num_possible_cpus()?).max(10) + 3;
        let (holder, mut group) = (File::open("/proc/version")?, NotifierGroup::new()?);
        holder.lock()?;
        let probe = Kprobe::syscall("flock").on_return().attach(&programs.inner)?;
        let mut inside =
            group.add(Notify::kprobe("inside", "security_file_lock").process(std::process::id()))?;
        inside.enable();
        std::thread::scope(|scope| {
            for _ in 0..calls {
                scope.spawn(|| ASSERT_OK!(File::open("/proc/version").and_then(|file| file.lock_shared())));
                ASSERT_OK!(group.next_within(PATIENCE), "a thread is in flock");
            }
            drop(holder);
        });
        let counters = probe.counters()?;
        ASSERT_EQ!((value(counters.hits), value(counters.misses)), (Some(calls as u64 - 3), Some(3)));
        Ok(())
    });

    // A tracing program does not run inside another.
    subtest("inside_a_program", || {
        let probe = Kprobe::function("bpf_get_numa_node_id").attach(&programs.inner)?;
        let _outer = programs.outer.attach()?;
        globals.inner_runs = 0;
        (0..4).try_for_each(|_| raise(SIGWINCH))?;
        ASSERT_EQ!((globals.outer_runs, globals.inner_runs), (4, 0), "runs");
        let Some(skipped) = value(probe.counters()?.skipped_runs) else {
            skip!("this kernel does not count a kprobe program's skipped runs (recursion_misses)")
        };
        ASSERT_EQ!(skipped, 4, "skipped runs");
        Ok(())
    });
    Ok(())
}
