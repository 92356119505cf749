//! Runs one suite's process to its end, or to the user's Ctrl-C, and reads its results.

use std::ffi::OsStr;
use std::io::IsTerminal;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use kernbed_results::{Run, UNFINISHED};
use kernbed_vm::internal::{Cache, Context, Tethered, progress};
use kernbed_vm::{Error, Result};

use super::{Driver, Prepared};

/// What would make the process run other tests, or in another way, than it is told to.
const OVERRIDES: [&str; 7] = [
    "KERNBED_ARGS",
    "KERNBED_NO_VM",
    "KERNBED_REPORT_DIR",
    "NEXTEST",
    "RUST_TEST_NOCAPTURE",
    "RUST_TEST_THREADS",
    "INSTA_UPDATE",
];

struct Interrupts {
    /// No suite is running, so a signal has nothing to wait for.
    idle: Arc<AtomicBool>,
    caught: Arc<AtomicUsize>,
}

static INTERRUPTS: LazyLock<Interrupts> = LazyLock::new(|| {
    let interrupts = Interrupts { idle: Arc::new(true.into()), caught: Arc::default() };
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP]
        .into_iter()
        .filter(|signal| !crate::run::is_ignored(*signal))
    {
        let _ = signal_hook::flag::register_conditional_default(signal, interrupts.idle.clone());
        let _ = signal_hook::flag::register_usize(signal, interrupts.caught.clone(), signal as usize);
    }
    interrupts
});

/// The signal that has asked for the work to end with its reports whole.
pub fn interruption() -> Option<i32> {
    Some(INTERRUPTS.caught.load(Ordering::SeqCst) as i32).filter(|signal| *signal != 0)
}

impl Driver {
    pub(super) fn execute(
        &self,
        prepared: &Prepared,
        kernel: Option<&OsStr>,
        on: &str,
        words: Vec<String>,
    ) -> Result<Run> {
        if interruption().is_some() {
            return Err(Error::infrastructure("interrupted"));
        }
        let scratch = Cache::open(&self.settings.vm)?.stage()?;
        // Not that folder itself, whose lock is ours.
        let reports = scratch.path().join("reports");
        let mut command = Command::new(&prepared.program);
        command.args(&prepared.before).args(words).arg("--report-dir").arg(&reports);
        let mut flags = self.flags.vm.made_absolute();
        (flags.kernel, flags.config) = (
            kernel.map(Into::into).into_iter().collect(),
            Some(self.settings.file.clone().unwrap_or("/dev/null".into())),
        );
        command
            .args(flags.words())
            .args(&prepared.after)
            .current_dir(&prepared.dir)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        OVERRIDES.iter().for_each(|name| _ = command.env_remove(name));
        for name in ["KERNBED_CACHE", "KERNBED_QEMU"] {
            let relative =
                std::env::var(name).ok().filter(|path| name == "KERNBED_CACHE" || path.contains('/'));
            command.envs(relative.and_then(|path| std::path::absolute(path).ok()).map(|path| (name, path)));
        }
        command.envs(prepared.from_cargo.then_some(("CARGO_MANIFEST_DIR", &prepared.dir)));

        let _spinner = std::io::stderr()
            .is_terminal()
            .then(|| progress(format_args!("{} on {on}", prepared.name), None));
        let mut child = Tethered::spawn(command, Vec::new(), libc::SIGKILL)
            .cannot(format_args!("run {}", prepared.program.display()))?;
        INTERRUPTS.idle.store(false, Ordering::SeqCst);
        let status = loop {
            if let Some(status) = child.wait_for(Duration::from_millis(100)) {
                break status;
            }
            if let Some(signal) = interruption().filter(|_| !INTERRUPTS.idle.swap(true, Ordering::SeqCst)) {
                child.signal(signal);
            }
        };
        INTERRUPTS.idle.store(true, Ordering::SeqCst);

        let (said, run) = (
            child.stderr(),
            kernbed_results::read(&reports.join("results.json"))
                .ok()
                .and_then(|mut results| results.runs.pop()),
        );
        // What a suite could not build, it goes on without.
        said.lines()
            .skip_while(|line| !line.starts_with("kernbed: going on without"))
            .take(12)
            .for_each(|line| eprintln!("{line}"));
        let cause = || said.split_once("error: ").map_or(&said[..], |(_, cause)| cause).to_owned();
        match run {
            Some(run) if run.error.as_deref() != Some(UNFINISHED) && (status.success() || run.failed()) => {
                Ok(run)
            }
            _ => Err(Error::infrastructure(format_args!("its runner ended without results ({status})"))
                .detail(cause())),
        }
    }
}
