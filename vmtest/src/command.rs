//! A command to run in a VM, in the manner of [`std::process::Command`].

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kernbed_messages::{Context, Error, Result};

use crate::garbled::again_if_garbled;
use crate::guest::{Control, Note};
use crate::machine::Machine;
use crate::outcome::{Outcome, Output};
use crate::secrets::is_secret;
use crate::session::Session;
use crate::supervisor::{Ends, supervise};
use crate::vm::Vm;
use crate::wire::{Channel, Job};

/// Linux refuses a command line with its environment past this, whatever the stack's limit.
const MAX_COMMAND_BYTES: usize = 6 << 20;

/// Where one of a command's standard streams leads on the host.
#[derive(Debug)]
pub struct Stdio(Leads);

#[derive(Debug)]
enum Leads {
    Inherit,
    Pipe,
    Null,
    To(OwnedFd),
}

impl Stdio {
    /// To the same stream of this process.
    pub fn inherit() -> Self {
        Self(Leads::Inherit)
    }

    /// To a pipe in the [`Child`].
    pub fn piped() -> Self {
        Self(Leads::Pipe)
    }

    /// To the guest's `/dev/null`.
    pub fn null() -> Self {
        Self(Leads::Null)
    }

    /// The host's end, and for a pipe the end for the caller.
    fn open(&self, own: BorrowedFd, input: bool) -> io::Result<(Option<OwnedFd>, Option<OwnedFd>)> {
        Ok(match &self.0 {
            Leads::Inherit => (own.try_clone_to_owned().ok(), None),
            Leads::Null => (None, None),
            Leads::To(fd) => (Some(fd.try_clone()?), None),
            Leads::Pipe => {
                let (reader, writer) = io::pipe()?;
                let (reader, writer) = (Some(reader.into()), Some(writer.into()));
                if input { (reader, writer) } else { (writer, reader) }
            }
        })
    }
}

impl From<OwnedFd> for Stdio {
    fn from(fd: OwnedFd) -> Self {
        Self(Leads::To(fd))
    }
}

impl From<File> for Stdio {
    fn from(file: File) -> Self {
        OwnedFd::from(file).into()
    }
}

/// A command to run in a VM. It runs as root, in this process's folder and environment, and
/// sees the host's files. Credentials are [kept from it](Vm::expose).
#[derive(Debug)]
pub struct Command {
    argv: Vec<OsString>,
    inherit_env: bool,
    env: Vec<(OsString, Option<OsString>)>,
    cwd: Option<PathBuf>,
    stdio: [Option<Stdio>; 3],
    timeout: Option<Duration>,
    settle: Duration,
    interactive: bool,
    exact_order: bool,
    vm: Option<Vm>,
}

