//! Commands and suites in another userland than the host's.

use std::fs;
use std::path::Path;

use kernbed_fixtures::{Ran, output, repository, sh};

use crate::kernels::as_plain_user;
use crate::project::{Project, own_suite};
use crate::{SmallKernel, kernbed, scratch, text};

/// Makes the folder `small`, a root that has one static program and a link to it.
fn make_small_root(dir: &Path) {
    let make = r#"mkdir -p small/usr/bin; ln -s /usr/bin small/bin
        printf %s 'int main(int count, char **words) { printf("%d\n", access(words[1], F_OK)); }' |
            cc -w -static -include stdio.h -include unistd.h -xc -o small/usr/bin/finds -"#;
    sh(dir, make, &[]);
}

#[test]
#[ignore = "full: suite_of_debian"]
fn a_suite_of_debian_is_the_root_for_a_user_without_root() {
    let scratch = scratch();
    let dir = scratch.path();
    let kernel = SmallKernel::new(dir);
    let lay_out = r#"mkdir -m777 work out elsewhere; echo seen > work/file; echo hidden > elsewhere/file
        printf '#!/bin/sh\ncat file; echo kept > ../out/file; : > file; : > /etc/new; : > /tmp/new; test ! -e ../elsewhere/file && su nobody -s /bin/sh -c whoami\n' > elsewhere/own
        chmod +x elsewhere/own; ln -s own elsewhere/link"#;
    sh(dir, lay_out, &[]);
    let in_trixie = |words: &[&str]| -> Ran {
        let mut command =
            as_plain_user(dir, &[&["run", "-k", "../tree", "--root", "apt:trixie"], words].concat());
        output(command.current_dir(dir.join("work")).env("KERNBED_CACHE", dir.join("cache")))
    };
    let version = in_trixie(&["--", "cat", "/etc/debian_version"]).exits(0).stdout.clone();
    assert!(version.starts_with("13."), "{version}");
    in_trixie(&["--rw=../out", "--module=veth", "--", "../elsewhere/link"])
        .exits(0)
        .prints("seen\nnobody\n")
        .omits("downloading");
    assert_eq!(sh(dir, "cat out/file work/file", &[]), "kept\nseen\n");
    // Without overlayfs, room is made for this repository's folder after /tmp has been made writable.
    fs::copy(kernel.image(), dir.join("image")).unwrap();
    let mut bare = kernbed(&[
        "run",
        "-k",
        text(&dir.join("image")),
        "--root",
        "apt:trixie",
        "--",
        "sh",
        "-ec",
        ": > /tmp/new; ls check",
    ]);
    output(bare.current_dir(repository().join("ci"))).exits(0);
    in_trixie(&["--", "cargo"]).exits(127).says("cannot run cargo");

    output(&mut as_plain_user(dir, &["kernel", "gc"])).exits(0);
    let fetched = output(&mut as_plain_user(dir, &["kernel", "fetch", "--root", "apt:trixie"]));
    let folder =
        Path::new(fetched.exits(0).omits("downloading").stdout.trim().strip_prefix("root\t").unwrap());
    assert_eq!(fs::read_to_string(folder.join("etc/debian_version")).unwrap(), version);
}

#[test]
#[ignore = "full: without_overlayfs"]
fn a_folder_and_an_image_are_roots_with_and_without_overlayfs() {
    let scratch = scratch();
    let (dir, kernel) = (scratch.path(), SmallKernel::new(scratch.path()));
    make_small_root(dir);
    let make = r#"umoci init --layout images; umoci new --image images:small; umoci insert --rootless --image images:small small /
        mkdir bare; cp "$1" bare/image"#;
    sh(dir, make, &[&kernel.image()]);
    for (spec, root) in [("tree", "small"), ("tree", "oci:images:small"), ("bare/image", "small")] {
        for (path, found) in [("images/index.json", "0\n"), ("/etc/passwd", "-1\n")] {
            let mut command = kernel.kernbed(&["run", "-k", spec, "--root", root, "--", "/bin/finds", path]);
            output(command.current_dir(dir)).exits(0).prints(found);
        }
    }
    // The root has an older file at the command's own path.
    let stale = r#"mkdir -p "small$PWD" away; echo stale > "small$PWD/own"; cp small/usr/bin/finds own"#;
    sh(dir, stale, &[]);
    let mut command = kernel.kernbed(&["run", "--root", "../small", "--", text(&dir.join("own")), "/"]);
    output(command.current_dir(dir.join("away"))).exits(0).prints("0\n");
    for (root, message) in [
        ("absent", "cannot use absent as the root"),
        ("bare/image", "it is not a folder"),
        ("debian:trixie", "write oci:debian:trixie"),
        ("apt:a b", "names no suite"),
    ] {
        output(kernel.kernbed(&["run", "--root", root, "--", "true"]).current_dir(dir))
            .exits(125)
            .says(message);
    }
}

#[test]
fn suites_run_in_a_root_that_has_no_c_library() {
    let (project, elsewhere) = (Project::new(""), scratch());
    make_small_root(elsewhere.path());
    let suite = "[suites.s]\nkind = \"command\"\ncommand = [\"finds\", \"/etc/passwd\"]\n";
    project.write("kernbed.toml", &format!("vm.root = {:?}\n{suite}", elsewhere.path().join("small")));
    project.run("gate -k apt:6.12 --report-dir out").exits(0);
    assert_eq!(project.runs("out")[0].tests[0].output, "-1\n");

    // A test binary is tried with the root's own libraries, and so is never green without them.
    project.write("kernbed.toml", &own_suite());
    let gate = |root: &str| project.run(&format!("gate -k apt:6.12 -a perf_skip --root {root}"));
    gate(text(&elsewhere.path().join("small"))).exits(3);
    gate("apt:trixie").exits(0).says("perf_skip");
}

#[test]
fn the_users_shell_starts_in_a_root_that_has_no_other() {
    let dir = scratch();
    make_small_root(dir.path());
    let shell =
        |named: &str| output(kernbed(&["shell", "--root", "small"]).current_dir(&dir).env("SHELL", named));
    shell("/bin/finds").exits(0).says("-1");
    fs::rename(dir.path().join("small/usr/bin/finds"), dir.path().join("small/usr/bin/sh")).unwrap();
    shell("/bin/zsh").exits(0).says("-1");
}
