//! The scanner against logs in the shapes that kernels print. The names in them are made up.

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

fn scan(allowed: &[&str], priority: u32, log: &str) -> Vec<Fault> {
    scan_of("x86_64", allowed, priority, log)
}

fn scan_of(arch: &str, allowed: &[&str], priority: u32, log: &str) -> Vec<Fault> {
    let allowed: Vec<_> = allowed.iter().map(|text| (*text).to_owned()).collect();
    let mut scanner = Scanner::new(Arch::named(arch).unwrap(), &allowed);
    scanner.booted();
    for text in log.lines() {
        for line in Line::from_record(format!("{priority},0,5,-;{text}\n").as_bytes()) {
            scanner.push(line);
        }
    }
    scanner.take().faults
}

fn titles(log: &str) -> Vec<String> {
    scan(&[], 4, log).into_iter().map(|fault| fault.title).collect()
}

const TRACE: &str = "Call Trace:\n <TASK>\n dump_stack_lvl+0x5d/0x80\n ? stale+0x1/0x2\n __schedule+0x1/0x2\n toy_ioctl.cold+0x1c/0x40 [toy]\n </TASK>";

#[test]
fn the_reports_of_arm64_get_the_titles_of_x86_64() {
    let place = "pc : toy_op+0x4/0x20 [toy]\nlr : toy_ioctl+0x8/0x40 [toy]";
    let in_a_tick = "Call trace:\n update_process_times+0x1/0x2\n el1h_64_irq+0x6/0x7\n toy_op+0x1/0x2";
    for (log, title) in [
        (format!("Internal error: Oops - Undefined instruction: 0002 [#1] SMP\n{place}"), "invalid opcode in toy_op"),
        (format!("Internal error: Oops - BTI: 0034 [#1] SMP\n{place}"), "Oops in toy_op"),
        (
            format!(
                "Insufficient stack space to handle exception!\n{place}\nKernel panic - not syncing: kernel stack overflow"
            ),
            "BUG: TASK stack guard page in toy_op",
        ),
        (
            format!(
                "kernel BUG at a.c:1!\nInternal error: Oops - BUG: 00f2 [#1] SMP\n{place}\n---[ end trace 0 ]---\n\
                 Kernel panic - not syncing: Oops - BUG: Fatal exception in interrupt"
            ),
            "kernel BUG in toy_op",
        ),
        (
            "Unable to handle kernel NULL pointer dereference at virtual address 0\npc : 0x0\nlr : toy_op+0x1/0x2".into(),
            "BUG: kernel NULL pointer dereference in toy_op",
        ),
        (format!("rcu: INFO: rcu_sched self-detected stall on CPU\n{in_a_tick}"), "RCU stall in toy_op"),
    ] {
        let titles: Vec<_> = scan_of("arm64", &[], 1, &log).into_iter().map(|fault| fault.title).collect();
        assert_eq!(titles, [title], "{log}");
    }
}

#[test]
fn a_fault_in_an_interrupt_is_named_after_the_interrupts_own_code() {
    let log = "WARNING: CPU: 1 PID: 9 at lib/refcount.c:28 refcount_warn_saturate+0x1/0x9\n\
               Call Trace:\n <IRQ>\n toy_receive+0x1/0x2\n </IRQ>\n <TASK>\n toy_bystander+0x1/0x2";
    assert_eq!(titles(log), ["WARNING in toy_receive"]);
    assert_eq!(
        scan(&["WARNING in toy_bystander"], 4, log),
        [],
        "by the title that the first release gave it"
    );
}

#[test]
fn a_system_call_has_one_name_and_its_former_one_is_still_allowed() {
    for (arch, function) in
        [("x86_64", "__x64_sys_toy"), ("x86_64", "__do_sys_toy"), ("arm64", "__arm64_sys_toy")]
    {
        let log = format!("WARNING: CPU: 1 PID: 9 at a.c:1 {function}+0x1/0x9");
        assert_eq!(scan_of(arch, &[], 4, &log)[0].title, "WARNING in sys_toy");
        assert_eq!(scan_of(arch, &[&format!("WARNING in {function}")], 4, &log), []);
    }
}

