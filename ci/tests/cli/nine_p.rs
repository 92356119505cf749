//! Kernels that share the host's files over 9p.

use std::fs;

use kernbed_fixtures::{fetch, linux, output, sh};

use crate::project::{Project, own_suite};
use crate::{BUILD_DIR, GENERIC, kernbed, run, scratch, script, text};

#[test]
#[ignore = "full: virtiofs_is_missing"]
fn it_is_chosen_where_virtiofs_is_missing_and_starts_warm_even_if_the_config_is_unknown() {
    let (dir, (kernel, _)) = (scratch(), fetch(GENERIC));
    let lay_out = r#"mkdir -p boot "lib/modules/$2" out; cp "$1/vmlinuz" "boot/vmlinuz-$2"
        find "$1/modules/" -name '9p*.ko' -o -name netfs.ko | xargs cp -t "lib/modules/$2"; echo seen > file"#;
    sh(&dir, lay_out, &[kernel.dir(), kernel.release().as_ref()]);
    let check = "cat file; echo kept > out/file; echo own > /tmp/new; cat /tmp/new; findmnt -no FSTYPE out";
    let start = || {
        let mut command =
            script(&["-k", ".", "--rw=out", "--kernel-arg=initcall_blacklist=virtio_fs_init"], check);
        let ran = output(command.current_dir(&dir).env("KERNBED_CACHE", dir.path().join("cache")));
        ran.exits(0).prints("seen\nown\n9p\n").says("this kernel has no overlayfs").omits("cold");
        ran
    };
    start();
    fs::remove_file(dir.path().join("out/file")).unwrap();
    start().omits("booting");
    assert_eq!(fs::read_to_string(dir.path().join("out/file")).unwrap(), "kept\n");
}

#[test]
fn a_share_that_the_kernel_lacks_is_refused() {
    run(&["--share=9p"], "true").exits(125).says("CONFIG_NET_9P is not set").says("it has virtiofs");
    run(&["--share=nfs"], "true").exits(125).says("use virtiofs or 9p");
}

#[test]
#[ignore = "full: suite_over_9p"]
fn suite_over_9p_gives_the_verdicts_that_it_gives_over_virtiofs() {
    let project = Project::new(&own_suite());
    let [over_virtiofs, over_9p] = ["virtiofs", "9p"].map(|share| {
        project.run(&format!("gate -k {GENERIC} --share {share} --report-dir {share}"));
        project.statuses(share)
    });
    assert_eq!(over_9p, over_virtiofs);
    let passes = over_9p.iter().filter(|line| line.starts_with("pass ")).count();
    assert!(passes > 100, "{over_9p:?}");
    println!("{} verdicts agree, of which {passes} are passes", over_9p.len());
}

#[test]
#[ignore = "full: plain_defconfig"]
fn plain_defconfig_runs_a_command_and_a_test_binary_warm() {
    let built = linux::defconfig(BUILD_DIR);
    let command =
        || output(&mut kernbed(&["run", "-k", text(&built), "--", "sh", "-ec", "uname -r; : > /tmp/new"]));
    command().exits(0).says("6.12.").says("this kernel has no overlayfs").omits("cold");
    command().exits(0).omits("booting");
    let project = Project::new(&own_suite());
    project
        .run(&format!("gate -k {} -a perf_enable,perf_reset --report-dir out", text(&built)))
        .exits(0)
        .omits("booting");
    let statuses = project.statuses("out");
    assert!(statuses.iter().any(|line| line.starts_with("pass ")), "{statuses:?}");
}
