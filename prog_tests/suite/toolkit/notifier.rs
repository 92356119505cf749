//! A notifier of each source reports who did what, where and when, while it is enabled.

use std::os::fd::AsFd;
use std::time::Duration;

use kernbed::prelude::*;
use kernbed::{NotifierGroup, Notify};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SIGWINCH, raise};
use nix::time::ClockId;
use nix::unistd::gettid;

use crate::triggers::{PATIENCE, call_marked, getpgid, marked};

fn names(group: &mut NotifierGroup) -> Result<Vec<String>> {
    Ok(group.drain()?.iter().map(|note| note.name().into()).collect())
}

#[selftest(requires(config("FTRACE_SYSCALLS"), config("KPROBE_EVENTS"), config("UPROBE_EVENTS"), cpus(2)))]
fn notifier() -> Result<()> {
    let (mut group, us) = (NotifierGroup::new()?, std::process::id());
    let now = || ClockId::CLOCK_MONOTONIC.now().map(Duration::from);

    subtest("sources", || {
        let sources = [
            Notify::syscall("call", "getpgid"),
            Notify::kprobe("function", "find_task_by_vpid"),
            Notify::uprobe("ours", &UprobeTarget::of(marked as *const ())?),
            Notify::tracepoint("signal", "signal/signal_generate"),
        ];
        let notifiers = sources
            .into_iter()
            .zip(1..)
            .map(|(source, token)| group.add(source.token(token).process(us).capture()));
        let mut notifiers = notifiers.collect::<Result<Vec<_>>>()?;
        notifiers.iter_mut().for_each(|notifier| notifier.enable());
        getpgid(1234);
        call_marked(1);
        notifiers[1].disable();
        raise(SIGWINCH)?;

        let notes = group.drain()?;
        let seen: Vec<_> =
            notes.iter().map(|note| (note.name(), note.token, note.args.len(), note.returned)).collect();
        if ASSERT_EQ!(
            seen,
            [("call", 1, 1, None), ("function", 2, 6, None), ("ours", 3, 6, None), ("signal", 4, 6, None)]
        ) {
            ASSERT_EQ!((notes[0].args[0], notes[1].args[0], &notes[2].args[..2]), (1234, 1234, &[1, 2][..]));
            ASSERT_EQ!(
                notes[3].args[..4],
                [libc::SIGWINCH, 0, libc::SI_TKILL, us as i32].map(|number| number as u64)
            );
        }
        Ok(())
    });

    subtest("who_where_when", || {
        let mut notifier = group.add(Notify::syscall("call", "getpgid").token(u64::MAX))?;
        notifier.enable();
        let before = now()?;
        let thread =
            std::thread::spawn(|| CpuPin::to(1).map(|_pin| (getpgid(0), gettid().as_raw() as u32).1));
        let note = group.next_within(PATIENCE)?;
        ASSERT_EQ!((note.token, note.pid, note.tid, note.cpu), (u64::MAX, us, thread.join().unwrap()?, 1));
        ASSERT_TRUE!((before..=now()?).contains(&note.time), "time");
        ASSERT_EQ!(note.args.len(), 0, "arguments that were not asked for");

        let _only_ours = group
            .add(Notify::syscall("ours", "getpgid").process(us))
            .map(|mut ours| (ours.enable(), ours))?;
        let child = CuedChild::fork(|| Ok(_ = getpgid(0)))?;
        let pid = child.id();
        child.run()?;
        ASSERT_EQ!(
            group.drain()?.iter().map(|note| (note.name(), note.pid)).collect::<Vec<_>>(),
            [("call", pid)]
        );
        Ok(())
    });

    subtest("switching", || {
        let readable = |group: &NotifierGroup| {
            poll(&mut [PollFd::new(group.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
        };
        let mut notifier = group.add(Notify::syscall("call", "getpgid").process(us))?;
        for round in 0..3 {
            getpgid(0);
            ASSERT_EQ!(readable(&group)?, 0, "disabled, round {round}");
            notifier.enable();
            getpgid(0);
            notifier.disable();
            ASSERT_OK!(poll(&mut [PollFd::new(group.as_fd(), PollFlags::POLLIN)], PollTimeout::MAX));
            ASSERT_EQ!(names(&mut group)?, ["call"], "enabled, round {round}");
        }
        Ok(())
    });

    subtest("dropping", || {
        let onlooker = PerfAttr::tracepoint("syscalls/sys_enter_getsid")?.open()?;
        let [mut first, mut second] =
            [group.add(Notify::syscall("first", "getsid"))?, group.add(Notify::syscall("second", "getsid"))?];
        first.enable();
        second.enable();
        nix::unistd::getsid(None)?;
        drop(first);
        ASSERT_EQ!(onlooker.query_bpf(4)?.len(), 1, "programs left on the tracepoint");
        nix::unistd::getsid(None)?;
        drop(second);
        ASSERT_EQ!(onlooker.query_bpf(4)?.len(), 0, "programs left on the tracepoint");
        ASSERT_EQ!(names(&mut group)?, ["first", "second", "second"], "what they had sent");
        ASSERT_EQ!(onlooker.count()?, 2, "others who trace the same event still see it");
        Ok(())
    });
    Ok(())
}
