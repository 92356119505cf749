//! What a guest can reach of the host's files, over each share.

use std::fs;
use std::os::unix::fs::symlink;

use kernbed_fixtures::output;

use crate::{GENERIC, on_host, scratch, script};

const OVER_VIRTIOFS: &str = "--share=virtiofs";

fn over_9p() -> String {
    format!("--share=9p --kernel={GENERIC}")
}

#[test]
#[ignore = "full: more_files"]
fn a_guest_can_visit_more_files_than_the_server_may_have_open() {
    let dir = scratch();
    for flags in [OVER_VIRTIOFS, &over_9p()] {
        let count = format!("kernbed run {flags} -- sh -c 'find . -type f -size 0 | wc -l'");
        on_host(dir.path(), &format!("seq 6000 | xargs touch; ulimit -n 2048; {count}"))
            .exits(0)
            .prints("6000\n");
    }
}

#[test]
fn a_writable_file_can_be_mapped_and_keeps_its_content_when_another_takes_its_name() {
    let steps = r#"echo a-long-old-text > a; exec 3< a; echo n > b; mv b a; cat <&3
        /usr/bin/python3 -Sc 'import mmap; file = open("a", "r+b"); mmap.mmap(file.fileno(), 0)[:1] = b"m"'"#;
    // Over 9p, a kernel from 6.4 can have either that or appends that are safe.
    for (flags, status, content) in [(OVER_VIRTIOFS, 0, "m\n"), (&over_9p(), 1, "n\n")] {
        let (dir, flags): (_, Vec<_>) = (scratch(), flags.split(' ').chain(["--rw=."]).collect());
        output(script(&flags, steps).current_dir(&dir)).exits(status).prints("a-long-old-text\n");
        assert_eq!(fs::read_to_string(dir.path().join("a")).unwrap(), content);
    }
}

#[test]
fn root_in_the_guest_changes_only_what_is_writable_over_virtiofs() {
    only_what_is_writable_changes(OVER_VIRTIOFS, "-t virtiofs kernbed");
}

#[test]
fn root_in_the_guest_changes_only_what_is_writable_over_9p() {
    // A device of 9p can be mounted only once, so each of the two servers gets a second one.
    let device = |share| {
        format!("--qemu-arg=-device --qemu-arg=virtio-9p-pci,fsdev=kernbed{share},mount_tag=second{share}")
    };
    only_what_is_writable_changes(
        &format!("{} {} {}", over_9p(), device(0), device(1)),
        "-t 9p -o trans=virtio second",
    );
}

/// `how_to_mount` has the words for `mount`, up to the number of the share.
fn only_what_is_writable_changes(flags: &str, how_to_mount: &str) {
    let dir = scratch();
    let at = |name: &str| dir.path().join(name);
    ["open", "closed", "closed/folder"].iter().for_each(|name| fs::create_dir(at(name)).unwrap());
    fs::write(at("closed/file"), "original").unwrap();
    symlink(at("closed/file"), at("open/absolute")).unwrap();
    symlink("../closed", at("open/relative")).unwrap();
    let attempts = r#"echo kept > open/new; mkdir open/dir; mv open/new open/dir/moved
        echo a >> open/absolute; echo b >> open/relative/file; ln -s ../closed/file open/planted; echo c >> open/planted
        mv closed/folder closed/renamed; cat closed/file
        if ln closed/file open/hard; then exit 1; fi
        if mknod open/device c 1 3; then exit 1; fi
        mkdir /raw /open; mount ${HOW}0 /raw; mount -o remount,rw /raw; mount ${HOW}1 /open
        cd "/raw$PWD/closed"
        for attempt in 'echo d > file' 'rm file' 'chmod 0 file' 'mv file other' 'touch file' 'mkdir new' 'ln -s x new' 'echo e > /open/../closed/file'; do
            if sh -c "$attempt"; then exit 1; fi
        done"#;
    let before = fs::metadata(at("closed/file")).unwrap();
    let flags: Vec<_> = flags.split(' ').chain(["--rw=open"]).collect();
    let ran = output(script(&flags, attempts).env("HOW", how_to_mount).current_dir(&dir));
    ran.exits(0).prints("originala\nb\nc\n").says("Read-only file system");
    let after = fs::metadata(at("closed/file")).unwrap();
    assert_eq!(fs::read_to_string(at("closed/file")).unwrap(), "original");
    assert_eq!(
        (before.permissions(), before.modified().unwrap()),
        (after.permissions(), after.modified().unwrap())
    );
    assert!(at("closed/folder").exists() && fs::read_dir(at("closed")).unwrap().count() == 2);
    assert_eq!(fs::read_to_string(at("open/dir/moved")).unwrap(), "kept\n");
}

#[test]
#[ignore = "full: different_mounts"]
fn files_on_different_mounts_of_the_host_are_different_files() {
    let dir = scratch();
    let in_guest = r#"! cmp -s a/m/f b/m/f && ! diff -q a/m/f b/m/f && test a/m/f -ef a/m/link || exit 1; touch a/m/new b/m/new
        ! test a/m/new -ef b/m/new || exit 1
        before=$(stat -c %i b/m/f); test "$(find b/m -name f -printf %i)" = "$before"
        echo 3 > /proc/sys/vm/drop_caches; test "$(stat -c %i b/m/f)" = "$before"; echo apart"#;
    fs::write(dir.path().join("check"), in_guest).unwrap();
    for flags in [OVER_VIRTIOFS, &over_9p()] {
        let script = format!(
            r#"unshare -rm sh -ec 'for top in a b; do mkdir -p $top/m; mount -t tmpfs none $top/m; echo $top > $top/m/f; done
        ln a/m/f a/m/link; kernbed run {flags} -- sh -e check; kernbed run {flags} --rw . -- sh -e check'"#
        );
        on_host(dir.path(), &script).exits(0).says("apart\nFiles a/m/f and b/m/f differ\napart\n");
    }
}
