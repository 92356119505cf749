//! The reports with which the kernel tells of its own bugs without a `WARNING:` or a `BUG:`.
//!
//! They were found in the core, `mm`, `lib`, `net` and x86 code of Linux 6.1, 6.12 and 7.3, and in the traps and
//! the JIT of arm64 in 6.12, among the messages that come before a stack or a taint, or that speak of a bug, a leak,
//! corruption or an underflow. Those that firmware, a full memory or a busy host can cause are left out.

/// Words of a report's first line, and the start of its title.
const REPORTS: &[(&str, &str)] = &[
    ("pagealloc: memory corruption", "pagealloc: memory corruption"),
    ("pagealloc: single bit error", "pagealloc: memory corruption"),
    ("Slab corruption (", "slab corruption"),
    ("slab error in ", "slab corruption"),
    ("Unexpected gfp: ", "unexpected allocation flags"),
    ("bad: scheduling from the idle thread", "scheduling from the idle thread"),
    ("huh, entered softirq ", "a softirq changed the preempt count"),
    ("schedule_timeout: wrong timeout", "negative timeout"),
    (": nobody cared (try booting", "unhandled interrupt"),
    (": bogus return value ", "an interrupt handler returned nonsense"),
    ("object, something is seriously wrong", "misused kobject"),
    ("iounmap: bad address", "iounmap of a bad address"),
    ("NEIGH: BUG, double timer add", "a neighbour's timer was added twice"),
    ("Destroying alive neighbour", "a live neighbour was destroyed"),
    ("Attempt to release ", "a live socket was released"),
    ("Bug in ip_route_input_slow()", "a route has no input function"),
    ("BPF private stack overflow/underflow", "a BPF program overran its private stack"),
    (" gen bug", "the BPF JIT made wrong code"),
    (" extable bug", "the BPF JIT made wrong code"),
    ("bpf_jit: fatal ", "the BPF JIT made wrong code"),
    ("multi-func JIT bug ", "the BPF JIT made wrong code"),
    ("PROLOGUE_OFFSET = ", "the BPF JIT made wrong code"),
    ("Unexpected kernel single-step exception", "an unexpected single step"),
    ("psi: task underflow!", "psi lost count of its tasks"),
    ("psi: inconsistent task state!", "psi lost count of its tasks"),
    ("(): percpu_ref underflow", "percpu_ref underflow"),
    ("Runtime PM usage count underflow!", "runtime PM count underflow"),
    ("(): Double-freed CB ", "an RCU callback was queued twice"),
    ("Leaked locks on dev=", "leaked file locks"),
    (" lock on dev=0x", "leaked file locks"),
    ("VFS: Busy inodes after unmount", "busy inodes after an unmount"),
    ("VFS: Close: file count is 0", "a file was closed twice"),
    (": bad pgd ", "a bad page table entry"),
    (": bad p4d ", "a bad page table entry"),
    (": bad pud ", "a bad page table entry"),
    (": bad pmd ", "a bad page table entry"),
    ("Bad swap file entry ", "a bad swap entry"),
    ("Bad swap offset entry ", "a bad swap entry"),
    ("PAGETABLE BUG #", "a page table was not set"),
    ("init suspiciously returned", "a module's init returned a positive number"),
];

/// Words of the lines before a stack that the kernel prints with nothing wrong in it.
const HARMLESS_DUMPS: [&str; 9] = [
    "invoked oom-killer",
    "allocation failure",
    "allocation failed",
    "vmalloc error",
    "FAULT_INJECTION",
    "sysrq: ",
    // A process can cause this, by reading the memory of one that uses userfaultfd.
    "FAULT_FLAG_ALLOW_RETRY missing",
    "NMI backtrace",
    // The dump of one task among many, as SysRq and sched_ext print them.
    " state:",
];

pub fn label_of(line: &str) -> Option<&'static str> {
    REPORTS.iter().find(|(words, _)| line.contains(words)).map(|(_, label)| *label)
}

pub fn explains_a_dump(line: &str) -> bool {
    HARMLESS_DUMPS.iter().any(|words| line.contains(words))
}
