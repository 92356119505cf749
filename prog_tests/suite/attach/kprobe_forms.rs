//! A kprobe runs its program whether it is made through tracefs, as a perf event, or with a link.

use kernbed::prelude::*;
use kernbed::{CountSource, KprobeForm};
use progs::Counters;

use crate::triggers::getpgid;

#[selftest(requires(config("KPROBE_EVENTS")))]
fn kprobe_forms() -> Result<()> {
    let mut skel = load!(Counters)?;
    let (globals, program) = (globals!(skel), &skel.progs.on_kprobe);
    let (probe, absent) = (Kprobe::syscall("getpgid"), Kprobe::function("no_such_function"));
    let mut runs_of_two_calls = || {
        getpgid(0);
        getpgid(0);
        std::mem::take(&mut globals.kprobe_runs)
    };

    subtest("legacy", || {
        let attached = probe.clone().form(KprobeForm::Tracefs).attach(program)?;
        ASSERT_EQ!(runs_of_two_calls(), 2, "runs");
        ASSERT_EQ!(
            attached.counters()?.hits.map(|hits| (hits.value, hits.source)),
            Some((2, CountSource::Profile))
        );
        ASSERT_ERR!(absent.clone().form(KprobeForm::Tracefs).attach(program));
        Ok(())
    });
    subtest("perf", || {
        let event = probe.open()?;
        event.set_bpf(program)?;
        ASSERT_EQ!(runs_of_two_calls(), 2, "runs");
        ASSERT_ERRNO!(absent.open(), libc::ENOENT);
        Ok(())
    });
    subtest("link", || {
        let event = probe.open()?;
        let link = event.attach(program)?;
        ASSERT_EQ!(runs_of_two_calls(), 2, "runs");
        ASSERT_ERRNO!(event.attach(program), libc::EEXIST, "a second link");
        drop(link);
        ASSERT_EQ!(runs_of_two_calls(), 0, "runs with the event still open");
        Ok(())
    });
    ASSERT_EQ!(runs_of_two_calls(), 0, "runs after all have gone");
    Ok(())
}
