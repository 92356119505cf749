//! Names a report by the first function in it that says where the fault lies.

use super::headline::{Headline, symbol_in};
use crate::kmsg::Line;

/// Functions that report, wait, lock or copy on behalf of the one at fault, by how their names
/// start once leading underscores are gone.
const BYSTANDERS: &[&str] = &[
    "dump_",
    "show_",
    "print_",
    "report_",
    "warn",
    "handle_bug",
    "exc_",
    "asm_",
    "sysvec_",
    "nmi_",
    "panic",
    "kasan_",
    "asan_",
    "kfence_",
    "kmsan_",
    "kcsan_",
    "ubsan_",
    "check_",
    "object_err",
    "slab_err",
    "fortify_",
    "lock_",
    "lockdep_",
    "validate_chain",
    "mark_lock",
    "register_lock_class",
    "assign_lock_key",
    "raw_spin_",
    "raw_read_",
    "raw_write_",
    "do_raw_",
    "queued_",
    "native_",
    "pv_",
    "mutex_lock",
    "rwsem_",
    "down",
    "might_",
    "schedule",
    "preempt_",
    "context_switch",
    "io_schedule",
    "wait_for_",
    "msleep",
    "delay_",
    "udelay",
    "const_udelay",
    "read_tsc",
    "ktime_get",
    "kvm_clock_",
    "sched_clock",
    "rcu_",
    "irqentry_",
    "memcpy",
    "memmove",
    "memset",
    "memcmp",
    "strlen",
    "strcmp",
    "refcount_warn",
    "list_add_valid",
    "list_del_entry_valid",
    "x86_indirect_",
    "x86_return_",
    "srso_",
    "its_",
];

/// `lines` starts with the headline.
pub fn compose(headline: &Headline, lines: &[Line]) -> String {
    let mut interrupt = false;
    let frames = lines.iter().skip(1).map(|line| line.text.trim()).filter_map(|text| {
        // What runs in an interrupt is usually the detector, not what it detected.
        interrupt = ["<IRQ>", "<NMI>"].contains(&text) || interrupt && !["</IRQ>", "</NMI>"].contains(&text);
        let is_frame = text.starts_with("RIP: ") || text.split(' ').next()?.contains("+0x");
        Some((interrupt, symbol_in(text).filter(|_| is_frame)?))
    });
    let mut frames: Vec<_> =
        headline.function.clone().map(|function| (false, function)).into_iter().chain(frames).collect();
    frames.sort_by_key(|(interrupt, _)| *interrupt);
    let telling =
        |name: &&String| !BYSTANDERS.iter().any(|start| name.trim_start_matches('_').starts_with(start));
    let names = || frames.iter().map(|(_, name)| name);
    match names().find(telling).or(names().next()).filter(|_| headline.has_place) {
        Some(function) => format!("{} in {function}", headline.label),
        None => headline.label.clone(),
    }
}
