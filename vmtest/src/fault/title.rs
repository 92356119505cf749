//! Names a report by the first function in it that says where the fault lies.

use kernbed_kernels::arch::ReportWording;

use super::headline::{Class, Headline, Severity, symbol_in};
use crate::kmsg::Line;

/// Functions that lock, wait, copy or check on behalf of the one at fault, by how their names
/// start once leading underscores are gone.
#[rustfmt::skip]
const HELPERS: &[&str] = &[
    "lock_acquire", "lock_release", "lockdep_", "raw_spin_", "raw_read_", "raw_write_", "do_raw_", "queued_",
    "mutex_lock", "might_", "delay_", "udelay", "const_udelay", "ktime_get", "sched_clock", "preempt_count_",
    "memcpy", "memmove", "memset", "memcmp", "strlen", "strcmp", "refcount_warn", "list_add_valid",
    "list_del_entry_valid", "fortify_", "kasan_", "asan_",
];

/// Those that make a report or switch tasks. In a call trace they stand above the one at fault,
/// but when the kernel points at one of them, as at the verifier's `check_…`, it is the one.
#[rustfmt::skip]
const REPORTERS: &[&str] = &[
    "dump_", "show_", "print_", "report_", "warn", "handle_bug", "exc_", "asm_", "sysvec_", "nmi_", "panic",
    "kfence_", "kmsan_", "kcsan_", "ubsan_", "check_", "object_err", "slab_err", "validate_chain", "mark_lock",
    "register_lock_class", "assign_lock_key", "rwsem_", "down", "schedule", "preempt_", "context_switch",
    "io_schedule", "wait_for_", "msleep", "rcu_", "irqentry_",
];

/// More helpers, after which the first release named a fault.
#[rustfmt::skip]
const LATER_HELPERS: &[&str] = &[
    "debug_print_object", "debug_object_", "debug_check_no_obj_freed", "skb_panic", "skb_over_panic",
    "skb_under_panic", "skb_put", "skb_push", "usercopy_abort", "rust_helper_BUG", "rust_begin_unwind",
    "rustc::rust_begin_unwind", "core::", "<core::",
    // These hand an object to the checks of debug objects, and of the allocator.
    "kfree", "kvfree", "vfree", "kmem_cache_free", "mod_timer", "init_timer", "timer_init", "queue_work", "init_work",
    "call_rcu",
    // These may sleep.
    "kmalloc", "kvmalloc", "kmem_cache_alloc", "alloc_pages",
];

/// These stand first in the stack of a leak.
#[rustfmt::skip]
const ALLOCATORS: &[&str] = &[
    "kmemleak_", "kmalloc", "kzalloc", "kcalloc", "krealloc", "kvmalloc", "kmem_cache_alloc", "kmemdup", "kstrdup",
    "vmalloc", "vzalloc", "slab_", "pcpu_alloc", "do_kmalloc",
];

/// The starts of labels whose rest, and any stack after them, are of chance.
const WHOLE_TITLES: &[&str] = &[
    "BUG: Bad rss-counter state",
    "BUG: non-zero pgtables_bytes",
    "BUG: workqueue lockup",
    "pagealloc: memory corruption",
];

pub struct Titles {
    pub current: String,
    /// What the first release called it, where that differs. Users' lists may still have that.
    pub former: Option<String>,
}

struct Frame {
    name: String,
    /// The report points at it, where others only appear in a call trace.
    pointed_at: bool,
    in_interrupt: bool,
}

impl Frame {
    fn is_one_of(&self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.name.trim_start_matches('_').starts_with(start))
    }

    fn is_telling(&self, wording: &ReportWording) -> bool {
        let is_helper = self.is_one_of(HELPERS) || self.is_one_of(wording.helpers);
        !is_helper && (self.pointed_at || !self.is_one_of(REPORTERS))
    }

    /// The symbol of a Rust function holds a hash that changes from build to build.
    fn demangled(self) -> Self {
        Self { name: format!("{:#}", rustc_demangle::demangle(&self.name)), ..self }
    }

    /// A system call is several functions, and the architecture and the compiler choose which of them holds its code.
    fn with_plain_system_call(self, wording: &ReportWording) -> Self {
        let mut plain = [wording.syscall_prefix, "__se_", "__do_"]
            .into_iter()
            .filter_map(|it| self.name.strip_prefix(it));
        match plain.find(|name| name.starts_with("sys_")) {
            Some(name) => Self { name: name.into(), ..self },
            None => self,
        }
    }
}

