//! Probes of four kinds run their programs, and a kernel probe can say how often it fired.

use std::hint::black_box;

use kernbed::prelude::*;
use kernbed::{AttachedKprobe, CountSource, KprobeForm};
use nix::unistd::getpgid;
use progs::AttachProbe;

#[inline(never)]
extern "C" fn uprobed() -> u32 {
    black_box(1000)
}

#[selftest]
fn attach_probe() -> Result<()> {
    let mut skel = load!(AttachProbe)?;
    let globals = globals!(skel);
    let (entry, exit) = (Kprobe::syscall("getpgid"), Kprobe::syscall("getpgid").on_return());

    subtest("uprobe", || {
        let target = UprobeTarget::of(uprobed as *const ())?;
        let _links = [target.attach(&skel.progs.on_uprobe)?, target.attach_return(&skel.progs.on_uretprobe)?];
        black_box(uprobed)();
        ASSERT_EQ!(globals.uprobe_value, 33, "uprobe_value");
        ASSERT_EQ!(globals.uretprobe_value, 44 + 1000, "uretprobe_value");
        Ok(())
    });

    subtest("kprobe", || {
        let kprobe = entry.attach(&skel.progs.on_kprobe)?;
        let kretprobe = exit.attach(&skel.progs.on_kretprobe)?;
        let group = getpgid(None)?.as_raw();
        ASSERT_EQ!(globals.kprobe_value, 11, "kprobe_value");
        ASSERT_EQ!(globals.kretprobe_value, 22 + group, "kretprobe_value");
        fired_and_never_missed("kprobe", &kprobe)?;
        fired_and_never_missed("kretprobe", &kretprobe)
    });

    subtest("query_kprobe_ioctl", || {
        let kprobe = entry.form(KprobeForm::Pmu).attach(&skel.progs.on_kprobe)?;
        let kretprobe = exit.form(KprobeForm::Pmu).attach(&skel.progs.on_kretprobe)?;
        getpgid(None)?;
        for (name, probe) in [("kprobe", kprobe), ("kretprobe", kretprobe)] {
            let answer = match probe.query_ioctl() {
                Err(error) if error.errno() == Some(libc::ENOTTY) => {
                    skip!("this kernel has no PERF_EVENT_IOC_QUERY_KPROBE (ENOTTY)")
                }
                answer => answer?,
            };
            ASSERT_GE!(answer.hits, 1, "{name}_nhit");
            ASSERT_EQ!(answer.misses, 0, "{name}_nmissed");
            ASSERT_EQ!(
                probe.counters()?.hits.map(|hits| hits.source),
                Some(CountSource::Ioctl),
                "{name}_source"
            );
        }
        Ok(())
    });
    Ok(())
}

fn fired_and_never_missed(name: &str, probe: &AttachedKprobe) -> Result<()> {
    let counters = probe.counters()?;
    println!("{name}: hits {:?}, misses {:?}", counters.hits, counters.misses);
    ASSERT_GE!(counters.hits.map(|hits| hits.value), Some(1), "{name}_hits");
    ASSERT_EQ!(counters.misses.map(|misses| misses.value), Some(0), "{name}_misses");
    Ok(())
}
