//! Test binaries of kernbed's first release, which have no notes and speak no stable protocol.
//!
//! Only such a binary's own runner can drive its agent. So it alone is run on the host, with the flags
//! and the keys that its release has, and its output and its `results.json` are turned into events.
//! Nothing outside this file knows how.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::SyncSender;
use std::time::Duration;
use std::{fs, thread};

use kernbed_kernels::cache::Cache;
use kernbed_kernels::child::{self, Tethered};
use kernbed_kernels::{Recipe, Share};
use kernbed_messages::{Context, Error, Result};
use kernbed_results::{Abort, AbortKind, Event, Outcome, Run, Status, Test, UNFINISHED};
use kernbed_vm::Vm;
use serde::Deserialize;
use serde_json::json;

use super::prepare::Prepared;
use crate::error::RunError;
use crate::events::Events;
use crate::interrupts;
use crate::options::GateOptions;
use crate::settings::{TestSettings, VmFlags};
use crate::suite::set_env;

#[derive(Clone)]
pub struct FirstReleaseBinary {
    path: PathBuf,
}

impl FirstReleaseBinary {
    /// Told by its bytes, as another kind of program would run its tests on the host if it were asked.
    pub(super) fn recognise(path: &Path) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        let has = |text: &str| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
        // An ordinary test binary that depends on kernbed may have our flag too.
        let is_ours = has("--kernbed-agent=") && !has("RUST_TEST_SHUFFLE_SEED");
        is_ours.then(|| Self { path: path.into() })
    }

    /// Adds the options and the modules that its tests require.
    pub(super) fn add_requirements(&self, recipe: &mut Recipe) -> Result<()> {
        let mut command = Command::new(&self.path);
        command.arg("--list-requirements").env_remove("KERNBED_ARGS");
        let listed = child::run(command, || {}).and_then(|text| Ok(serde_json::from_str(&text)?));
        let [options, modules]: [Vec<String>; 2] =
            listed.cannot(format_args!("ask {} what it requires", self.path.display()))?;
        recipe.options.extend(options);
        recipe.modules.extend(modules);
        Ok(())
    }

    /// Begins to run it on the kernel of `vm`, which `gate_flags` have shaped.
    pub fn start(
        &self,
        prepared: &Prepared,
        gate: &GateOptions,
        gate_flags: &VmFlags,
        vm: &Vm,
        tests: &TestSettings,
    ) -> Events {
        let planned = Run { suite: prepared.name.clone(), ..Run::default() };
        let launch = Launch {
            binary: self.path.clone(),
            prepared: prepared.clone(),
            gate: gate.clone(),
            overriding: gate_flags.overriding_words(),
            vm: vm.clone(),
            tests: tests.clone(),
        };
        Events::produce_to_the_end(planned, move |events| {
            let run = launch.run(events).map_err(RunError::from)?;
            replay(run, events)
        })
    }
}

struct Launch {
    binary: PathBuf,
    prepared: Prepared,
    gate: GateOptions,
    /// The gate's flags that must beat the suite's own, which the settings file would not.
    overriding: Vec<String>,
    vm: Vm,
    tests: TestSettings,
}

fn is_folder_of_source(module: &Path) -> bool {
    kernbed_vm::internal::is_module_file(&module.to_string_lossy()) && module.is_dir()
}

