//! The agent's own loop: it takes the runner's requests, and forks once for each test.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use kernbed_protocol::{AGENT_FLAG, HEADER_LEN, Injection, Kind, MAX_RECORD, Order, Program, Request, Work};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{self, ForkResult, Pid};

use crate::children::{self, Children, Until};
use crate::injection::Injections;
use crate::record::{self, Record};
use crate::registry::Registry;
use crate::resident::Pipes;
use crate::toolkit::Toolkit;
use crate::{crash, injection, process, registry, snapshots, sys};

/// How long a test that is out of time has to send its backtrace.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// How long a test goes on once one of its calls has been made to fail.
const AFTER_A_FAILURE: Duration = Duration::from_secs(1);
/// A process of such a test that has not died so long after its SIGKILL never will.
const TO_DIE: Duration = Duration::from_secs(8);

/// If this process was started as an agent, does that work and gives its exit status.
pub fn serve_if_agent(toolkit: &dyn Toolkit) -> Option<ExitCode> {
    let first = std::env::args_os().nth(1)?;
    let key = first.to_str()?.strip_prefix(AGENT_FLAG)?;
    match Agent::new(key, toolkit).and_then(Agent::serve) {
        Ok(()) => Some(ExitCode::SUCCESS),
        Err(error) => {
            eprintln!("error: cannot serve as the runner's agent\n  {error}");
            Some(ExitCode::from(101))
        }
    }
}

struct Agent<'a> {
    toolkit: &'a dyn Toolkit,
    requests: BufReader<File>,
    children: Children,
    registry: Registry,
    injections: Injections,
    /// The process that waits for a resident program, while one runs.
    resident: Option<(Pid, Pipes)>,
    /// Gives the packets since its last call, once an order has asked for any.
    take_packets: Option<Box<dyn FnMut() -> Vec<u8>>>,
}

impl<'a> Agent<'a> {
    fn new(key: &str, toolkit: &'a dyn Toolkit) -> io::Result<Self> {
        let requests = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
        unistd::dup2_stdin(File::options().read(true).custom_flags(libc::O_NOCTTY).open("/dev/null")?)?;
        unistd::dup2_stderr(io::stdout())?;
        record::open_channel(key)?;
        Ok(Self {
            toolkit,
            requests,
            children: Children::watch()?,
            registry: Registry::new(),
            injections: Injections::default(),
            resident: None,
            take_packets: None,
        })
    }

    /// Serves requests until there are no more.
    fn serve(mut self) -> io::Result<()> {
        Record::new(Kind::Hello).field(registry::TESTS.len() + self.toolkit.count_linked_objects()).send();
        loop {
            let mut line = String::new();
            if self.requests.read_line(&mut line)? == 0 {
                self.children.end_all();
                return Ok(());
            }
            match serde_json::from_str(&line)? {
                Request::Run(order) => self.run(&order)?,
                // It has had its effect by arriving.
                Request::Stop => {}
                Request::Settle { millis } => {
                    self.children.end_all();
                    sys::flush_deferred_work();
                    std::thread::sleep(Duration::from_millis(millis));
                    Record::new(Kind::Settled).send();
                }
            }
        }
    }

    fn run(&mut self, order: &Order) -> io::Result<()> {
        record::tally().reset();
        if order.captures_packets && self.take_packets.is_none() {
            let capture = self.toolkit.capture_packets();
            self.take_packets = Some(capture.map_err(|error| io::Error::other(format!("--pcap: {error}")))?);
        }
        // Those that came between two tests are of neither.
        self.take_packets.iter_mut().for_each(|take| drop(take()));
        if matches!(order.work, Work::Farewell { .. }) && self.resident.is_none() {
            send_end(order, Some(0), Duration::ZERO);
            return Ok(());
        }
        if let Work::Resident { program, request } | Work::Farewell { program, request } = &order.work {
            return self.ask_resident(order, program, request);
        }
        let find_leaks = order.check_leaks.then(|| self.toolkit.watch_for_leaks());
        order.injection.iter().try_for_each(|injection| self.injections.arm(injection))?;
        let start = Instant::now();
        let pid = self.fork(order)?;
        let status = match &order.injection {
            Some(injection) => self.wait_for_end_or_failure(pid, injection),
            None => self.wait_for_end_or_stop(pid, None).filter(|_| self.wait_for_its_output(&order.work)),
        };
        let duration = start.elapsed();
        if let Some(injection) = &order.injection
            && self.injections.disarm(injection)?
        {
            Record::new(Kind::Injected).send();
        }
        if status.is_none() && order.injection.is_none() {
            self.show_where_it_is(pid, &order.work);
        }
        let strays =
            if order.spares_strays && status.is_some() { Vec::new() } else { self.children.end_all() };
        if order.injection.is_some() && !self.children.have_all_ended_by(Instant::now() + TO_DIE) {
            let _ = unistd::write(io::stdout(), children::kernel_stacks(Some(Pid::this())).as_bytes());
            Record::new(Kind::Stuck).send();
        }
        // Another project's program is judged by its own rules.
        if status.is_some() && !matches!(order.work, Work::Program(_) | Work::Loader(_)) {
            for stray in strays {
                Record::new(Kind::Stray).field(stray).send();
            }
        }
        record::restore_channel()?;
        for leak in find_leaks.map(|find| find()).unwrap_or_default() {
            Record::new(Kind::Leak).field(leak).send();
        }
        snapshots::send_pending();
        self.send_packets();
        send_end(order, status, duration);
        Ok(())
    }