#[test]
fn each_kind_of_report_gets_its_title() {
    for (headline, title) in [
        ("WARNING: CPU: 1 PID: 93 at lib/toy.c:12 toy_open.isra.0+0x1/0x9 [toy]", "WARNING in toy_open"),
        ("WARNING: lib/toy.c:12 at toy_open+0x1/0x9 [toy], CPU#1: cat/93", "WARNING in toy_open"),
        (
            "WARNING: CPU: 1 PID: 9 at lib/refcount.c:28 refcount_warn_saturate+0x1/0x9",
            "WARNING in toy_ioctl",
        ),
        (
            "WARNING: possible circular locking dependency detected",
            "WARNING: possible circular locking dependency detected in toy_ioctl",
        ),
        (
            "BUG: kernel NULL pointer dereference, address: 0000000000000008",
            "BUG: kernel NULL pointer dereference in toy_ioctl",
        ),
        (
            "BUG: unable to handle page fault for address: ffff8880",
            "BUG: unable to handle page fault in toy_ioctl",
        ),
        (
            "BUG: KASAN: slab-use-after-free in toy_read+0x4/0x8",
            "BUG: KASAN: slab-use-after-free in toy_read",
        ),
        (
            "BUG: sleeping function called from invalid context at mm/x.c:1",
            "BUG: sleeping function called from invalid context in toy_ioctl",
        ),
        ("BUG: scheduling while atomic: cat/93/0x00000002", "BUG: scheduling while atomic in toy_ioctl"),
        ("BUG kmalloc-64 (Not tainted): Poison overwritten", "BUG: slab: Poison overwritten in toy_ioctl"),
        ("WARNING: CPU: 1 PID: 9 at kernel/bpf/v.c:1 check_toy+0x1/0x9", "WARNING in check_toy"),
        ("kernel BUG at lib/toy.c:7!", "kernel BUG in toy_ioctl"),
        ("UBSAN: shift-out-of-bounds in lib/toy.c:7:9", "UBSAN: shift-out-of-bounds in toy_ioctl"),
        ("Oops: 0002 [#1] SMP", "Oops in toy_ioctl"),
        (
            "general protection fault, probably for non-canonical address 0xdead: 0000 [#1] SMP",
            "general protection fault in toy_ioctl",
        ),
        ("Oops: divide error: 0000 [#1] SMP", "divide error in toy_ioctl"),
        ("watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [cat:93]", "soft lockup in toy_ioctl"),
        ("NMI watchdog: Watchdog detected hard LOCKUP on cpu 1", "hard lockup in toy_ioctl"),
        ("rcu: INFO: rcu_preempt self-detected stall on CPU", "RCU stall in toy_ioctl"),
        ("INFO: task cat:93 blocked for more than 120 seconds.", "hung task in toy_ioctl"),
        ("unregister_netdevice: waiting for veth0 to become free. Usage count = 2", "leaked net device"),
        (
            "Kernel panic - not syncing: Attempted to kill init! exitcode=0x9",
            "kernel panic: Attempted to kill init",
        ),
        (crate::wire::LOG_OVERRUN, "the kernel log overflowed, so a fault may have been lost"),
    ] {
        assert_eq!(titles(&format!("{headline}\n{TRACE}")), [title], "{headline}");
    }
    assert_eq!(
        scan(&[], 6, "kmemleak: 2 new suspected memory leaks (see …)")[0].title,
        "kmemleak: suspected memory leaks"
    );
    assert_eq!(
        scan(&[], 7, "BUG: MAX_LOCKDEP_CHAINS too low!")[0].title,
        "lockdep has run out of room, and is off"
    );
    assert_eq!(scan(&[], 5, "Linux version 6.6.0 (me)")[0].title, "the kernel booted a second time");
}

#[test]
fn a_title_names_neither_a_helper_nor_a_number_and_keeps_what_it_was() {
    let rust = "kernel BUG at rust/helpers/bug.c:7!\nRIP: 0010:rust_helper_BUG+0x1/0x2\n rust_begin_unwind+0x1/0x2\n \
                _RNvNtCs1234_4core9panicking9panic_fmt+0x1/0x2\n _RNvCs5678_3toy4open+0x1/0x2 [toy]";
    let timer = "WARNING: CPU: 0 PID: 1 at lib/debugobjects.c:1 debug_print_object+0x1/0x2\n debug_object_activate+0x1/0x2\n toy_arm+0x1/0x2";
    for (log, title, former) in [
        (rust, "kernel BUG in toy::open", "kernel BUG in rust_helper_BUG"),
        (timer, "WARNING in toy_arm", "WARNING in debug_print_object"),
        (
            "BUG: Bad rss-counter state mm:00000000e1 type:MM_ANONPAGES val:2",
            "BUG: Bad rss-counter state",
            "BUG: Bad rss-counter state mm:00000000e1 type:MM_ANONPAGES val:2",
        ),
        (
            "BUG: workqueue lockup - pool cpus=1 node=0 flags=0x0 nice=0 stuck for 33s!",
            "BUG: workqueue lockup",
            "BUG: workqueue lockup - pool cpus=1 node=0 flags=0x0 nice=0 stuck for",
        ),
    ] {
        let fault = scan(&[], 4, log).remove(0);
        assert_eq!((fault.title(), fault.former_title()), (title, Some(former)));
        assert!(scan(&[former], 4, log).is_empty());
    }
}

#[test]
fn a_lock_up_is_named_for_what_was_interrupted() {
    let log = format!(
        "rcu: INFO: rcu_preempt self-detected stall on CPU\n <IRQ>\n update_process_times+0x1/0x2\n </IRQ>\n{TRACE}"
    );
    assert_eq!(titles(&log), ["RCU stall in toy_ioctl"]);
}

