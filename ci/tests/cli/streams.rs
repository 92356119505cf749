//! Standard input, output and error, of every kind and size.

use std::fs;

use crate::{on_host, run, scratch};

#[test]
fn the_streams_stay_apart_and_binary() {
    let ran = run(&[], r"printf 'out\000\377\r\n'; printf 'err\n' >&2; test ! -t 0; test ! -t 1; cat");
    assert_eq!(ran.exits(0).bytes, b"out\0\xff\r\n");
    assert!(ran.stderr.ends_with("err\n"));
}

#[test]
fn joined_streams_keep_their_order() {
    let ran = on_host(
        "/".as_ref(),
        "kernbed run -- true; kernbed run -- sh -c 'for n in $(seq 200); do echo $n; echo $n >&2; done' 2>&1",
    );
    ran.exits(0).prints(&(1..=200).map(|n| format!("{n}\n{n}\n")).collect::<String>());
}

#[test]
fn huge_streams_arrive_whole() {
    let dir = scratch();
    let copy = "head -c 40M /dev/urandom > in; cat in | kernbed run -- tee /dev/stderr 2> err | cmp - in && tail -c 40M err | cmp - in";
    on_host(dir.path(), copy).exits(0);
    // F_SETPIPE_SZ lets the command end with all of it still in the pipe.
    on_host(
        dir.path(),
        r#"kernbed run -- perl -e 'fcntl(STDOUT, 1031, 16 << 20); syswrite(STDOUT, "x" x 12e6)' | wc -c"#,
    )
    .prints("12000000\n");
}

#[test]
fn pipes_close_in_both_directions() {
    on_host("/".as_ref(), "kernbed run -- yes | head -n 1; echo ${PIPESTATUS[0]}").prints("y\n141\n");
    on_host("/".as_ref(), "yes | kernbed run -- head -n 1").exits(0).prints("y\n");
    run(&[], "sleep 1000 & echo done").exits(0).prints("done\n");
}

#[test]
fn streams_may_be_closed_full_or_never_read() {
    on_host("/".as_ref(), "kernbed run -- sh -c 'cat; echo x; echo y >&2; exit 5' <&- >&- 2>&-").exits(5);
    on_host("/".as_ref(), "kernbed run -- echo x > /dev/full")
        .exits(125)
        .says("cannot write the command's output");
    on_host("/".as_ref(), "kernbed run -- cat < /").exits(125).says("cannot read the command's input");
    let dir = scratch();
    on_host(dir.path(), "mkfifo pipe; exec 3<>pipe; kernbed run --timeout 1 -- yes >&3").exits(124);
}

#[test]
fn a_file_keeps_the_input_that_the_command_did_not_read() {
    let dir = scratch();
    fs::write(dir.path().join("lines"), "one\ntwo\n").unwrap();
    on_host(dir.path(), "{ kernbed run -- sh -c 'read -r x; echo guest $x'; cat; } < lines")
        .exits(0)
        .prints("guest one\ntwo\n");
}

#[test]
fn a_shell_needs_no_terminal() {
    on_host("/".as_ref(), "echo 'uname -n; exit 3' | SHELL=/bin/sh setsid -w kernbed shell")
        .exits(3)
        .prints("kernbed\n");
}