impl Launch {
    fn run(&self, events: &SyncSender<Event>) -> Result<Run> {
        let kernel = self.vm.resolve_kernel()?;
        let vm = &self.vm;
        let newer_features = [
            ("another architecture", kernel.arch().name != "x86_64"),
            ("another root", vm.root.is_some()),
            ("9p", kernel.check(vm.share)?.or(vm.share) == Some(Share::NineP)),
            ("disks", !vm.disks.is_empty()),
            ("NUMA nodes", vm.numa_nodes > 1),
            ("headers", vm.headers),
            ("symbols", vm.symbols),
            ("dumps", vm.dump.is_some()),
            ("a module's source", vm.modules.iter().any(|(name, _)| is_folder_of_source(name.as_ref()))),
        ];
        if let Some((feature, _)) = newer_features.iter().find(|(_, is_wanted)| *is_wanted) {
            return Err(Error::infrastructure(format_args!(
                "a test binary of the first release knows nothing of {feature}"
            ))
            .help("build it again with this kernbed"));
        }
        let scratch = Cache::open(&self.vm.cache)?.stage()?;
        // The reports go in a folder of their own, since the binary locks it, as we have this one.
        let [settings, known_failures, reports] =
            ["kernbed.toml", "known-failures", "reports"].map(|name| scratch.path().join(name));
        fs::write(&settings, self.settings())
            .and_then(|()| fs::write(&known_failures, self.gate.known_failures.join("\n")))
            .cannot("write to the cache")?;

        let mut command = Command::new(&self.binary);
        command.args(&self.prepared.flags).args(&self.overriding).args(self.flags()).arg("--format=json");
        command.arg("-k").arg(kernel.dir()).arg("--config").arg(&settings).arg("--report-dir").arg(&reports);
        command.arg(format!("--known-failure=@{}", known_failures.display()));
        set_env(&mut command, &self.prepared.env);
        // These have had their effect on the settings, and would beat the file.
        for name in ["KERNBED_ACCEL", "KERNBED_CACHE", "KERNBED_QEMU"] {
            command.env_remove(name);
        }
        let running = format!("run {}", self.binary.display());
        let (output, writer) = std::io::pipe().cannot(&running)?;
        command.current_dir(&self.prepared.dir).stdin(Stdio::null()).stdout(writer);
        let mut child = Tethered::spawn(command, Vec::new(), libc::SIGKILL).cannot(&running)?;

        let results = reports.join("results.json");
        let status = thread::scope(|scope| {
            scope.spawn(|| follow(output, &results, events));
            wait_and_forward_interruption(&mut child)
        });
        let is_whole =
            |run: &Run| run.error.as_deref() != Some(UNFINISHED) && (status.success() || run.failed());
        let Some(run) = read_run(&results).filter(is_whole) else {
            let said = child.stderr();
            return Err(Error::infrastructure(format_args!("its runner ended without results ({status})"))
                .detail(said.split_once("error: ").map_or(&said[..], |(_, cause)| cause)));
        };
        if run.accelerator.is_some() && run.kernel.sha256 != kernel.sha256() {
            return Err(Error::infrastructure(format_args!(
                "it ran on another kernel, {}",
                run.kernel.release
            )));
        }
        Ok(run)
    }

    fn flags(&self) -> Vec<String> {
        let GateOptions { allow, deny, retries, repeat, fail_fast, jobs, timeout, shard, .. } = &self.gate;
        // It runs in another folder.
        let absolute =
            |list: &String| match list.strip_prefix('@').and_then(|file| std::path::absolute(file).ok()) {
                Some(file) => format!("@{}", file.display()),
                None => list.clone(),
            };
        let mut flags = vec![format!("--retries={retries}")];
        flags.extend(allow.iter().map(|list| format!("--allow={}", absolute(list))));
        flags.extend(deny.iter().map(|list| format!("--deny={}", absolute(list))));
        flags.extend(repeat.map(|count| format!("--repeat={count}")));
        flags.extend(jobs.map(|count| format!("--jobs={count}")));
        flags.extend(timeout.map(|limit| format!("--timeout={}", limit.as_secs_f64())));
        flags.extend(shard.map(|(index, count)| format!("--shard={index}/{count}")));
        if *fail_fast {
            flags.push("--fail-fast".into());
        }
        flags
    }