impl Command {
    /// `program` is looked up in the guest, in the command's own `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            argv: vec![program.as_ref().into()],
            inherit_env: true,
            env: Vec::new(),
            cwd: None,
            stdio: [None, None, None],
            timeout: None,
            settle: Duration::ZERO,
            interactive: false,
            exact_order: false,
            vm: None,
        }
    }

    /// The machine to run on. The default is `Vm::new().with_env()`.
    pub fn vm(&mut self, vm: Vm) -> &mut Self {
        self.vm = Some(vm);
        self
    }

    /// Adds an argument.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.argv.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets an environment variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.envs([(name, value)])
    }

    /// Sets environment variables.
    pub fn envs(
        &mut self,
        pairs: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Self {
        self.env.extend(
            pairs.into_iter().map(|(name, value)| (name.as_ref().into(), Some(value.as_ref().into()))),
        );
        self
    }

    /// Unsets an environment variable.
    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.env.push((name.as_ref().into(), None));
        self
    }

    /// Starts from an empty environment.
    pub fn env_clear(&mut self) -> &mut Self {
        self.inherit_env = false;
        self.env.clear();
        self
    }

    /// The folder to run in.
    pub fn current_dir(&mut self, dir: impl AsRef<Path>) -> &mut Self {
        self.cwd = Some(dir.as_ref().into());
        self
    }

    /// Where standard input comes from.
    pub fn stdin(&mut self, stdio: impl Into<Stdio>) -> &mut Self {
        self.stdio[0] = Some(stdio.into());
        self
    }

    /// Where standard output goes.
    pub fn stdout(&mut self, stdio: impl Into<Stdio>) -> &mut Self {
        self.stdio[1] = Some(stdio.into());
        self
    }

    /// Where standard error goes.
    pub fn stderr(&mut self, stdio: impl Into<Stdio>) -> &mut Self {
        self.stdio[2] = Some(stdio.into());
        self
    }

    /// Ends the VM once the command has run this long. Fetching and booting do not count.
    pub fn timeout(&mut self, limit: Duration) -> &mut Self {
        self.timeout = Some(limit);
        self
    }

    /// Watches the kernel for this long after the command has ended. Work that the command has left pending there is
    /// waited for in any case, if it is due within five seconds.
    pub fn settle(&mut self, time: Duration) -> &mut Self {
        self.settle = time;
        self
    }

    /// Hands the terminal over whole, where standard input and output are one.
    #[doc(hidden)]
    pub fn interactive(&mut self, interactive: bool) -> &mut Self {
        self.interactive = interactive;
        self
    }

    /// Has each write to standard output arrive between the same records of the kernel's log as it was
    /// made, which slows those writes. Otherwise a record may arrive ahead of the output just before it.
    #[doc(hidden)]
    pub fn exact_order(&mut self, exact: bool) -> &mut Self {
        self.exact_order = exact;
        self
    }

    /// Starts the command in a pristine kernel of `machine`, with a pipe for each of its three streams.
    #[doc(hidden)]
    pub fn start_on(&self, machine: &Machine) -> Result<Session> {
        machine.start(self.job(machine.vm())?)
    }

    /// Starts the command, and returns once it runs. Its streams are inherited by default.
    pub fn spawn(&mut self) -> Result<Child> {
        self.spawn_with([Stdio::inherit(), Stdio::inherit(), Stdio::inherit()])
    }

    /// Runs the command to its end. Its streams are inherited by default.
    pub fn status(&mut self) -> Result<Outcome> {
        self.spawn()?.wait()
    }

    /// Runs the command to its end, and collects what it writes. By default it has no input.
    pub fn output(&mut self) -> Result<Output> {
        self.spawn_with([Stdio::null(), Stdio::piped(), Stdio::piped()])?.wait_with_output()
    }

    fn spawn_with(&self, defaults: [Stdio; 3]) -> Result<Child> {
        let vm = self.vm.clone().map_or_else(|| Vm::new().with_env(), Ok)?;
        let mut job = Job { follows_the_host: true, ..self.job(&vm)? };
        let open = |index: usize, own: BorrowedFd| {
            self.stdio[index]
                .as_ref()
                .unwrap_or(&defaults[index])
                .open(own, index == 0)
                .cannot("open the command's streams")
        };
        let (stdin, stdout, stderr) =
            (open(0, io::stdin().as_fd())?, open(1, io::stdout().as_fd())?, open(2, io::stderr().as_fd())?);
        let mut ends = Ends { stdin: stdin.0, stdout: stdout.0, stderr: stderr.0 };
        ends.shape(&mut job, self.interactive);
        let (raw, timeout) = (job.stdin == Channel::Terminal, self.timeout);

        let machine = Machine::prepare(&vm)?;
        let session = again_if_garbled(|| {
            let session = machine.start(job.clone())?;
            // The command may have run for a moment, so it is started again only if it can have changed nothing.
            if vm.is_sealed() && vm.disks.is_empty() {
                session.check_flags()?;
            }
            Ok(session)
        })?;
        let control = session.control();
        let supervisor = thread::spawn(move || {
            // The guest reads its modules from the cache, so the kernel's entry must stay.
            let _machine = machine;
            supervise(session, ends, raw, timeout)
        });
        Ok(Child {
            stdin: stdin.1.map(Into::into),
            stdout: stdout.1.map(Into::into),
            stderr: stderr.1.map(Into::into),
            control,
            supervisor: Some(supervisor),
            outcome: None,
        })
    }

    /// The command as the init takes it, with a pipe for each stream.
    fn job(&self, vm: &Vm) -> Result<Job> {
        let mut env: Vec<_> = std::env::vars_os().filter(|_| self.inherit_env).collect();
        let hidden = Vec::from_iter(
            env.extract_if(.., |(name, value)| is_secret(name, value) && !vm.exposed.contains(name)),
        );
        // git refuses to run if it has the key of a setting, and no value.
        let of_git =
            hidden.into_iter().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_CONFIG_VALUE_"));
        env.extend(of_git.map(|(name, _)| (name, "".into())));
        for (name, value) in &self.env {
            env.retain(|(other, _)| other != name);
            env.extend(value.clone().map(|value| (name.clone(), value)));
        }
        let env: Vec<_> = env.into_iter().map(|(name, value)| [name, value].join(OsStr::new("="))).collect();
        let words = || self.argv.iter().chain(&env);
        if let Some(word) = words().find(|word| word.as_encoded_bytes().contains(&0)) {
            return Err(Error::usage(format_args!(
                "{word:?} holds a NUL byte, which no command can be given"
            )));
        }
        if words().map(|word| word.len() + 8).sum::<usize>() > MAX_COMMAND_BYTES {
            return Err(Error::usage("the command and its environment are longer than 6 MiB")
                .help("pass the data in a file"));
        }
        let cwd = self.cwd.as_deref().unwrap_or(Path::new("."));
        let cwd = cwd.canonicalize().map_err(|cause| {
            Error::usage(format_args!("cannot run in the folder {}", cwd.display()))
                .detail(cause)
                .help("change to one that exists")
        })?;
        let [stdin, stdout, stderr] = [Channel::Pipe; 3];
        let path = env.iter().find_map(|pair| pair.to_str()?.strip_prefix("PATH="));
        let found =
            path.and_then(|path| kernbed_kernels::search::find_in(path.as_ref(), &self.argv[0], &cwd));
        Ok(Job {
            argv: self.argv.clone(),
            found,
            env,
            cwd,
            umask: umask(),
            stdin,
            stdout,
            stderr,
            terminal: None,
            exact_order: self.exact_order,
            reports_reads: false,
            follows_the_host: false,
            settle_millis: self.settle.as_millis() as u64,
        })
    }
}

