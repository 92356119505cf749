//! Nothing that a guest has written, or that the user has stored or piped in, gets lost.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use kernbed_fixtures::{Running, is_alive, output, sh, wait_until};

use crate::project::{Project, scripted};
use crate::{GENERIC, on_host, scratch, script};

/// Has a guest wait until the file `go` is there.
const WAITS: &str = "touch waits; until [ -e go ]; do sleep 0.1; done";

fn while_a_test_waits(
    project: &Project,
    words: &str,
    meanwhile: impl FnOnce(&Running),
) -> kernbed_fixtures::Ran {
    let running = Running::start(&mut project.command(words));
    wait_until("a test waits", || std::fs::remove_file(project.path().join("waits")).is_ok());
    meanwhile(&running);
    project.write("go", "");
    running.finish()
}

#[test]
fn a_blessing_keeps_what_was_edited_or_blessed_during_its_run() {
    let project = scripted(&format!("echo 1..2; echo ok 1 cured; echo not ok 2 known; {WAITS}"));
    let settings =
        project.read("kernbed.toml") + "[suites.other]\nkind = \"command\"\ncommand = [\"true\"]\n";
    project.write("kernbed.toml", &settings);
    project.write("expectations/k.expect", "fail s cured # a\nfail s known # b\n");
    while_a_test_waits(&project, "gate --suite s --bless", |_| {
        project.write("expectations/k.expect", "skip s x # by hand\nfail s cured # a\nfail s known # b\n");
        project.run("gate --suite other --bless").exits(0);
    })
    .exits(0);
    assert_eq!(project.read("expectations/k.expect"), "skip s x # by hand\nfail s known # b\n");
    let baseline = project.read("expectations/k.baseline");
    assert!(baseline.contains("other  other") && baseline.contains("s  cured"), "{baseline}");
}

#[test]
fn results_that_are_read_stay_until_there_are_better_ones_and_no_green_report_does() {
    let project = scripted(&format!("echo 1..1; echo ok 1 a; {WAITS}"));
    while_a_test_waits(&project, "gate --report-dir base", |_| {}).exits(0);
    let base = project.read("base/results.json");
    for signal in ["KILL", "INT"] {
        sh(project.path(), "rm go", &[]);
        while_a_test_waits(&project, "compare base k --report-dir base", |compare| {
            sh(".", &format!("kill -{signal} {}", compare.child.id()), &[]);
            wait_until("it has ended", || !is_alive(compare.child.id()));
        });
        assert_eq!(project.read("base/results.json"), base);
    }
    project.write("base/coverage.info", "the user's own");
    project.run("report base --report-dir base").exits(0);
    assert_eq!(project.read("base/coverage.info"), "the user's own");
    project.run("report base base --report-dir base").exits(2);
    assert_eq!(project.read("base/results.json"), base);
    assert!(
        project.read("base/results.ktap").contains("not ok")
            && project.read("base/summary.md").contains("twice")
    );
}

#[test]
fn processes_that_append_to_one_file_keep_every_line() {
    let steps =
        "for name in a b; do (for number in $(seq 200); do echo $name$number >> log; done) & done; wait";
    for flags in [&["--rw=."][..], &["--rw=.", "-k", GENERIC, "--share=9p"]] {
        let dir = scratch();
        output(script(flags, steps).current_dir(&dir)).exits(0);
        assert_eq!(sh(&dir, "sort -u log | wc -l", &[]), "400\n");
    }
}

#[test]
fn writes_that_a_full_disk_has_refused_fail_the_run_though_their_writer_was_not_told() {
    let dir = scratch();
    let maps = r#"/usr/bin/python3 -Sc 'import mmap, os; file = open("full/sparse", "r+b"); mmap.mmap(file.fileno(), 0)[:] = b"x" * (2 << 20); os._exit(0)'"#;
    let to_the_image = "dd if=/dev/urandom of=/dev/vda bs=1M count=2";
    for (command, steps, status, place) in [
        ("run --rw full", maps, 125, "/full has been kept"),
        ("gate --rw full", maps, 3, "/full has been kept"),
        ("run --rw full --disk full/sparse", to_the_image, 125, "a disk has been kept"),
        ("gate --rw full --disk full/sparse", to_the_image, 3, "a disk has been kept"),
    ] {
        std::fs::write(dir.path().join("steps"), steps).unwrap();
        let on_a_small_disk = format!(
            "mkdir -p full; mount -t tmpfs -o size=64k none full; truncate -s 2M full/sparse; kernbed {command} -- sh steps"
        );
        on_host(dir.path(), &format!("unshare --map-root-user --mount sh -ec '{on_a_small_disk}'"))
            .exits(status)
            .says(place);
    }
}

#[test]
fn a_command_takes_from_a_pipe_or_a_socket_only_what_it_reads() {
    let dir = scratch();
    on_host(dir.path(), r"printf 'a\nb\nc\n' | while read x; do kernbed run -- echo $x; done")
        .exits(0)
        .prints("a\nb\nc\n");
    let in_parts = "seq 100000 | { kernbed run -- head -c 200001; kernbed run -- sh -c 'read x; echo $x'; cat; } | cmp - <(seq 100000)";
    on_host(dir.path(), in_parts).exits(0);

    let (mut ours, mut theirs) = UnixStream::pair().unwrap();
    ours.write_all(b"one\ntwo\n").unwrap();
    let mut command = script(&[], "read x; echo $x");
    let printed = command.stdin(OwnedFd::from(theirs.try_clone().unwrap())).output().unwrap().stdout;
    drop(ours);
    let mut left = String::new();
    theirs.read_to_string(&mut left).unwrap();
    assert_eq!((&printed[..], &left[..]), (&b"one\n"[..], "two\n"));
}