    fn fork(&self, order: &Order) -> io::Result<Pid> {
        let own_fds = [self.requests.get_ref().as_raw_fd(), self.children.fd()];
        // SAFETY: the agent has one thread, so the child inherits no lock that is held.
        match unsafe { unistd::fork() }? {
            ForkResult::Child => process::run(order, &self.registry, self.toolkit, own_fds),
            ForkResult::Parent { child } => Ok(child),
        }
    }

    /// An answer counts as an exit with status 0. What the program holds on to is no leak, as it has not ended.
    fn ask_resident(&mut self, order: &Order, program: &Program, request: &str) -> io::Result<()> {
        let start = Instant::now();
        let (pid, pipes) = match self.resident.take() {
            Some(running) => running,
            None => {
                let pipes = Pipes::new()?;
                (self.fork(&Order { work: Work::Program(pipes.given_to(program)), ..order.clone() })?, pipes)
            }
        };
        pipes.ask(request)?;
        let mut status = self.wait_for_end_or_stop(pid, Some(pipes.answers()));
        let duration = start.elapsed();
        if status.is_none() && children::is_readable(pipes.answers()) {
            pipes.take_answer()?;
            (status, self.resident) = (Some(0), Some((pid, pipes)));
        } else {
            if status.is_none() {
                self.show_where_it_is(pid, &order.work);
            }
            self.children.end_all();
        }
        self.send_packets();
        send_end(order, status, duration);
        Ok(())
    }

    fn send_packets(&mut self) {
        let file = self.take_packets.as_mut().map(|take| take()).unwrap_or_default();
        file.chunks(MAX_RECORD - HEADER_LEN).for_each(|chunk| Record::new(Kind::Packets).raw(chunk).send());
    }

    /// The test's wait status, unless `also` becomes readable first, or the runner asks that the test be
    /// stopped. It sends nothing else meanwhile.
    fn wait_for_end_or_stop(&self, pid: Pid, also: Option<BorrowedFd>) -> Option<i32> {
        let has_asked_already = !self.requests.buffer().is_empty();
        let fds: Vec<_> = also.into_iter().chain([self.requests.get_ref().as_fd()]).collect();
        self.children.wait_for(
            pid,
            if has_asked_already { Until::Time(Instant::now()) } else { Until::Readable(&fds) },
        )
    }

    /// Returns `false` if the test is stopped first.
    fn wait_for_its_output(&self, work: &Work) -> bool {
        let is_wanted = matches!(work, Work::Program(program) if program.lasts_as_its_output);
        let mut writers = std::iter::from_fn(|| is_wanted.then(children::one_with_our_output)?);
        writers.all(|pid| self.wait_for_end_or_stop(pid, None).is_some())
    }

    /// Waits for a test that has little more to show once its call has failed.
    fn wait_for_end_or_failure(&self, pid: Pid, injection: &Injection) -> Option<i32> {
        let is_asked =
            || !self.requests.buffer().is_empty() || children::is_readable(self.requests.get_ref().as_fd());
        loop {
            let has_failed = injection::has_failed(injection).unwrap_or(true);
            let patience = if has_failed { AFTER_A_FAILURE } else { AFTER_A_FAILURE / 4 };
            let status = self.children.wait_for(pid, Until::Time(Instant::now() + patience));
            if status.is_some() || has_failed || is_asked() {
                return status;
            }
        }
    }

    /// Shows where a test that is out of time has got to, in the kernel and in its own code.
    fn show_where_it_is(&self, pid: Pid, work: &Work) {
        let program = match work {
            Work::Program(program)
            | Work::Loader(program)
            | Work::Resident { program, .. }
            | Work::Farewell { program, .. } => Some(program),
            Work::Linked | Work::Annotated(_) => None,
        };
        let _ = unistd::write(io::stdout(), children::kernel_stacks(program.map(|_| pid)).as_bytes());
        match program {
            None => drop(kill(pid, crash::SHOW_STACK)),
            Some(program) if program.shows_stacks => children::signal_children_of(pid, Signal::SIGQUIT),
            Some(_) => return,
        }
        self.children.wait_for(pid, Until::Time(Instant::now() + LAST_WORDS));
    }
}

fn send_end(order: &Order, status: Option<i32>, duration: Duration) {
    Record::new(Kind::End)
        .field(order.id)
        .field(status.map_or("stopped".into(), |status| status.to_string()))
        .field(record::failures())
        .field(record::tally().ending())
        .field(duration.as_micros())
        .send();
}
