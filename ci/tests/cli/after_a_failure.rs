//! What leads from a red gate to its cause: `--failed`, a shell, a second terminal, and packets.

use kernbed_fixtures::{Running, Terminal, output, sh, unprivileged};
use nix::sys::signal::Signal;

use crate::project::Project;
use crate::{kernbed, script};

// The shells here read no start-up file of the user's, which can take minutes under emulation.
fn with_list(lines: &str) -> Project {
    let project = Project::new(
        "kernel = \"apt:6.12\"\ntests.retries = 0\n[suites.s]\nkind = \"programs\"\nlist = \"list\"\ndir = \"inner\"\nenv = { COLOUR = \"red\", HOME = \"/\" }\n",
    );
    project.write("list", lines);
    project.write("inner/here", "");
    project
}

#[test]
fn only_what_has_failed_runs_again_until_it_passes() {
    let project = with_list("a echo said by a; false\nb false\nc true\n");
    project.run("gate --failed").exits(2).says("no failure is known");
    project.run("gate").exits(1);
    project.run("gate --failed --list").exits(0).prints("default  s  a\ndefault  s  b\n");
    project.write("list", "a echo said by a; false\nb true\nc false\n");
    project.run("gate --failed -v --report-dir out").exits(1).says("  | said by a\n");
    assert_eq!(project.statuses("out"), ["fail a", "pass b"]);
    project.run("gate --failed --list").exits(0).prints("default  s  a\n");
    project.run("gate -k apt:6.1 -a c").exits(1);
    project.run("gate --failed --list").exits(0).says("default  s  a\n").says("apt-6.1  s  c\n");
}

#[test]
fn a_shell_opens_where_the_test_has_failed_and_has_its_command() {
    let project = with_list("a echo left > /tmp/trace; echo ran $((6 * 7)); false\n");
    project.run("gate --shell-on-failure").exits(2).says("needs a terminal");
    let mut terminal = Terminal::start(project.command("gate --shell-on-failure"));
    terminal.expect("`exit` goes on");
    terminal.expect("# ");
    terminal.send("\x1b[A\n").expect("ran 42");
    terminal.send("echo $COLOUR $(ls) $(cat /tmp/trace)\n").expect("red here left");
    terminal.send("exit\n").expect("FAILED");
    terminal.expect("`kernbed gate --failed` runs the failures again");
    assert_eq!(terminal.finish(), Some(1));
}

#[test]
fn exec_reaches_a_running_guest_of_its_own_user() {
    let mut guest = Running::start(
        script(&[], "echo mine > /tmp/trace; echo $$ >&2; echo up; exec sleep 1000")
            .env("COLOUR", "red")
            .env("SHELL", "/bin/sh"),
    );
    guest.await_line("up");
    let name = guest.child.id().to_string();
    let exec = |words: &[&str]| kernbed(&[&["exec", "-g", &name], words].concat());
    output(&mut exec(&["sh", "-c", "echo $COLOUR; cat /tmp/trace; exit 9"])).exits(9).prints("red\nmine\n");
    output(&mut exec(&["no-such-program"])).exits(127).says("cannot run no-such-program");
    let copied = sh(
        Project::without_settings().path(),
        r#"head -c 3000000 /dev/zero > zeros; "$1" exec -g "$2" cat < zeros | wc -c"#,
        &[crate::KERNBED.as_ref(), name.as_ref()],
    );
    assert_eq!(copied.trim(), "3000000");
    output(&mut kernbed(&["exec", "-g", "0"]))
        .exits(125)
        .says(&format!("{name}.1  6.12"))
        .says("exec sleep 1000");
    if nix::unistd::geteuid().is_root() {
        // Another user can connect to the socket, and is told nothing.
        let connect = format!(
            "import socket; it = socket.socket(socket.AF_UNIX); it.connect('\\0kernbed-guest-0-{name}.1'); print(it.recv(9))"
        );
        output(unprivileged(kernbed_fixtures::scrubbed("/usr/bin/python3").args(["-c", &connect])))
            .exits(0)
            .prints("b''\n");
    }

    let mut terminal = Terminal::start(exec(&[]));
    terminal.send("sh -c 'stty size; exec sleep 1000'\n").expect("24 80\r\n");
    terminal.send("\x03").expect("^C");
    terminal.send("echo status $((6 * 7))\n").expect("status 42");
    guest.signal(Signal::SIGTERM);
    terminal.expect("the guest has ended");
    assert_eq!(terminal.finish(), Some(125));
    guest.finish().exits(143);
}

#[test]
fn the_packets_of_a_failed_test_are_kept_from_its_own_namespace_too() {
    let send = |text: &str| format!("bash -c 'echo {text} > /dev/udp/127.0.0.1/4711'");
    let project = with_list(&format!(
        "a {}\nb unshare -n sh -c \"ip link set lo up; {}\"; false\n",
        send("passing"),
        send("failing")
    ));
    project.run("gate --pcap --report-dir out -j1").exits(1).says("packets: out/packets/default-s-b.pcapng");
    let read = sh(project.path(), "ls out/packets; tcpdump -nAr - < out/packets/default-s-b.pcapng", &[]);
    assert!(read.contains("> 127.0.0.1.4711: UDP, length 8") && read.contains("failing"), "{read}");
    assert!(!read.contains("passing") && !read.contains("s-a.pcapng"), "{read}");
    project.run("gate -a a --report-dir out").exits(0);
    assert_eq!(sh(project.path(), "ls out/packets", &[]), "");
}

#[test]
fn a_test_that_ctrl_c_has_ended_is_interrupted_and_has_not_failed() {
    let project = with_list("a echo up; sleep 1000\n");
    let mut terminal = Terminal::start(project.command("gate -v --report-dir out"));
    terminal.expect("| up");
    let screen = terminal.send("\x03").expect("interrupted a (s on default)");
    terminal.finish();
    assert!(!screen.contains("fail"), "{screen}");
    assert_eq!(project.statuses("out"), ["not_run a"]);
}
