//! What is tested is what was named: this module, these parameters, this build.

use std::process::Stdio;

use kernbed_fixtures::{Running, output, sh, wait_until};

use crate::project::Project;
use crate::run;

/// A module that says `WORD`, which is a macro, when it is loaded.
fn module_source(before: &str) -> String {
    format!(
        "#include <linux/module.h>\n{before}\nstatic int start(void) {{ pr_info(\"mine says \" WORD \"\\n\"); return 0; }}\n\
         static void stop(void) {{}}\nmodule_init(start);\nmodule_exit(stop);\nMODULE_LICENSE(\"GPL\");\n"
    )
}

#[test]
fn the_users_module_takes_the_place_of_the_kernels_or_the_run_is_refused() {
    let project = Project::new("kernel = \"apt:6.12\"");
    project.write("mine/Kbuild", "obj-m := overlay.o dummy.o\n");
    for name in ["overlay", "dummy", "configfs"] {
        project.write(&format!("mine/{name}.c"), &module_source("#define WORD \"hello\""));
    }
    project.run("gate --module ./mine -- true").exits(3).says("a module of its name is built in or in use");

    project.write("mine/Kbuild", "obj-m := dummy.o configfs.o\n");
    let again = "sh -c 'modprobe -r dummy; modprobe dummy; dmesg | grep -c \"mine says\"'";
    project.run(&format!("run --module dummy --module ./mine -- {again}")).exits(0).prints("3\n");
}

#[test]
fn a_parameter_takes_effect_or_the_run_is_refused() {
    run(&["--module=dummy numdummys=2"], "true")
        .exits(125)
        .says("the module dummy has no parameter numdummys");
    run(&["--module=dummy", "--kernel-arg=dummy.numdummys=2"], "true")
        .exits(125)
        .says("has no parameter numdummys");
    run(&["--module=dummy numdummies=1", "--kernel-arg=dummy.numdummies=2"], "true")
        .exits(125)
        .says("give only one");
    run(&["--module=overlay metacopy=1"], "true").exits(125).says("--kernel-arg overlay.PARAMETER=VALUE");
    run(&["--module=printk time=0"], "true").exits(125).says("--kernel-arg printk.PARAMETER=VALUE");
    let count = "ls /sys/class/net | grep -c dummy";
    run(&["--module=rtnl-link-dummy", "--module=dummy numdummies=3"], count).exits(0).prints("3\n");
    for modprobe in ["modprobe", "/proc/1/exe"] {
        let again = format!("{modprobe} -r dummy; {modprobe} dummy; {count}");
        run(&["--module=dummy numdummies=3"], &again).exits(0).prints("3\n");
    }
    let at_boot = ["--kernel-arg=overlay.metacopy=1 dummy.numdummies=2", "--module=dummy"];
    run(&at_boot, &format!("cat /sys/module/overlay/parameters/metacopy; {count}")).exits(0).prints("Y\n2\n");
}

#[test]
fn a_module_is_built_again_after_any_change_to_what_it_was_built_from() {
    let project = Project::new("kernel = \"apt:6.12\"");
    let top = project.path().display();
    project.write("mine/mine.c", &module_source(&format!("#include \"{top}/word.h\"")));
    project.write(
        "mine/Kbuild",
        &format!("obj-m := mine.o\ninclude {top}/rules.mk\nccflags-y += -DTHIRD='\"$(THIRD)\"'\n"),
    );
    let says = |third: &str| {
        let mut command = project.command("run --module ./mine -- sh -c 'dmesg | grep -o \"says.*\"'");
        output(command.env("THIRD", third))
    };
    let set = |file, text: &str| project.write(file, text);
    set("word.h", "#define WORD \"a\" SECOND THIRD\n");
    set("rules.mk", "ccflags-y += -DSECOND='\"b\"'\n");
    says("c").exits(0).prints("says abc\n");
    says("c").prints("says abc\n").omits("building");
    set("word.h", "#define WORD \"A\" SECOND THIRD\n");
    says("c").prints("says Abc\n");
    set("rules.mk", "ccflags-y += -DSECOND='\"B\"'\n");
    says("c").prints("says ABc\n");
    says("C").prints("says ABC\n");
}

#[test]
fn a_module_gets_what_its_makefile_hands_on_and_what_it_asks_a_command_for() {
    let project = Project::new("kernel = \"apt:6.12\"");
    project.write("mine/mine.c", &module_source("#define WORD __stringify(FIRST) __stringify(SECOND)"));
    let rule =
        "$(MAKE) -C /lib/modules/$(shell uname -r)/build M=$(PWD) CONFIG_MINE=m KCFLAGS=-DFIRST=a modules";
    let later = project.path().join("later");
    let second = format!("ccflags-y += -DSECOND=$(shell cat {}/word)", project.path().display());
    project.write(
        "mine/Makefile",
        &format!("obj-$(CONFIG_MINE) := mine.o\n{second}\nall:\n\t{rule}; touch {}\n", later.display()),
    );
    for word in ["b", "c"] {
        project.write("word", word);
        project.run("run --module ./mine -- dmesg").exits(0).says(&format!("says a{word}\n"));
    }
    assert!(!later.exists());
}