    /// A `kernbed.toml` with the keys of the first release alone, as that refuses any other.
    fn settings(&self) -> String {
        let Self { vm, tests, .. } = self;
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or(path.into()).display().to_string();
        let name_or_path = |name: &Path| match name.to_string_lossy() {
            text if kernbed_vm::internal::is_module_file(&text) => absolute(name),
            text => text.into_owned(),
        };
        let modules = vm
            .modules
            .iter()
            .map(|(name, parameters)| format!("{} {parameters}", name_or_path(name.as_ref())));
        let keys = [
            ("vm.accel", json!(vm.accel.to_string())),
            ("vm.qemu", json!(vm.qemu.as_deref().map(name_or_path))),
            ("vm.cpus", json!(vm.cpus)),
            ("vm.memory", json!(vm.memory_mib)),
            ("vm.rw", vm.writable.iter().map(|dir| absolute(dir)).collect()),
            ("vm.net", json!(vm.network)),
            ("vm.cold", json!(vm.cold)),
            ("vm.modules", modules.collect()),
            ("vm.kernel-args", json!(vm.kernel_args)),
            ("vm.qemu-args", vm.qemu_args.iter().map(|arg| arg.to_string_lossy()).collect()),
            ("vm.allow-faults", json!(vm.allowed_faults)),
            ("vm.boot-timeout", json!(vm.boot_timeout.as_secs_f64())),
            ("tests.timeout", json!(tests.timeout.map(|limit| limit.as_secs_f64()))),
            ("tests.settle", json!(tests.settle.map(|time| time.as_secs_f64()))),
            ("tests.jobs", json!(tests.jobs)),
            ("cache.dir", json!(vm.cache.dir.as_deref().map(absolute))),
            ("cache.limit", json!(vm.cache.limit_mib)),
        ];
        // TOML writes strings, numbers and lists as JSON does.
        keys.iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| format!("{key} = {value}\n"))
            .collect()
    }
}

/// When it is interrupted, it writes its results before it ends.
fn wait_and_forward_interruption(child: &mut Tethered) -> ExitStatus {
    let mut has_forwarded = false;
    loop {
        if let Some(status) = child.wait_for(Duration::from_millis(100)) {
            return status;
        }
        if let Some(Abort { kind: AbortKind::Interrupted(signal), .. }) = interrupts::caught()
            && !has_forwarded
        {
            child.signal(signal);
            has_forwarded = true;
        }
    }
}

fn read_run(file: &Path) -> Option<Run> {
    kernbed_results::read(file).ok()?.runs.pop()
}

/// Tells of each test that ends, by libtest's lines of JSON. The verdicts themselves come with `results`.
fn follow(output: std::io::PipeReader, results: &Path, events: &SyncSender<Event>) {
    #[derive(Deserialize)]
    struct TestLine {
        name: String,
        event: String,
    }
    let mut planned: Option<Vec<Test>> = None;
    let mut ended = 0;
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        let Ok(TestLine { name, event }) = serde_json::from_str(&line) else { continue };
        // The binary has written its plan before its first line.
        let tests = planned.get_or_insert_with(|| {
            let run = Run { error: None, ..read_run(results).unwrap_or_default() };
            let tests = run.tests.clone();
            let _ = events.send(Event::Planned(run.into()));
            tests
        });
        let status = match &event[..] {
            "ok" => Status::Pass,
            "ignored" => Status::Skip,
            "failed" => Status::Fail,
            _ => continue,
        };
        if let Some(test) = tests.get(ended).filter(|test| test.name == name) {
            let test = Test { name, number: test.number, status, ..Test::default() };
            let _ = events.send(Event::Ended { index: ended, test: test.into() });
            ended += 1;
        }
    }
}

/// Gives the events that lead to `run`.
fn replay(mut run: Run, events: &SyncSender<Event>) -> Result<(), Abort> {
    let (error, tests) = (run.error.take(), run.tests.clone());
    run.faults.retain(|fault| fault.owner.is_none());
    let _ = events.send(Event::Planned(run.into()));
    for (index, test) in tests.into_iter().enumerate() {
        let outcome = Outcome { tests: vec![test], left_out: Vec::new() };
        let _ = events.send(Event::Decided { index, outcome: outcome.into() });
    }
    let Some(message) = error else { return Ok(()) };
    let has_nothing = message.starts_with("the selection leaves no");
    Err(Abort {
        kind: if has_nothing { AbortKind::NothingSelected } else { AbortKind::Infrastructure },
        message,
    })
}
