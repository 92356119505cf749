//! The library's interface, in real guests.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use kernbed_vm::{Command, ErrorKind, Stdio, Vm};

fn sh(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).vm(Vm::new().with_env().unwrap().kernel("apt:6.12"));
    command
}

#[test]
fn output_has_both_streams_the_status_and_the_kernels_log() {
    let mut command = sh("echo $KEPT$GONE $PWD; uname -r >&2; echo note > /dev/kmsg; exit 3");
    let output = command
        .env_clear()
        .envs([("KEPT", "a"), ("GONE", "b")])
        .env_remove("GONE")
        .current_dir("/usr")
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"a /usr\n");
    assert!(output.stderr.starts_with(b"6.12."));
    let outcome = output.outcome;
    assert_eq!(
        (outcome.code(), outcome.success(), outcome.exit_status().unwrap().code()),
        (3, false, Some(3))
    );
    assert!(outcome.kernel_log().ends_with("] note\n"), "{}", outcome.kernel_log());
}

#[test]
fn a_child_can_be_talked_to_and_killed_after_the_thread_that_spawned_it_has_ended() {
    let spawn = || sh("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut child = std::thread::spawn(spawn).join().unwrap();
    child.stdin.as_ref().unwrap().write_all(b"echo\n").unwrap();
    assert_eq!(BufReader::new(child.stdout.as_ref().unwrap()).lines().next().unwrap().unwrap(), "echo");
    assert!(child.try_wait().unwrap().is_none());
    child.kill();
    assert_eq!(child.wait().unwrap().exit_status().unwrap().signal(), Some(9));
}

#[test]
fn a_time_limit_and_a_panic_are_outcomes_and_not_errors() {
    let late = sh("sleep 100").timeout(Duration::from_secs(1)).output().unwrap().outcome;
    assert!(
        late.code() == 124 && late.timed_out() && late.activity().is_some() && late.exit_status().is_none()
    );
    let dead = sh("echo c > /proc/sysrq-trigger").output().unwrap().outcome;
    assert_eq!((dead.code(), dead.faults()[0].title()), (123, "kernel panic: sysrq triggered crash"));
    assert!(dead.faults()[0].report().contains("sysrq_handle_crash"));
}

#[test]
fn what_cannot_be_run_is_refused_with_its_kind() {
    assert_eq!(sh("a\0b").status().unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(sh("").current_dir("/absent").status().unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(sh("").args(vec!["x".repeat(100_000); 70]).status().unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(sh("").env("PATH", "/absent").status().unwrap_err().kind(), ErrorKind::NotFound);
}
