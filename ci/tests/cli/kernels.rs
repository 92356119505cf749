//! Every way to name a kernel, and what is said of one that will not do.

use std::fs;
use std::path::Path;

use kernbed_fixtures::{Ran, debian, output, scrubbed, sh, unprivileged};

use crate::web_server::{file, serve};
use crate::{KERNBED, SmallKernel, on_host, scratch, text};

/// `kernbed ARGS` in `dir` as a user without root, who has a cache there.
pub fn as_plain_user(dir: &Path, args: &[&str]) -> std::process::Command {
    // The build folder may be closed to that user.
    sh(dir, r#"test -e kernbed || cp "$1" kernbed"#, &[KERNBED.as_ref()]);
    let mut command = scrubbed(dir.join("kernbed"));
    unprivileged(&mut command)
        .current_dir(dir)
        .env("PATH", "/usr/bin:/bin")
        .env("KERNBED_CACHE", "cache")
        .args(args);
    command
}

/// Boots `spec`, and checks that it is that release and has its modules.
pub fn boots(dir: &Path, spec: &str, release: &str) {
    let check = [
        "run",
        "-k",
        spec,
        "--cold",
        "--module=veth",
        "--rw=.",
        "--",
        "sh",
        "-ec",
        "uname -r; : > /written; : > written",
    ];
    output(&mut as_plain_user(dir, &check)).exits(0).prints(&format!("{release}\n"));
}

fn fetch(dir: &Path, args: &[&str]) -> Ran {
    output(&mut as_plain_user(dir, &[&["kernel", "fetch"], args].concat()))
}

const MAKE_DEB: &str = r#"mkdir -p "$1/DEBIAN"; printf 'Package: %s\nVersion: %s\nArchitecture: amd64\nDescription: x\nMaintainer: x\n' "$2" "$3" > "$1/DEBIAN/control"
    dpkg-deb -Zgzip -z1 --root-owner-group --build "$1" "$2_$3_amd64.deb"; rm -r "$1/DEBIAN""#;

pub fn make_deb(dir: &Path, tree: &str, name: &str, version: &str) -> String {
    sh(dir, MAKE_DEB, &[tree.as_ref(), name.as_ref(), version.as_ref()]);
    format!("{name}_{version}_amd64.deb")
}

#[test]
fn a_deb_boots_from_a_url_whose_checksum_is_verified() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let deb = make_deb(dir.path(), "tree", "linux-image-x", "1");
    let top = dir.path().to_owned();
    let url = format!("http://{}/{deb}#sha256=", serve(move |request| file(&top, &request.path)));
    fetch(dir.path(), &[&format!("{url}{}", "0".repeat(64))])
        .exits(3)
        .says("amd64.deb is not the file that was asked for");
    assert!(kernel.stored("downloads").is_empty() && kernel.stored("tmp").is_empty());
    let url = url + &sh(&dir, r#"sha256sum "$1""#, &[deb.as_ref()])[..64];
    fetch(dir.path(), &[&url]).exits(0);
    boots(dir.path(), &deb, &kernel.release);
    fs::remove_file(dir.path().join(&deb)).unwrap();
    boots(dir.path(), &url, &kernel.release);
}

#[test]
#[ignore = "full: an_arch_package"]
fn an_rpm_and_an_arch_package_boot() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    // Both distributions keep the image and the config beside the modules.
    let repack = r#"mv "tree/boot/vmlinuz-$1" "tree/usr/lib/modules/$1/vmlinuz"; mv "tree/boot/config-$1" "tree/usr/lib/modules/$1/config"
        tar -C tree --zstd -cf linux.pkg.tar.zst usr
        printf 'Name: kernel\nVersion: 1\nRelease: 1\nSummary: x\nLicense: x\nAutoReqProv: no\n%%description\n%%files\n/usr\n' > spec
        rpmbuild -bb --quiet --buildroot "$PWD/tree" -D "_topdir $PWD" -D '_binary_payload w1.zstdio' -D '_rpmfilename kernel.rpm' -D "_rpmdir $PWD" spec"#;
    sh(&dir, repack, &[kernel.release.as_ref()]);
    boots(dir.path(), "kernel.rpm", &kernel.release);
    boots(dir.path(), "linux.pkg.tar.zst", &kernel.release);
}

