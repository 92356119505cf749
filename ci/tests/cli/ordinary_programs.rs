//! Programs that assume an ordinary machine.

use std::fs;

use kernbed_fixtures::{output, sh};

use crate::kernels::as_plain_user;
use crate::{SmallKernel, on_host, run, scratch, script};

#[test]
#[ignore = "full: sudo_works"]
fn the_host_name_resolves_and_sudo_works_for_a_user_without_root() {
    let dir = scratch();
    SmallKernel::new(dir.path());
    let steps = r#"getent hosts "$(hostname)" | xargs; sudo -n true; sudo -n -u nobody whoami; su -c whoami; getent hosts localhost > /dev/null"#;
    let ran = output(&mut as_plain_user(dir.path(), &["run", "-k", "tree", "--", "sh", "-ec", steps]));
    ran.exits(0).prints("127.0.1.1 kernbed\nnobody\nroot\n").omits("sudo:");
}

#[test]
fn devices_mounts_and_run_are_as_on_a_booted_debian() {
    let dir = scratch();
    let steps = r#"stat -c %a /dev/fuse /dev/net/tun /run/lock "$XDG_RUNTIME_DIR"; ls /run | xargs; cat mine
        for place in /sys/kernel/config /sys/fs/fuse/connections /proc/sys/fs/binfmt_misc /dev/hugepages; do mountpoint -q $place; done
        cat /sys/fs/cgroup/cgroup.subtree_control"#;
    std::fs::write(dir.path().join("steps"), steps).unwrap();
    let with_services = format!(
        "mount -t tmpfs none /run; mkdir -p /run/systemd/system /run/dbus /run/work; cd /run/work; echo seen > mine
        XDG_RUNTIME_DIR=/run/user/7 kernbed run -- sh -e {}/steps",
        dir.path().display()
    );
    on_host(dir.path(), &format!("unshare --map-root-user --mount sh -ec '{with_services}'"))
        .exits(0)
        .prints("666\n666\n1777\n700\nlock shm user work\nseen\ncpu memory pids\n");
}

#[test]
fn any_user_of_the_guest_owns_what_it_makes_in_a_writable_folder() {
    let dir = scratch();
    let steps = r#"chmod 1777 .; touch roots given; chown nobody given
        setpriv --reuid=65534 --regid=65534 --clear-groups sh -ec 'touch f; mkdir d; echo kept > d/inner; chmod 600 f; rm given; ! rm -f roots'
        echo 3 > /proc/sys/vm/drop_caches; stat -c %u f d d/inner roots"#;
    output(script(&["--rw=."], steps).current_dir(&dir)).exits(0).prints("65534\n65534\n65534\n0\n");
    assert_eq!(sh(&dir, "cat d/inner; find . ! -user $(id -u)", &[]), "kept\n");
}

#[test]
fn a_writable_folder_takes_files_without_a_name() {
    let dir = scratch();
    let program = r#"#include <assert.h>
        int main(void) {
            int secret = open(".", O_TMPFILE | O_RDWR | O_EXCL, 0600), later = open(".", O_TMPFILE | O_RDWR, 0644);
            struct stat status;
            assert(write(secret, "four", 4) == 4 && !fstat(secret, &status) && status.st_size == 4);
            assert(write(later, "kept", 4) == 4 && later == 4);
            assert(!close(open("/proc/self/fd/4", O_RDONLY)) && !usleep(200000));
            assert(!linkat(AT_FDCWD, "/proc/self/fd/4", AT_FDCWD, "named", AT_SYMLINK_FOLLOW));
            assert(!close(open(".", O_TMPFILE | O_RDWR, 0644)));
        }"#;
    fs::write(dir.path().join("program.c"), program).unwrap();
    sh(
        &dir,
        "mkdir out; cc -D_GNU_SOURCE -include fcntl.h -include sys/stat.h -include unistd.h program.c",
        &[],
    );
    output(script(&["--rw=out"], "cd out; ../a.out").current_dir(&dir)).exits(0);
    assert_eq!(sh(&dir, "ls -A out; cat out/named", &[]), "named\nkept");
}

#[test]
fn a_container_runs_on_an_overlay_whose_upper_layer_is_on_a_disk() {
    let dir = scratch();
    let lay_out =
        r#"apt-get -qq download runc busybox-static; for deb in *.deb; do dpkg-deb -x "$deb" files; done"#;
    sh(&dir, lay_out, &[]);
    let steps = r#"files=$PWD/files; runc=$files/usr/sbin/runc; cd /mnt/x; mkdir lower upper work rootfs; cp "$files/bin/busybox" lower
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none rootfs; "$runc" spec
        sed -i 's/"terminal": true/"terminal": false/; s/"readonly": true/"readonly": false/
            s|"sh"$|"/busybox", "sh", "-c", "echo $$ $(/busybox hostname) > /made"|' config.json
        "$runc" run one; cat upper/made"#;
    output(script(&["--disk=1G:/mnt/x"], steps).current_dir(&dir)).exits(0).prints("1 runc\n");
}

#[test]
#[ignore = "full: bcc"]
fn bcc_compiles_its_program_against_the_headers() {
    let steps = r#"(while sleep 1; do cat /etc/debian_version > /dev/null; done) &
        /usr/sbin/opensnoop-bpfcc -n cat -d 10"#;
    run(&["--headers"], steps).exits(0).says("/etc/debian_version");
}
