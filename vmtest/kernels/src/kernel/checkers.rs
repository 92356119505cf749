//! The parts of a kernel that look for its own bugs.

use super::KernelConfig;

/// The option of each, and its name.
const BUILT_IN: [(&str, &str); 8] = [
    ("KASAN", "KASAN"),
    ("UBSAN", "UBSAN"),
    ("PROVE_LOCKING", "lockdep"),
    ("DEBUG_ATOMIC_SLEEP", "sleep in atomic context"),
    ("DEBUG_LIST", "list debugging"),
    ("DEBUG_OBJECTS", "object debugging"),
    ("DETECT_HUNG_TASK", "hung tasks"),
    ("DEBUG_KMEMLEAK", "kmemleak"),
];

/// The option of each that is off until the boot turns it on, and the argument which does.
const AT_BOOT: [(&str, &str); 6] = [
    ("SLUB_DEBUG", "slub_debug=FZPU"),
    ("KFENCE", "kfence.sample_interval=1"),
    ("PAGE_POISONING", "page_poison=1"),
    ("DEBUG_PAGEALLOC", "debug_pagealloc=on"),
    ("PAGE_TABLE_CHECK", "page_table_check=on"),
    ("DEBUG_KMEMLEAK_DEFAULT_OFF", "kmemleak=on"),
];

/// Those that are at work in a kernel of this `config`.
pub fn names(config: &KernelConfig) -> Vec<&'static str> {
    let is_on =
        |option: &str| config.get(option).is_some() && config.get(&format!("{option}_DEFAULT_OFF")).is_none();
    BUILT_IN.into_iter().filter(|(option, _)| is_on(option)).map(|(_, name)| name).collect()
}

/// Those that turn on more. A kernel whose `config` is not known gets them all.
pub fn boot_arguments(config: Option<&KernelConfig>) -> Vec<&'static str> {
    let has = |option| config.is_none_or(|config| config.get(option).is_some());
    // KASAN finds all that the first four do, and at the very line.
    let of_use = if config.is_some() && has("KASAN") { &AT_BOOT[4..] } else { &AT_BOOT };
    of_use.iter().filter(|(option, _)| has(option)).map(|(_, argument)| *argument).collect()
}
