//! What a developer has to work with when a kernel goes wrong: gdb, a dump, and reports as they come.

use std::fs;
use std::path::Path;

use kernbed_fixtures::{Terminal, output, scrubbed, sh, toy_module};

use crate::terminal::shell;
use crate::{BUILD_DIR, run, scratch, script, text};

fn with_toy() -> String {
    format!("--module={}", toy_module(BUILD_DIR).display())
}

#[test]
fn a_shell_shows_a_warning_when_it_happens() {
    let mut terminal = shell(&[&with_toy()]);
    terminal.expect("READY> ");
    terminal.send("echo warn > /proc/toy\n").expect("kernel fault: WARNING in toy_warn\r\n");
    terminal.expect("[toy]  at ");
    terminal.send("exit 0\n").expect("(its report is above)");
    assert_eq!(terminal.finish(), Some(123));
}

#[test]
fn gdb_gets_the_modules_symbols_before_the_command_and_the_guest_after_its_panic() {
    let mut terminal = Terminal::start(script(
        &["--gdb-wait", &format!("{} answer=42", with_toy())],
        "echo warn > /proc/toy; echo panic > /proc/toy",
    ));
    terminal.expect("attach with: ");
    let attach = terminal.expect("\r\n");
    let gdb = |commands: &str| output(scrubbed("sh").args(["-c", &format!("{attach} -batch {commands}")]));
    gdb("-ex 'hbreak toy_warn' -ex continue -ex delete -ex detach")
        .exits(0)
        .says("Breakpoint 1, toy_warn () at ");
    terminal.expect("is held for gdb");
    gdb("-ex 'print answer' -ex kill").says("$1 = 42\n");
    terminal.expect("kernel fault: kernel panic: ");
    assert_eq!(terminal.finish(), Some(123));
}

#[test]
fn a_time_limit_ends_the_hold_for_gdb() {
    run(&["--gdb", "--timeout=8", &with_toy()], "echo panic > /proc/toy").exits(123).says("kernel panic: ");
}

#[test]
#[ignore = "full: a_dump_is_written"]
fn a_dump_is_written_only_for_a_kernel_that_dies() {
    let dir = scratch();
    let flags = [&with_toy()[..], "--memory=256M", "--dump=core"];
    output(script(&flags, "echo warn > /proc/toy").current_dir(&dir)).exits(123);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    output(script(&flags, "echo panic > /proc/toy").current_dir(&dir))
        .exits(123)
        .says("which --symbols fetches");
    assert_eq!(
        sh(&dir, "ls -A; readelf -n core | grep -oE 'NT_PRSTATUS|VMCOREINFO'", &[]),
        "core\nNT_PRSTATUS\nNT_PRSTATUS\nVMCOREINFO\n"
    );
    sh(&dir, "mkdir -p open/inner", &[]);
    let flags = [flags[0], flags[1], "--rw=open", "--dump=open/inner/core"];
    let swap = "cd open; mv inner moved; ln -s .. inner; sync; echo panic > /proc/toy";
    output(script(&flags, swap).current_dir(&dir)).exits(123);
    assert_eq!(sh(&dir, "rm core; find . -name core", &[]), "./open/moved/core\n");
    run(&["--dump=/absent/core"], "true").exits(125).says("cannot write a dump to /absent/core");
}

#[test]
#[ignore = "full: drgn"]
fn drgn_prints_the_stack_of_a_panic_and_a_packaged_kernels_frames_have_lines() {
    let dir = scratch();
    let ran =
        run(&["--symbols", &with_toy(), "--dump", text(&dir.path().join("core"))], "echo panic > /proc/toy");
    ran.exits(123).says("  at fs/read_write.c:");
    let line =
        ran.stderr.lines().find_map(|line| line.strip_prefix("kernbed: open the dump with: ")).unwrap();
    fs::write(dir.path().join("stack.py"), "print(prog.crashed_thread().stack_trace())").unwrap();
    let tools = Path::new(BUILD_DIR).with_file_name("python/bin");
    let stack =
        sh(&dir, &format!(r#"PATH=$1:$PATH; {line} -s "$2" stack.py"#), &[&tools, &toy_module(BUILD_DIR)]);
    println!("{stack}");
    assert!(["panic", "toy_write", "vfs_write"].iter().all(|function| stack.contains(function)));
}