#[test]
#[ignore = "full: rpm_6"]
fn rpm_6_makes_a_package_that_boots() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    debian::unpack_with_needs("forky", "rpm", &dir.path().join("rpm"));
    let rpmbuild =
        debian::launcher(&dir.path().join("rpm"), "rpmbuild", "RPM_CONFIGDIR=$top/usr/lib/rpm", "");
    let pack = r#"mkdir tree/usr/share; echo odd > tree/usr/share/a; ln tree/usr/share/a tree/usr/share/b; ln -s a tree/usr/share/c
        printf 'Name: kernel\nVersion: 1\nRelease: 1\nSummary: x\nLicense: x\nAutoReqProv: no\n%%description\n' > spec
        printf '%%install\ncp -a %s/tree/. %%{buildroot}\n%%files\n/boot\n/usr\n%%ghost /ghost\n' "$PWD" >> spec
        "$1" -bb --quiet -D '_rpmformat 6' -D '__os_install_post %{nil}' -D 'debug_package %{nil}' -D "_topdir $PWD" -D "_tmppath $PWD" \
            -D '_binary_payload w.ufdio' -D '_rpmfilename kernel.rpm' -D "_rpmdir $PWD" spec
        grep -q 07070X0000000 kernel.rpm"#;
    sh(&dir, pack, &[&rpmbuild]);
    boots(dir.path(), "kernel.rpm", &kernel.release);
}

#[test]
#[ignore = "full: a_bare_image"]
fn a_bare_image_boots_even_with_nothing_beside_it() {
    let (dir, elsewhere) = (scratch(), scratch());
    let kernel = SmallKernel::new(elsewhere.path());
    sh(&dir, r#"gzip -1 < "$1" > image.gz; echo seen > file"#, &[&kernel.image()]);
    fs::write(elsewhere.path().join("file"), "also\n").unwrap();
    let ran = output(&mut as_plain_user(
        dir.path(),
        &[
            "run",
            "-k",
            "image.gz",
            "--",
            "sh",
            "-ec",
            "uname -r; cat file \"$0\"; : > /tmp/own",
            text(&elsewhere.path().join("file")),
        ],
    ));
    ran.exits(0).prints(&format!("{}\nseen\nalso\n", kernel.release)).says("this kernel has no overlayfs");
}

#[test]
fn a_build_tree_with_an_uncompressed_vmlinux_boots() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let lay_out = r#"mkdir -p build/fs; cp "tree/boot/config-$2" build/.config; cp tree/usr/lib/modules/*/kernel/* build/fs; cd build
        zstd -qd --rm fs/overlay.ko.zst; gunzip fs/veth.ko.gz; printf 'fs/overlay.o\nfs/veth.o\n' > modules.order
        start=$(( ($(od -An -tu1 -j497 -N1 "$1") + 1) * 512 + $(od -An -tu4 -j584 -N4 "$1") ))
        tail -c "+$((start + 1))" "$1" | head -c "$(( $(od -An -tu4 -j588 -N4 "$1") - 4 ))" | zstd -qd > vmlinux"#;
    sh(&dir, lay_out, &[&kernel.image(), kernel.release.as_ref()]);
    boots(dir.path(), "build", &kernel.release);
}

