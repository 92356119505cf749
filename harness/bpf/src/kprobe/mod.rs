//! Kprobes whose perf descriptor and counters a test can get at.

mod counters;
mod tracefs;

use std::ffi::CString;
use std::fs;
use std::os::fd::AsFd;

use libbpf_rs::{Link, ProgramMut};
use nix::errno::Errno;

use self::counters::RunStats;
pub use self::counters::{Count, CountSource, Counters, KprobeQuery};
use self::tracefs::TracefsProbe;
use crate::perf::{PerfAttr, PerfEvent};
use kernbed_agent::{During, Error, Result};

pub(crate) const NO_SUCH_FUNCTION: &str = "this kernel may have no such function, or have inlined it";
/// The kernel's limit on a symbol's name, `KSYM_NAME_LEN`, less its NUL.
const MAX_SYMBOL_BYTES: usize = 511;
const PMU: &str = "/sys/bus/event_source/devices/kprobe";

/// How a kprobe is made.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum KprobeForm {
    /// As an event of the kprobe PMU, which is what libbpf does.
    Pmu,
    /// Through `kprobe_events` in tracefs, the legacy way.
    Tracefs,
}

/// A kprobe or kretprobe to be attached.
#[derive(Clone, Debug)]
#[must_use]
pub struct Kprobe {
    symbol: String,
    on_return: bool,
    form: Option<KprobeForm>,
}

impl Kprobe {
    /// A probe on entry to a kernel function.
    pub fn function(symbol: impl Into<String>) -> Self {
        Self { symbol: symbol.into(), on_return: false, form: None }
    }

    /// A probe on entry to a system call, such as `"getpgid"`.
    pub fn syscall(name: &str) -> Self {
        Self::function(crate::kallsyms::syscall_entry(name))
    }

    /// Makes it a kretprobe.
    pub fn on_return(self) -> Self {
        Self { on_return: true, ..self }
    }

    /// Fixes the form. By default it is the PMU's, unless on this kernel only tracefs counts misses.
    pub fn form(self, form: KprobeForm) -> Self {
        Self { form: Some(form), ..self }
    }

    /// Attaches `program`, which then runs for every process.
    #[track_caller]
    pub fn attach(&self, program: &ProgramMut) -> Result<AttachedKprobe> {
        let attached = match self.form {
            Some(form) => self.attach_as(form, program),
            None => match self.attach_as(KprobeForm::Pmu, program) {
                Ok(probe) if probe.counters().is_ok_and(|counters| counters.misses.is_some()) => Ok(probe),
                Ok(probe) if crate::sys::tracefs().is_none() => Ok(probe),
                Ok(probe) => {
                    drop(probe);
                    self.attach_as(KprobeForm::Tracefs, program)
                }
                Err(error) => Err(error),
            },
        };
        attached.during(self.describe()).map_err(|error| error.meaning(libc::ENOENT, NO_SUCH_FUNCTION))
    }

    /// A name that the kernel would cut, or that would say more to tracefs than a name, is refused.
    fn check_symbol(&self) -> Result<()> {
        let plain = self.symbol.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
        if !plain || !(1..=MAX_SYMBOL_BYTES).contains(&self.symbol.len()) {
            return Err(Errno::EINVAL).during("that cannot be a symbol's name");
        }
        Ok(())
    }

    fn attach_as(&self, form: KprobeForm, program: &ProgramMut) -> Result<AttachedKprobe> {
        self.check_symbol()?;
        let probe = (form == KprobeForm::Tracefs)
            .then(|| TracefsProbe::create(&self.symbol, self.on_return))
            .transpose()?;
        let event = match &probe {
            Some(probe) => {
                PerfAttr::new(libbpf_rs::libbpf_sys::PERF_TYPE_TRACEPOINT, probe.id()?).open_for(-1, 0)?
            }
            None => self.open_pmu_event()?,
        };
        let stats = RunStats::start(program.as_fd())?;
        Ok(AttachedKprobe { link: event.attach(program)?, event, probe, stats })
    }

    /// Makes the probe as an event of the kprobe PMU, with no program.
    #[track_caller]
    pub fn open(&self) -> Result<PerfEvent> {
        self.check_symbol().and_then(|()| self.open_pmu_event()).during(self.describe())
    }

    fn describe(&self) -> String {
        let kind = if self.on_return { "kretprobe" } else { "kprobe" };
        format!("{kind} on {:.80}", self.symbol.escape_debug().to_string())
    }

    fn open_pmu_event(&self) -> Result<PerfEvent> {
        // The files hold `6`, and `config:0`.
        let number = |file: &str| -> Result<u32> {
            let text = fs::read_to_string(format!("{PMU}/{file}"))
                .during("reading the kprobe PMU (is CONFIG_KPROBE_EVENTS set?)")?;
            text.trim()
                .trim_start_matches("config:")
                .parse()
                .map_err(|_| Error::msg(format_args!("{PMU}/{file} holds {text:?}")))
        };
        let mut attr =
            PerfAttr::new(number("type")?, u64::from(self.on_return) << number("format/retprobe")?);
        let symbol = CString::new(&self.symbol[..])?;
        attr.0.__bindgen_anon_3.kprobe_func = symbol.as_ptr().expose_provenance() as u64;
        attr.open_for(-1, 0)
    }
}

/// A probe that runs a program. Dropping it removes the probe from the kernel.
///
/// While it lives, the kernel's statistics of BPF runs are on.
#[derive(Debug)]
#[must_use = "dropping this removes the probe"]
pub struct AttachedKprobe {
    // In the order in which they must go: tracefs keeps a probe that an event still uses.
    link: Link,
    event: PerfEvent,
    probe: Option<TracefsProbe>,
    stats: RunStats,
}

impl AttachedKprobe {
    /// How it was made.
    pub fn form(&self) -> KprobeForm {
        if self.probe.is_some() { KprobeForm::Tracefs } else { KprobeForm::Pmu }
    }

    /// The perf event behind it.
    pub fn event(&self) -> &PerfEvent {
        &self.event
    }
}
