//! Runs a real loader, and has a subtest for each BPF program that it loads, as it has configured that.

mod intercept;
mod replica;

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use kernbed_agent::{During, Error, Result, record, subtest};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use self::intercept::Listener;
use self::replica::Replica;
use super::complaint::{self, Complaint};
use super::load::{COUNTS, Effort, TRACE};
use super::real::lines::{self, Lines};
use crate::guards::DroppedCapabilities;

/// A command has settled once it has loaded a program, and has then been nearly idle for so long, or has loaded no
/// other for that long.
const IDLE: Duration = Duration::from_secs(3);
const WITHOUT_A_LOAD: Duration = Duration::from_secs(30);
/// In clock ticks, of which a second has a hundred.
const MOST_WORK_WHILE_IDLE: u64 = 30;
const TO_STOP: Duration = Duration::from_secs(10);
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// A program without lines that has no more instructions is taken for a probe.
const LONGEST_PROBE: usize = 16;

/// A program that the command has tried to load.
struct Case {
    name: String,
    effort: Option<Effort>,
    outcome: Result<Lines, Refusal>,
}

struct Refusal {
    summary: String,
    details: String,
    file: String,
    line: u32,
}

pub fn run(command: Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let (mut child, listener) =
        intercept::spawn(command).during(format_args!("running {name} under seccomp"))?;
    let mut cases = Vec::new();
    let failure = follow(&mut child, &listener, &mut cases)?.filter(|status| !status.success());
    // A command that succeeds has done without those that were refused.
    cases.retain(|case| case.outcome.is_ok() || failure.is_some());
    for Case { name, effort, outcome } in &cases {
        subtest(name, || {
            effort.iter().for_each(|effort| effort.record());
            match outcome {
                Ok(lines) => lines.record(None),
                Err(Refusal { summary, details, file, line }) => {
                    record::program(0, None);
                    record::fail(file, *line, format_args!("{summary}"));
                    print!("{details}");
                }
            }
            Ok(())
        });
    }
    match failure {
        Some(status) => Err(Error::msg(format_args!("it has failed ({status})"))),
        None if cases.is_empty() => Err(Error::msg("it has loaded no BPF program")),
        _ => Ok(()),
    }
}

/// Gives the command's status, unless that only says that it was stopped.
fn follow(child: &mut Child, listener: &Listener, cases: &mut Vec<Case>) -> Result<Option<ExitStatus>> {
    let (mut last_load, mut last_look, mut stopped) = (Instant::now(), (Instant::now(), 0), None);
    let mut before_the_stop = 0;
    loop {
        if let Some(call) = listener.next(BETWEEN_LOOKS)? {
            let new = Replica::of(call.thread, call.attributes).during("reading a program from its loader");
            let new = new.and_then(|replica| try_out(&replica, call.thread))?;
            cases.extend(new.filter(|new| !cases.iter().any(|case| case.is_like(new))));
            (last_load, last_look) = (Instant::now(), (Instant::now(), work_so_far()));
        } else if let Some(status) = child.try_wait()? {
            // Tools exit with all kinds of codes after Ctrl-C.
            let is_of_the_stop = match status.signal() {
                Some(signal) => [libc::SIGINT, libc::SIGKILL].contains(&signal),
                None => {
                    status.code() == Some(128 + libc::SIGINT)
                        || cases[before_the_stop..].iter().all(|it| it.outcome.is_ok())
                }
            };
            return Ok((stopped.is_none() || !is_of_the_stop).then_some(status));
        } else if let Some(since) = stopped {
            if Instant::now() > since + TO_STOP {
                child.kill()?;
            }
        } else if last_look.0.elapsed() > IDLE {
            let (_, before) = std::mem::replace(&mut last_look, (Instant::now(), work_so_far()));
            let has_settled =
                last_look.1.abs_diff(before) <= MOST_WORK_WHILE_IDLE || last_load.elapsed() > WITHOUT_A_LOAD;
            if has_settled && cases.iter().any(|case| case.outcome.is_ok()) {
                println!("it has settled, and is stopped");
                kill(Pid::from_raw(child.id() as i32), Signal::SIGINT)?;
                (stopped, before_the_stop) = (Some(Instant::now()), cases.len());
            }
        }
    }
}

/// The clock ticks of the other processes of this one's group.
fn work_so_far() -> u64 {
    let own = std::process::id().to_string();
    let ticks = |entry: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        // After its name: its state, its parent, its group, and further on the times of it and of its children.
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
        let is_of_the_command = *fields.get(2)? == own && !stat.starts_with(&format!("{own} "));
        is_of_the_command
            .then(|| fields.iter().skip(11).take(4).flat_map(|field| field.parse::<u64>()).sum::<u64>())
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(ticks).sum()
}

/// The capabilities that `thread` lacks. The verifier allows less without them.
fn lacked_by(thread: u32) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{thread}/status"))?;
    let held = status.lines().find_map(|line| line.strip_prefix("CapEff:")).unwrap_or_default();
    Ok(!u64::from_str_radix(held.trim(), 16)?)
}

/// Loads it as `thread` would. `None` for a probe.
fn try_out(replica: &Replica, thread: u32) -> Result<Option<Case>> {
    let (source, name) = (replica.source(), replica.name());
    if name.starts_with("__loader") {
        return Err(Error::msg(
            "it has a light skeleton, whose programs the kernel loads unseen; verify its objects",
        ));
    }
    if source.is_empty() && replica.code.len() <= LONGEST_PROBE {
        return Ok(None);
    }
    let lacked = lacked_by(thread)?;
    let load = |level| DroppedCapabilities::of_mask(lacked).map(|_dropped| replica.load(level));
    let (loaded, mut log) = load(COUNTS)?;
    let effort = Effort::in_log(&log);
    let outcome = match loaded {
        Ok(fd) => Ok(Lines::new(source, replica.code.clone(), lines::kept_in(fd.as_fd())?)),
        Err(errno) => {
            let traced = (errno != Errno::E2BIG).then(|| load(TRACE)).transpose()?.map(|(_, log)| log);
            log = traced.filter(|traced| Effort::in_log(traced).is_some()).unwrap_or(log);
            let complaint = Complaint::find(&log, &source);
            let place = complaint.as_ref().and_then(|it| it.source).or(source.first());
            let (file, line) = place.map(|it| (it.file.clone(), it.line)).unwrap_or_default();
            Err(Refusal {
                summary: complaint::summary(errno, complaint.as_ref()),
                details: complaint::end_of(&log),
                file,
                line,
            })
        }
    };
    Ok(Some(Case { name: if name.is_empty() { "(no name)".into() } else { name }, effort, outcome }))
}

impl Case {
    /// A loader tries again after a refusal, and a signal makes it start a call anew.
    fn is_like(&self, other: &Self) -> bool {
        let key = |case: &Self| (case.effort.map(|effort| effort.instructions), case.outcome.is_ok());
        self.name == other.name && key(self) == key(other)
    }
}