#[test]
fn a_kernel_split_over_packages_and_the_hosts_own_are_found() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    sh(
        &dir,
        "mkdir split; tar -C tree -cf split/a.tar boot; tar -C tree -czf split/b.tgz usr; : > split/README",
        &[],
    );
    let ran = fetch(dir.path(), &["split", "tree", text(&kernel.image())]);
    for line in ran.exits(0).stdout.lines() {
        assert!(Path::new(line.split_once('\t').unwrap().1).join("modules/kernel/veth.ko").exists());
    }
    fetch(dir.path(), &["split/b.tgz"]).exits(2).says("holds no kernel").says("put them all in one folder");
    // The one machine whose own kernel is sure to have an image is a guest.
    let modules = "rm /lib/modules/$(uname -r); cp -r tree/usr/lib/modules/* /lib/modules; cp tree/boot/vmlinuz-* /boot";
    let inside =
        format!("kernbed run -- sh -ec '{modules}; KERNBED_CACHE=/dev/shm/c kernbed kernel fetch host'");
    on_host(dir.path(), &inside).exits(0).says(&format!("{}\t/dev/shm/c/", kernel.release));
}

#[test]
fn a_kernel_that_will_not_do_is_refused_before_it_boots() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let deb = make_deb(dir.path(), "tree", "linux-image-x", "1");
    let damage = r#"head -c 5000000 "$1" > short; head -c 5000000 "$2" > short.deb; mkdir source; : > source/Kbuild; mkfifo fifo
        mkdir -p old/arch/x86/boot old/include/generated; cp "$1" old/arch/x86/boot/bzImage
        echo '#define UTS_VERSION "2 SMP today"' > old/include/generated/utsversion.h
        sed -i '/^CONFIG_VIRTIO_FS=/d' tree/boot/config-*"#;
    sh(&dir, damage, &[&kernel.image(), deb.as_ref()]);
    for (spec, message) in [
        ("short", "it is truncated: 5000000 bytes of "),
        ("short.deb", "cannot unpack "),
        ("/etc/passwd", "is no x86-64 or arm64 kernel or kernel package"),
        ("/bin/sh", "is no x86-64 or arm64 kernel or kernel package"),
        ("absent", "cannot find the kernel absent"),
        ("fifo", "neither a file nor a folder"),
        ("old", "bzImage is not from the tree's last build"),
        ("source", "source holds no kernel"),
        ("tree", "cannot share the host's files\n  CONFIG_VIRTIO_FS is not set in "),
        ("tree", "CONFIG_NET_9P, CONFIG_NET_9P_VIRTIO, CONFIG_9P_FS for 9p"),
    ] {
        output(&mut as_plain_user(dir.path(), &["run", "-k", spec, "--", "true"]))
            .exits(125)
            .says(message)
            .omits("booting");
    }
}

