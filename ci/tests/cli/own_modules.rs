//! Modules that are built from a user's source, and the headers for that.

use std::fs;
use std::path::Path;

use kernbed_fixtures::{output, repository, sh};

use crate::project::Project;
use crate::{kernbed, run, scratch, script};

/// Copies the source of the toy module into `dir`. Returns the place of its oops, as a report must show it.
pub fn copy_toy(dir: &Path) -> String {
    let source = fs::read_to_string(repository().join("harness/fixtures/module/toy.c")).unwrap();
    fs::create_dir_all(dir).and_then(|()| fs::write(dir.join("toy.c"), &source)).unwrap();
    format!(
        "[toy]  at toy.c:{}\n",
        source.lines().position(|line| line.contains("*nowhere = 1")).unwrap() + 1
    )
}

#[test]
fn one_command_builds_a_folder_for_each_kernel_and_its_oops_shows_the_line() {
    let project = Project::new(
        "[suites.s]\nkind = \"command\"\ncommand = [\"sh\", \"-c\", \"echo oops > /proc/toy\"]\n",
    );
    let place = copy_toy(&project.path().join("driver"));
    project.run("gate -k apt:6.1 -k apt:6.12 --module ./driver --report-dir out").exits(1);
    let runs = project.runs("out");
    assert_eq!(runs.len(), 2);
    for run in runs {
        assert!(run.faults[0].report.contains(&place), "{}", run.faults[0].report);
    }
    assert_eq!(sh(project.path(), "ls -A driver", &[]), "toy.c\n");
}

#[test]
#[ignore = "full: a_folder_is_built_again"]
fn a_folder_is_built_again_when_it_has_changed_and_its_errors_are_shown() {
    let dir = scratch();
    let start = |flag| output(script(&[flag], "cat /sys/module/*/parameters/own_value").current_dir(&dir));
    start("--module=.").exits(125).says("there is no module to build in ");
    let write = |name, text: &str| fs::write(dir.path().join(name), text).unwrap();
    write(
        "first.c",
        "#include <linux/module.h>\nextern int own_value;\nmodule_param(own_value, int, 0444);\nMODULE_LICENSE(\"GPL\");\n",
    );
    write("second.c", "int own_value = 1\n");
    start("--module=.").exits(125).says("second.c:1:");
    write("second.c", "int own_value = 1;\n");
    start("--module=.").exits(0).prints("1\n");
    start("--module=. own_value=2").exits(0).prints("2\n").omits("building");
    write("kernbed.toml", "vm.modules = ['. own_value=7']");
    start("--module=. own_value=3").exits(0).prints("3\n");
    start("--module=./first.c").exits(125).says("name the folder that it lies in");
}

#[test]
fn the_modules_of_a_folder_load_after_those_that_they_need() {
    let dir = scratch();
    let write = |name, code: &str| {
        let text = format!("#include <linux/module.h>\n{code}\nMODULE_LICENSE(\"GPL\");\n");
        fs::write(dir.path().join(name), text).unwrap();
    };
    write("user.c", "extern int shared;\nmodule_param(shared, int, 0444);");
    write("base.c", "int shared = 5;\nEXPORT_SYMBOL(shared);");
    fs::write(dir.path().join("Kbuild"), "obj-m := user.o base.o\n").unwrap();
    output(script(&["--module=."], "cat /sys/module/user/parameters/shared").current_dir(&dir))
        .exits(0)
        .prints("5\n");
}

#[test]
fn the_headers_are_where_a_guest_looks_for_them() {
    let steps = "cd /lib/modules/$(uname -r); grep -c UTS_RELEASE build/include/generated/utsrelease.h
        test -f source/include/linux/bpf.h; modprobe veth; modinfo -F license veth";
    run(&["--headers"], steps).exits(0).prints("1\nGPL v2\n");
    run(&[], "test ! -e /lib/modules/$(uname -r)/build").exits(0);
}

#[test]
#[ignore = "full: newer_compiler"]
fn newer_compiler_than_the_hosts_is_fetched_with_the_headers() {
    let (dir, kernel) = (scratch(), "apt:trixie-backports/7.3");
    let place = copy_toy(dir.path());
    output(script(&["-k", kernel, "--module=."], "echo oops > /proc/toy").current_dir(&dir))
        .exits(123)
        .says(&place);
    let headers = output(&mut kernbed(&["kernel", "headers", "-k", kernel])).exits(0).stdout.clone();
    let make = r#"echo 'obj-m := toy.o' > Kbuild; make -s -C "$1" M="$PWD" modules; /sbin/modinfo -F vermagic toy.ko"#;
    assert!(sh(&dir, make, &[headers.trim().as_ref()]).starts_with("7.3."));
}