/// `lines` starts with the headline.
pub fn compose(headline: &Headline, lines: &[Line], wording: &ReportWording) -> Titles {
    let mut frames = if headline.has_place { frames(headline, lines, wording) } else { Vec::new() };
    let is_impossible =
        wording.impossible_address.is_some_and(|words| lines.iter().any(|line| line.text.ends_with(words)));
    let label = if is_impossible { "general protection fault" } else { &headline.label };
    let title = |frame: Option<&Frame>| match frame {
        Some(frame) => format!("{label} in {}", frame.name),
        None => label.to_owned(),
    };
    if headline.class == Class::Leak {
        let caller = frames.iter().find(|frame| !frame.is_one_of(ALLOCATORS));
        return Titles { current: title(caller), former: caller.map(|_| headline.label.clone()) };
    }
    let mut tasks_first: Vec<_> = frames.iter().collect();
    tasks_first.sort_by_key(|frame| frame.in_interrupt);
    let former =
        title(tasks_first.iter().find(|frame| frame.is_telling(wording)).or(tasks_first.first()).copied());

    // A watchdog reports from an interrupt, and what it has interrupted is at fault.
    if headline.severity == Severity::LockUp || headline.class == Class::RcuStall {
        frames.sort_by_key(|frame| frame.in_interrupt);
    }
    let frames: Vec<_> =
        frames.into_iter().map(|frame| frame.demangled().with_plain_system_call(wording)).collect();
    let is_at_fault = |frame: &&Frame| {
        frame.is_telling(wording) && !frame.is_one_of(LATER_HELPERS) && frame.name != "__delay"
    };
    let current = match WHOLE_TITLES.iter().find(|whole| headline.label.starts_with(**whole)) {
        Some(whole) => (*whole).to_owned(),
        None => title(frames.iter().find(is_at_fault).or(frames.first())),
    };
    Titles { former: Some(former).filter(|former| *former != current && !headline.is_unmarked), current }
}

/// The functions that the report names, in its order.
fn frames(headline: &Headline, lines: &[Line], wording: &ReportWording) -> Vec<Frame> {
    let named = headline.function.clone().map(|name| Frame { name, pointed_at: true, in_interrupt: false });
    let (mut frames, mut in_interrupt) = (Vec::from_iter(named), false);
    let mut stack_start = frames.len();
    for text in lines.iter().skip(1).map(|line| line.text.trim_start_matches("kmemleak:").trim()) {
        // Some versions of kmemleak put each frame's address first.
        let text = text
            .strip_prefix("[<")
            .and_then(|rest| rest.split_once(">] "))
            .filter(|_| headline.class == Class::Leak)
            .map_or(text, |(_, frame)| frame);
        in_interrupt =
            ["<IRQ>", "<NMI>"].contains(&text) || in_interrupt && !["</IRQ>", "</NMI>"].contains(&text);
        let pointed_at = text.starts_with(wording.program_counter);
        let is_caller = wording.return_address.is_some_and(|start| text.starts_with(start));
        let is_frame =
            pointed_at || is_caller || text.split(' ').next().is_some_and(|word| word.contains("+0x"));
        if text == "Call trace:" {
            stack_start = frames.len();
        } else if wording.interrupt_entry.is_some() && symbol_in(text).as_deref() == wording.interrupt_entry {
            frames[stack_start..].iter_mut().for_each(|frame| frame.in_interrupt = true);
        }
        frames.extend(symbol_in(text).filter(|_| is_frame).map(|name| Frame {
            name,
            pointed_at,
            in_interrupt,
        }));
    }
    frames
}