#[test]
fn suites_whose_builds_write_one_file_each_test_their_own() {
    let suite = |name, program| {
        format!(
            "[suites.{name}]\nkind = \"command\"\nbuild = [\"cp\", \"/bin/{program}\", \"built\"]\ncommand = [\"sh\", \"-c\", \"./built\"]\n"
        )
    };
    let project = Project::new(&(suite("a", "false") + &suite("b", "true")));
    project.run("gate -k apt:6.12 -k apt:6.1 -j 2 --retries 0 --report-dir out").exits(1);
    assert_eq!(project.statuses("out"), ["fail a", "pass b", "fail a", "pass b"]);
}

#[test]
fn cargo_suites_with_other_features_each_test_their_own_program() {
    let suite = |name, features| {
        format!("[suites.{name}]\nkind = \"libtest\"\ncargo = [\"--test=t\", \"--features={features}\"]\n")
    };
    let project = Project::new(&(suite("a", "broken") + &suite("b", "")));
    project.write(
        "Cargo.toml",
        "[package]\nname = \"p\"\nedition = \"2021\"\n[features]\nbroken = []\n[workspace]\n",
    );
    project.write("src/main.rs", "fn main() { assert!(!cfg!(feature = \"broken\")) }");
    project.write(
        "tests/t.rs",
        "#[test] fn t() { assert!(std::process::Command::new(env!(\"CARGO_BIN_EXE_p\")).status().unwrap().success()) }",
    );
    output(
        project.command("gate -k apt:6.12 --retries 0 --report-dir out").env("CARGO_TARGET_DIR", "target"),
    )
    .exits(1);
    assert_eq!(project.statuses("out"), ["fail t", "pass t"]);
}

#[test]
fn two_gates_in_one_folder_each_test_the_go_build_of_their_own_flags() {
    let project =
        Project::new("vm.rw = [\"signs\"]\ntests.jobs = 1\ntests.retries = 0\n[suites.s]\nkind = \"go\"\n");
    project.write("signs/none", "");
    project.write("go.mod", "module m\ngo 1.18\n");
    project.write("broken.go", "//go:build broken\npackage m\nfunc init() { isBroken = true }\n");
    project.write("m.go", "package m\nvar isBroken bool\n");
    project.write(
        "m_test.go",
        "package m\nimport (\"os\"; \"testing\"; \"time\")\nfunc TestA(t *testing.T) {\n\
         os.WriteFile(\"signs/waits\", nil, 0o644)\n\
         for _, err := os.Stat(\"signs/go\"); isBroken && err != nil; _, err = os.Stat(\"signs/go\") { time.Sleep(1e8) }\n\
         if isBroken { t.Fail() }\n}\nfunc TestB(t *testing.T) { if isBroken { t.Fail() } }\n",
    );
    let mut first = project.command("gate -k apt:6.12 --report-dir out");
    let first = Running::start(first.env("GOFLAGS", "-tags=broken").stdin(Stdio::null()));
    wait_until("the first gate runs its test", || project.path().join("signs/waits").exists());
    project.run("gate -k apt:6.12 -a TestB").exits(0);
    project.write("signs/go", "");
    first.finish().exits(1);
    assert_eq!(project.statuses("out"), ["fail TestA", "fail TestB"]);
}

#[test]
fn a_program_that_is_replaced_while_it_runs_gets_no_pass() {
    let project = Project::new("vm.rw = [\".\"]\n[suites.s]\nkind = \"command\"\ncommand = [\"./test\"]\n");
    project.write("test", "#!/bin/sh\ncp /bin/false new; mv new test");
    project.run("gate -k apt:6.12").exits(3).says("test has changed while its suite ran");
}

#[test]
fn the_machines_own_kernel_never_stands_in_for_the_default() {
    let project = Project::new("cache.dir = \"cache\"\napt.archive = \"file:/nowhere\"\n");
    let ran = output(project.command("kernel fetch").env_remove("KERNBED_CACHE"));
    ran.exits(3).says("cannot get the default kernel").says("`host` for this machine's own");
}

#[test]
fn an_object_for_the_registers_of_another_architecture_fails_where_it_reads_them() {
    let project = Project::without_settings();
    project.write(
        "probes.c",
        "struct user_pt_regs { long regs[31], sp, pc, pstate; };\n#define PROBE __attribute__((section(\"kprobe/vfs_read\"), used))\n\
         PROBE int reads(struct user_pt_regs *context) { return context->regs[0]; }\n\
         PROBE int does_not(struct user_pt_regs *context) { return 0; }\n",
    );
    project
        .run("verify -k apt:6.12 probes.c --report-dir out")
        .exits(1)
        .says("compiled to read the registers of arm64");
    assert_eq!(project.statuses("out"), ["fail probes", "fail probes/reads", "pass probes/does_not"]);
}