#[test]
fn an_apt_name_keeps_its_kernel_offline_until_it_is_updated() {
    let dir = scratch();
    SmallKernel::new(dir.path());
    let publish = |version: &str| {
        fs::write(dir.path().join("tree/version"), version).unwrap();
        let deb = make_deb(
            dir.path(),
            "tree",
            &format!("linux-image-{version}+x-cloud-amd64"),
            &format!("{version}-1"),
        );
        let index = r#"mkdir -p archive/dists/local/main/binary-amd64; mv "$1" archive; cd archive
            for deb in *.deb; do
                dpkg-deb -f "$deb"; printf 'Filename: %s\nSize: %s\nSHA256: %.64s\n\n' "$deb" "$(wc -c < "$deb")" "$(sha256sum "$deb")"
            done > dists/local/main/binary-amd64/Packages
            export GNUPGHOME="$PWD/../gnupg"; cd dists/local; list=main/binary-amd64/Packages
            if mkdir -m700 "$GNUPGHOME"; then gpg -q --batch --passphrase '' --quick-gen-key archive ed25519; gpg --export > ../../../key.gpg; fi
            printf 'Suite: local\nDate: %s\nSHA256:\n %.64s %s %s\n' "$(date -Ru)" "$(sha256sum $list)" "$(wc -c < $list)" $list | gpg -q --clearsign > InRelease
            gpgconf --kill gpg-agent"#;
        sh(&dir, index, &[deb.as_ref()]);
    };
    let settings = |keyring: &str| {
        fs::write(
            dir.path().join("kernbed.toml"),
            format!("[apt]\narchive = \"file:{}/archive\"\n{keyring}", text(dir.path())),
        )
    };
    let spec = "apt:local/9.1";
    publish("9.1.9");
    settings("").unwrap();
    fetch(dir.path(), &[spec]).exits(3).says("cannot get apt:local/9.1").says("is not signed");
    settings("keyring = \"key.gpg\"").unwrap();
    fetch(dir.path(), &["apt:local/9.2"]).exits(2).says("the archive has 9.1");
    let first = fetch(dir.path(), &[spec]).exits(0).says("linux-image-9.1.9+x").stdout.clone();

    // A release that has left the archive is taken from that of old ones.
    sh(&dir, "cp -r archive old; mv old/dists/local old/dists/bullseye", &[]);
    fetch(dir.path(), &["apt:bullseye/9.1"]).exits(3);
    settings(&format!("keyring = \"key.gpg\"\nold-archive = \"file:{}/old\"", text(dir.path()))).unwrap();
    fetch(dir.path(), &["apt:bullseye/9.1"]).exits(0).prints(&first);

    publish("9.1.10");
    fs::rename(dir.path().join("archive"), dir.path().join("offline")).unwrap();
    fetch(dir.path(), &["--update", spec]).exits(3);
    fetch(dir.path(), &[spec]).exits(0).prints(&first);
    fs::rename(dir.path().join("offline"), dir.path().join("archive")).unwrap();
    fetch(dir.path(), &[spec]).exits(0).prints(&first);
    let second = fetch(dir.path(), &["--update", spec]).exits(0).says("linux-image-9.1.10+x").stdout.clone();
    output(&mut as_plain_user(dir.path(), &["kernel", "gc"])).exits(0);
    output(&mut as_plain_user(dir.path(), &["kernel", "list"]))
        .says("apt:local/9.1\n")
        .says("\n2 kernels in ");
    fetch(dir.path(), &[spec]).exits(0).prints(&second).omits("downloading");
}

#[test]
fn a_tree_is_refused_if_what_it_was_built_from_has_been_edited_since() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let built = r#"mkdir -p linux/arch/x86/boot linux/mm linux/include/config; cd linux
        echo 'savedcmd_mm/slub.o := gcc -D__KERNEL__ -c mm/slub.c mm/slab.h $(wildcard include/config/SMP)' > mm/.slub.o.cmd
        echo "savedcmd_mm/toy.o := gcc -D__KERNEL__ -DMODULE -DKBUILD_MODFILE='\"mm/toy\"' -c mm/toy.c" > mm/.toy.o.cmd
        cp "$1"/boot/config-* .config; cp "$1"/boot/vmlinuz-* arch/x86/boot/bzImage"#;
    sh(dir.path(), built, &[&kernel.tree]);
    let fetch = |name| output(kernel.kernbed(&["kernel", "fetch", name]).current_dir(dir.path()));
    let with_newer = |files: &str| {
        let all = "Makefile .config include/config/SMP mm/slub.c mm/slab.h mm/toy.c mm/unused.c mm/toy.ko include/config";
        sh(dir.path(), &format!("cd linux; touch -d yesterday {all}; touch -d tomorrow {files}"), &[]);
        fetch("linux")
    };
    for up_to_date in ["mm/unused.c toy.mod.c", "mm/toy.c mm/toy.ko", "Makefile include/config"] {
        with_newer(up_to_date).exits(0);
    }
    for edited in ["mm/slab.h", "mm/toy.c", "Makefile", ".config", "include/config/SMP", "mm/slub.c"] {
        with_newer(edited).exits(2).says(&format!("{edited} is newer than the kernel")).says("run make");
    }
    fetch("linux/arch/x86/boot/bzImage").exits(0);
}
