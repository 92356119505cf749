//! The reports with which the kernel tells of its own bugs without a `WARNING:` or a `BUG:`.

/// Words of a report's first line, and the start of its title.
const REPORTS: [(&str, &str); 16] = [
    ("[ BUG: Invalid wait context ]", "BUG: Invalid wait context"),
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
];

/// Words of the lines before a stack that the kernel prints with nothing wrong in it.
const HARMLESS_DUMPS: [&str; 8] = [
    "invoked oom-killer",
    "allocation failure",
    "allocation failed",
    "vmalloc error",
    "FAULT_INJECTION",
    "sysrq: ",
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