#[test]
fn an_oops_and_the_panic_that_it_causes_are_one_fault() {
    let log = "BUG: kernel NULL pointer dereference, address: 0\nOops: 0000 [#1]\nRIP: 0010:toy_irq+0x1/0x2\n\
               ---[ end trace 0 ]---\nKernel panic - not syncing: Fatal exception in interrupt";
    let faults = scan(&["toy_irq"], 4, log);
    assert_eq!(faults.len(), 1, "the allow list does not cover a death");
    assert_eq!(
        (faults[0].title(), faults[0].severity),
        ("BUG: kernel NULL pointer dereference in toy_irq", Severity::Fatal)
    );
    assert_eq!(faults[0].report.lines().count(), 5);
}

#[test]
fn a_report_runs_from_its_cut_line_to_its_end_and_an_allowed_one_hides_no_other() {
    let warn = |function| {
        format!(
            "------------[ cut here ]------------\nwhy\nWARNING: CPU: 0 PID: 1 at a.c:1 {function}+0x1/0x2\n---[ end trace 0 ]---\nlater\n"
        )
    };
    let faults = scan(&["in known"], 4, &(warn("known") + &warn("fresh") + &warn("fresh")));
    assert_eq!(faults.len(), 1);
    assert_eq!(faults[0].title, "WARNING in fresh");
    assert!(faults[0].report.contains("why") && !faults[0].report.contains("later"));
}

#[test]
fn the_message_of_a_warning_is_no_fault_of_its_own() {
    let (said, warning) =
        ("VFS: Busy inodes after unmount of toy", "WARNING: CPU: 0 PID: 1 at a.c:1 shut+0x1/0x2");
    assert_eq!(titles(said), ["busy inodes after an unmount"]);
    assert_eq!(
        titles(&format!("------------[ cut here ]------------\n{said}\n{warning}")),
        ["WARNING in shut"]
    );
}

#[test]
fn a_sign_is_a_fault_unless_a_report_of_its_kind_came_first() {
    let warning = "WARNING: CPU: 0 PID: 1 at a.c:1 known+0x1/0x2";
    let locks = format!("------------[ cut here ]------------\nDEBUG_LOCKS_WARN_ON(1)\n{warning}");
    let (taint, lockdep) = ("kernbed: tainted W", crate::wire::LOG_LOCKDEP_OFF);
    for (report, sign, is_fault) in [
        (warning, taint, false),
        ("WARNING: the option is deprecated", taint, true),
        ("bad: scheduling from the idle thread!\n known+0x1/0x2", taint, true),
        (warning, lockdep, true),
        (&locks, lockdep, false),
        ("WARNING: possible recursive locking detected\n known+0x1/0x2", lockdep, false),
    ] {
        assert_eq!(
            scan(&["in known"], 4, &format!("{report}\n{sign}")).len(),
            usize::from(is_fault),
            "{report}"
        );
    }
}

#[test]
fn only_the_kernel_can_report_a_fault() {
    assert!(
        scan(&[], 8, "Kernel panic - not syncing: a user wrote this\nWARNING: CPU: 0 PID: 1 at x").is_empty()
    );
    assert!(scan(&[], 6, "BUG: x[93]: segfault at 0 ip 0").is_empty());
    assert!(titles("WARNING: this mount option is deprecated").is_empty());
    assert!(titles("Spectre V2 : WARNING: Unprivileged eBPF is enabled with eIBRS on").is_empty());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_title_does_not_depend_on_numbers(cpu in 0..64u32, pid: u16, address: u64) {
        let log = format!(
            "BUG: unable to handle page fault for address: {address:016x}\nOops: 0000 [#1]\nRIP: 0010:toy+{pid:#x}/0x2\n\
             watchdog: BUG: soft lockup - CPU#{cpu} stuck for 22s! [cat:{pid}]\nRIP: 0010:spin+{pid:#x}/0x2"
        );
        prop_assert_eq!(titles(&log), ["BUG: unable to handle page fault in toy", "soft lockup in spin"]);
    }

    #[test]
    fn any_text_after_a_headline_is_still_a_fault(start in "(WARNING|BUG|UBSAN): ", rest in "\\PC{0,30}(\\+0x| in | at )\\PC{0,9}") {
        prop_assert_eq!(titles(&format!("{start}{rest}\n{TRACE}")).len(), 1);
    }
}

#[test]
fn kmemleaks_count_is_no_second_fault_after_its_objects() {
    let log = "kmemleak: unreferenced object 0xffff1 (size 16):\nkmemleak:   backtrace (crc 1):\nkmemleak:     toy_leak+0x1/0x2\n\
               ------------[ cut here ]------------\nkmemleak: 1 new suspected memory leaks (see …)";
    assert_eq!(titles(log), ["kmemleak: suspected memory leaks in toy_leak"]);
}
