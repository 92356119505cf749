//! Sees to it that a CPU which spins with its interrupts off can be found out.

use std::fs;
use std::path::Path;

/// The host sends an NMI to a guest that does not answer, and the panic then shows where the CPU is.
///
/// With a PMU, a test of perf can cause stray NMIs, so none may panic. The kernel's own detector stays off there, as
/// Linux has it in any guest, where a busy host gives it false alarms.
pub fn let_the_host_interrupt() {
    let has_pmu =
        ["cpu", "cpu_core"].iter().any(|name| Path::new("/sys/bus/event_source/devices").join(name).exists());
    let arguments = fs::read_to_string("/proc/cmdline").unwrap_or_default();
    if !has_pmu && !arguments.contains("unknown_nmi_panic") {
        // A kernel may not have the setting.
        let _ = fs::write("/proc/sys/kernel/unknown_nmi_panic", "1");
    }
}