#[test]
fn a_gate_waits_for_one_in_the_same_folder_whose_build_it_would_spoil() {
    let suite = |name, status| {
        format!(
            "[suites.{name}]\nkind = \"command\"\nbuild = [\"sh\", \"-c\", \"echo exit {status} > t.sh\"]\ncommand = [\"sh\", \"-c\", \"sleep 2; sh t.sh\"]\n"
        )
    };
    let project = Project::new(&[suite("bad", 1), suite("good", 0)].concat());
    let first =
        kernbed_fixtures::Running::start(&mut project.command("gate -k apt:6.12 --retries 0 --suite bad"));
    kernbed_fixtures::wait_until("the first has built", || project.path().join("t.sh").exists());
    let waiting = format!("waiting for the build of process {}, `kernbed gate` in ", first.child.id());
    project.run("gate -k apt:6.12 --suite good").exits(0).says(&waiting);
    first.finish().exits(1);
}

#[test]
fn a_kernel_argument_for_a_parameter_that_its_module_lacks_is_refused() {
    let project = Project::without_settings();
    project
        .run("run -k apt:6.12 --kernel-arg dummy.numdummys=2 -- modprobe dummy")
        .exits(125)
        .says("it has these: numdummies");
    project.run("run -k apt:6.12 --kernel-arg tcp_cubic.bta=500 -- true").exits(125).says("beta, bic_scale");
    // No list of parameters has this one.
    project
        .run("run -k apt:6.12 --kernel-arg pci_hotplug.dyndbg=+p --kernel-arg apparmor.debug=0 -- true")
        .exits(0);
    project
        .run("run -k apt:6.12 --kernel-arg sysctl.net.ipv4.ip_forwrd=1 -- true")
        .exits(125)
        .says("ip_forwrd=1': parameter not found");
    project
        .run("run -k apt:6.12 --kernel-arg printk.time=maybe -- true")
        .exits(125)
        .says("`maybe' invalid for");
}

#[test]
fn a_kernel_argument_is_refused_if_the_kernel_warns_of_its_value_and_not_if_it_is_for_user_space() {
    let run = |argument: &str| {
        Project::without_settings()
            .run(&format!("run -k apt:6.12 --kernel-arg {argument} -- cat /proc/cmdline"))
    };
    run("preempt=ful").exits(125).says("unsupported mode: ful");
    run("transparent_hugepage=nevr").exits(125).says("cannot parse");
    run("ours=1").exits(0).says("ours=1");
}

#[test]
fn a_kernel_that_the_gate_has_twice_must_be_given_by_its_name() {
    let kernels = r#"gate.kernels = [{ name = "a", kernel = "apt:6.12" }, { name = "b", kernel = "apt:6.12", cpus = 1 }]"#;
    Project::new(kernels).run("gate -k apt:6.12 -- true").exits(2).says("name those that you want: a, b");
}

#[test]
fn the_kernel_of_the_settings_keeps_its_baseline_when_it_is_named() {
    let project =
        Project::new("kernel = \"apt:6.12\"\n[suites.s]\nkind = \"tap\"\ncommand = [\"cat\", \"tap\"]\n");
    project.write("tap", "1..2\nok 1 a\nok 2 b\n");
    project.run("gate --bless").exits(0);
    project.write("tap", "1..1\nok 1 a\n");
    project.run("gate -k apt:6.12").exits(1).says("1 vanished");
}

#[test]
#[ignore = "full: arm64_refuses"]
fn arm64_refuses_an_object_that_reads_the_registers_of_x86_64() {
    let project = Project::without_settings();
    project.write(
        "probes.c",
        "#include <linux/ptrace.h>\n#define PROBE __attribute__((section(\"kprobe/vfs_read\"), used))\n\
         PROBE int reads(struct pt_regs *context) { return context->rdi; }\n\
         PROBE int does_not(struct pt_regs *context) { return 0; }\n",
    );
    let clang = kernbed_build::internal::Clang::choose(None).unwrap().program;
    sh(
        project.path(),
        r#""$1" -O2 -g -target bpf -I/usr/include/x86_64-linux-gnu -c probes.c -o probes.bpf.o"#,
        &[&clang],
    );
    project.run("verify -k apt:6.12 probes.bpf.o").exits(0);
    project
        .run("verify -k apt:6.12 --arch arm64 probes.bpf.o --report-dir out")
        .exits(1)
        .says("compiled to read the registers of x86-64");
    assert_eq!(project.statuses("out"), ["fail probes", "fail probes/reads", "pass probes/does_not"]);
}
