//! The tarballs of `ci/package`.

use std::path::{Path, PathBuf};

use kernbed_fixtures::{Ran, debian, output, repository, scrubbed, sh};

use crate::init::add_object;
use crate::project::Project;
use crate::{BUILD_DIR, scratch};

/// Has `ci/package` make the release, and gives its folder.
fn release() -> PathBuf {
    let dist = Path::new(BUILD_DIR).join("dist");
    sh(repository(), r#"KERNBED_REPOSITORY=https://example.org/kernbed ci/package "$1""#, &[&dist]);
    dist
}

/// Runs a script as root, which making and entering a root both need.
fn as_root(dir: &Path, script: &str, args: &[&Path]) -> Ran {
    let become_root = r#"if [ "$(id -u)" = 0 ]; then exec "$@"; else exec sudo "$@"; fi"#;
    let mut shell = scrubbed("sh");
    output(
        shell
            .args(["-c", become_root, "sh", "unshare", "--mount", "sh", "-euc", script, "sh"])
            .args(args)
            .current_dir(dir),
    )
}

/// A new Debian 12 with QEMU and curl, and no compiler. Its user `nobody` has the home `/home`.
struct FreshDebian(tempfile::TempDir);

impl FreshDebian {
    fn new(files: &[&Path]) -> Self {
        let system = Self(scratch());
        let install = r#"archive=$1; shift
            debootstrap --variant=minbase --include=ca-certificates,curl bookworm root "$archive"
            cp -r /etc/apt/sources.list* /etc/apt/apt.conf.d root/etc/apt; cp /etc/hosts root/etc
            [ ! -e /etc/apt/sources.list.d/debian.sources ] || rm -f root/etc/apt/sources.list
            mount --rbind /dev root/dev; mount --rbind /proc root/proc
            chroot root sh -ec 'apt-get -qq update; apt-get -qq install -y --no-install-recommends qemu-system-x86 qemu-system-arm'
            cp -r "$@" root/home; chown -R nobody root/home"#;
        let archive = debian::archive();
        as_root(system.0.path(), install, &[&[archive.as_ref()], files].concat()).exits(0);
        system
    }

    fn run_as_nobody(&self, script: &str) -> Ran {
        let enter = r#"mount --rbind /dev root/dev; mount --rbind /proc root/proc; mount --rbind /sys root/sys
            exec chroot --userspec=nobody:nogroup root env -iC /home HOME=/home PATH=/home/.local/bin:/usr/bin sh -euc "$1""#;
        as_root(self.0.path(), enter, &[script.as_ref()])
    }
}

impl Drop for FreshDebian {
    fn drop(&mut self) {
        // Each mount has ended with the namespace of the script that made it.
        as_root(self.0.path(), "rm -rf --one-file-system root", &[]);
    }
}

#[test]
#[ignore = "full: tarball_in_a_fresh_root"]
fn tarball_in_a_fresh_root_verifies_an_object_with_no_rust_and_no_compiler() {
    let project = Project::without_settings();
    add_object(&project, "objects", "tool");
    let debian = FreshDebian::new(&[&release(), &project.path().join("objects")]);
    debian
        .run_as_nobody("id -un; for tool in cargo rustc cc gcc clang ld; do ! command -v $tool; done")
        .exits(0)
        .prints("nobody\n");

    let install = "cd dist; sha256sum --check SHA256SUMS; mkdir ~/.local; tar -xzf kernbed-x86_64.tar.gz -C ~/.local --strip-components 1
        cd ~/.local/share; ls man/man1/kernbed.1 bash-completion/completions/kernbed licenses/kernbed/LICENSE-MIT; kernbed --version";
    debian
        .run_as_nobody(install)
        .exits(0)
        .says("kernbed-aarch64.tar.gz: OK")
        .says(concat!("kernbed ", env!("CARGO_PKG_VERSION")));

    let table = debian.run_as_nobody("kernbed verify -k apt:6.1 -k apt:6.12 objects/tool.bpf.o");
    println!("{}", table.exits(1).stdout);
    let row = |program: &str| {
        let line = table.stdout.lines().find(|line| line.starts_with("tool ") && line.contains(program));
        line.unwrap().split_whitespace().filter(|word| ["pass", "fail"].contains(word)).collect::<Vec<_>>()
    };
    assert_eq!([row("sound"), row("wild")], [["pass", "pass"], ["fail", "fail"]]);

    debian.run_as_nobody("kernbed doctor").exits(0);
    debian
        .run_as_nobody("cd objects; kernbed init; cat .github/workflows/kernbed.yml")
        .exits(0)
        .says("KERNBED_REPOSITORY: \"https://example.org/kernbed\"");
    debian
        .run_as_nobody("kernbed verify --arch arm64 -k apt:6.12 -a tool/sound objects/tool.bpf.o; kernbed run --arch arm64 -k apt:6.12 -- uname -m")
        .exits(0)
        .says("aarch64\n");
}