/// Read from `/proc`, as the system call can only tell it by changing it under other threads.
fn umask() -> u32 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    value.and_then(|octal| u32::from_str_radix(octal.trim(), 8).ok()).unwrap_or(0o022)
}

/// A command that is running in a VM. Unlike the standard library's, dropping it ends it.
#[non_exhaustive]
pub struct Child {
    /// The command's standard input, if it is [piped](Stdio::piped).
    pub stdin: Option<PipeWriter>,
    /// The command's standard output, if it is [piped](Stdio::piped).
    pub stdout: Option<PipeReader>,
    /// The command's standard error, if it is [piped](Stdio::piped).
    pub stderr: Option<PipeReader>,
    control: Control,
    supervisor: Option<JoinHandle<Result<Outcome>>>,
    outcome: Option<Result<Outcome>>,
}

impl Child {
    /// Sends a signal to the command's process group. If it is `SIGHUP`, `SIGINT`, `SIGQUIT`,
    /// `SIGKILL` or `SIGTERM`, and the guest is too stuck to take it within five seconds, the VM is
    /// ended, and the command counts as killed by that signal.
    pub fn signal(&self, number: i32) -> Result<()> {
        if !(1..=64).contains(&number) {
            return Err(Error::usage(format_args!("there is no signal {number}")));
        }
        self.control.signal(number);
        Ok(())
    }

    /// Ends the VM. The command counts as killed by `SIGKILL`.
    pub fn kill(&self) {
        self.control.note(Note::Kill);
    }

    #[doc(hidden)]
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Closes the command's input, and waits for it to end.
    pub fn wait(&mut self) -> Result<Outcome> {
        self.stdin = None;
        if let Some(supervisor) = self.supervisor.take() {
            self.outcome = Some(supervisor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        self.outcome.clone().expect("set when the supervisor is taken")
    }

    /// The outcome, if the command has ended.
    pub fn try_wait(&mut self) -> Result<Option<Outcome>> {
        let running = self.supervisor.as_ref().is_some_and(|supervisor| !supervisor.is_finished());
        (!running).then(|| self.wait()).transpose()
    }

    /// Waits for the command to end, and collects the outputs that are piped.
    pub fn wait_with_output(mut self) -> Result<Output> {
        self.stdin = None;
        let collect = |pipe: Option<PipeReader>| {
            let mut bytes = Vec::new();
            pipe.map_or(Ok(0), |mut pipe| pipe.read_to_end(&mut bytes))
                .map(|_| bytes)
                .cannot("read the command's output")
        };
        let (stdout, stderr) = (self.stdout.take(), self.stderr.take());
        let stderr = thread::spawn(move || collect(stderr));
        let (stdout, stderr) = (collect(stdout)?, stderr.join().expect("reading does not panic")?);
        Ok(Output { outcome: self.wait()?, stdout, stderr })
    }
}

impl std::fmt::Debug for Child {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Child").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(supervisor) = self.supervisor.take() {
            (self.stdin, self.stdout, self.stderr) = (None, None, None);
            self.kill();
            let _ = supervisor.join();
        }
    }
}
