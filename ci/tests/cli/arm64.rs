//! arm64 guests, emulated on x86-64.

use std::fs;
use std::path::Path;
use std::process::Command;

use kernbed_fixtures::{KERNEL, Ran, arm64, debian, output, repository, scrubbed, sh};
use kernbed_kernels::arch::Arch;
use kernbed_kernels::cache::Cache;
use kernbed_kernels::{CrossCompiler, KernelSettings};
use kernbed_vm::Vm;

use crate::project::Project;
use crate::web_server::{file, serve};
use crate::{BUILD_DIR, KERNBED, kernbed, scratch, script, text};

const TARGET: &str = "aarch64-unknown-linux-gnu";

/// Runs `command` where Rust can build for arm64.
#[track_caller]
pub fn cross(command: &mut Command) -> Ran {
    output(arm64::with_rust(command, BUILD_DIR))
}

fn on_arm64(flags: &[&str], text_of_script: &str) -> Command {
    script(&[&["--arch=arm64"], flags].concat(), text_of_script)
}

/// Cargo in this repository, with a linker that finds the C libraries for arm64.
fn cargo(args: &[&str]) -> Command {
    let settings = KernelSettings { arch: Arch::named("arm64"), ..KernelSettings::default() };
    let cache = Cache::open(&Vm::new().with_env().unwrap().cache).unwrap();
    let mut cargo = scrubbed("cargo");
    cargo.envs(CrossCompiler::prepare(&settings, &cache).unwrap().variables_for_cargo());
    cargo.args(args).current_dir(repository());
    cargo
}

/// A project whose folder `toy` has the source of the module of faults.
fn with_toy_source(settings: &str) -> Project {
    let project = Project::new(&format!("vm.modules = [\"./toy\"]\n{settings}"));
    project
        .write("toy/toy.c", &fs::read_to_string(repository().join("harness/fixtures/module/toy.c")).unwrap());
    project
}

#[test]
fn a_command_runs_warm_in_a_small_root_with_its_folder_and_its_devices() {
    let dir = scratch();
    sh(&dir, "mkdir out; echo seen > here", &[]);
    cross(&mut on_arm64(&[], "uname -m")).exits(0).prints("aarch64\n").omits("cold");
    let steps =
        "cat here; dpkg --print-architecture; ls /sys/class/net; echo kept > out/file; : > /mnt/x/file";
    let ran = cross(on_arm64(&["--rw=out", "--net", "--disk=32M:/mnt/x"], steps).current_dir(&dir));
    ran.exits(0).prints("seen\narm64\neth0\nlo\n").omits("booting");
    assert_eq!(sh(&dir, "cat out/file", &[]), "kept\n");
}

#[test]
fn an_image_says_its_own_architecture_and_another_is_refused() {
    let dir = scratch();
    let fetched = cross(&mut kernbed(&["kernel", "fetch", "--arch=aarch64", KERNEL]));
    let kernel = fetched.exits(0).says("\nroot\t").stdout.split(['\t', '\n']).nth(1).unwrap();
    cross(&mut script(&["-k", kernel], "uname -m")).exits(0).prints("aarch64\n");
    output(&mut kernbed(&["kernel", "list"])).says("--arch arm64 apt:6.12");

    let refused =
        |flags: &[&str], cause| _ = output(script(flags, "true").current_dir(&dir)).exits(125).says(cause);
    refused(&["-k", kernel, "--arch=x86-64"], "is for arm64, and the guest is to be x86-64");
    refused(&["-k", "apt:6.12:16k", "--arch=x86_64"], "only arm64 has that flavour");
    refused(&["--arch=arm64", "--accel=kvm"], "KVM cannot run this guest");
    refused(&["--arch=arm64", "--root=/"], "the programs of the root / are for x86-64");
    refused(&["--arch=sparc"], "use x86-64 or arm64");
    sh(&dir, "head -c 20000000 \"$1/vmlinuz\" > Image", &[kernel.as_ref()]);
    refused(&["-k", "Image"], "it is truncated");
}

#[test]
fn a_mirror_and_a_container_image_give_their_kernels_for_arm64() {
    let project = Project::without_settings();
    let fetched = cross(&mut kernbed(&["kernel", "fetch", "--arch=arm64", KERNEL]));
    let kernel = fetched.exits(0).stdout.split(['\t', '\n']).nth(1).unwrap();
    let publish = r#"mkdir -p tree/boot tree/DEBIAN v6.6.9/arm64; gzip -1 < "$1/vmlinuz" > tree/boot/vmlinuz-6
        printf 'Package: k\nVersion: 1\nArchitecture: arm64\nMaintainer: m\nDescription: d\n' > tree/DEBIAN/control
        dpkg-deb -Znone -b tree v6.6.9/arm64/linux-image-unsigned-6.6.9-generic_1_arm64.deb > /dev/null
        (cd v6.6.9/arm64; sha256sum *.deb > CHECKSUMS)
        umoci init --layout images; umoci new --image images:k; umoci insert --rootless --image images:k tree /"#;
    sh(project.path(), publish, &[kernel.as_ref()]);
    let top = project.path().to_owned();
    let address = serve(move |request| file(&top, &request.path));
    project.write("kernbed.toml", &format!("mainline.mirror = \"http://{address}\"\n"));

    project.run("kernel fetch mainline:6.6.9").exits(2).says("no build of 6.6.9 for amd64");
    cross(&mut project.command("kernel fetch --arch arm64 mainline:6.6.9")).exits(0).says("-cloud-arm64\t");
    cross(&mut project.command("run -k oci:./images:k -- uname -m")).exits(0).prints("aarch64\n");
}

#[test]
fn a_suite_is_told_its_architecture_and_a_shells_variable_is_left_alone() {
    let project = Project::new(
        r#"kernel = "apt:6.12"
           suites.s = { kind = "command", command = ["sh", "-c", "arch=own; test {arch}-${arch} = x86_64-own"] }"#,
    );
    project.run("gate").exits(0).says("1 pass");
}

#[test]
fn a_program_of_the_other_architecture_is_named() {
    let project = Project::new("[suites.s]\nkind = \"command\"\ncommand = [\"./for-x86_64\"]\n");
    let build = "echo 'int main(void) { return 7; }' > a.c; gcc a.c -o for-x86_64; aarch64-linux-gnu-gcc a.c -o for-aarch64";
    sh(project.path(), build, &[]);
    let run = |words: &str| cross(project.command(words).env("KERNBED_KERNEL", KERNEL));
    run("run --arch arm64 -- ./for-aarch64").exits(7);
    run("run -- ./for-aarch64")
        .exits(126)
        .says("it is for arm64, and the guest is x86-64")
        .says("use --arch arm64");
    run("run --arch arm64 -- ./for-x86_64").exits(126).says("build it for arm64");
    project.write("script", &format!("#!{}/for-x86_64\ntrue\n", text(project.path())));
    run("run --arch arm64 -- ./script").exits(126).says("its interpreter").says("for-x86_64 is for x86-64");
    run("run --module ./for-aarch64 -- true").exits(125).says("is for arm64, and the guest is x86-64");
    run("run --arch arm64 -- python3").exits(127).says("has only the essential programs");
    project.write("other.toml", "[suites.s]\nkind = \"command\"\ncommand = [\"./for-aarch64\"]\n");
    run("gate --config other.toml --report-dir out")
        .exits(3)
        .says("it is for arm64, and the guest is x86-64");
    // Only that run has failed, so a kernel that turns out to be for arm64 would have its turn.
    assert!(project.runs("out")[0].kernel.release.ends_with("-amd64"));
    run("gate --arch arm64").exits(3).says("it is for x86-64, and the guest is arm64").says("`{arch}`");
}

#[test]
fn doctor_and_the_gate_name_what_is_missing_for_arm64() {
    cross(&mut kernbed(&["doctor", "--arch=arm64"]))
        .exits(0)
        .says("ok    guest: ran `true`")
        .says("ok    Rust's target")
        .says("ok    cross compiler");

    let project = Project::new("[suites.s]\ncargo = []\n");
    project.write("bin/rustc", "#!/bin/sh\necho /absent\n");
    let bare = |words: &str| {
        let mut command = project.command(words);
        output(command.env("PATH", project.path().join("bin")).env_remove("RUSTC").env_remove("KERNBED_QEMU"))
    };
    let [qemu, target, compiler] = [
        "sudo apt-get install qemu-system-arm",
        "rustup target add aarch64-unknown-linux-gnu",
        "sudo apt-get install gcc-aarch64-linux-gnu",
    ];
    bare("doctor --arch arm64 -k apt:6.12").exits(3).says(qemu).says(target).says(compiler);
    bare("doctor -k apt:6.12").omits("arm64").omits("aarch64");
    bare("run --arch arm64 -- true").exits(125).says(qemu);
    bare("gate --arch arm64").exits(3).says(target);
    project.write("bin/rustc", "#!/bin/sh\necho /\n");
    bare("gate --arch arm64").exits(3).says(compiler);
}

#[test]
fn one_bug_has_one_title_on_both_architectures() {
    let project = with_toy_source("kernel = \"apt:6.12\"\n");
    let steps =
        "for bug in warn oops poison code memcpy usercopy panic; do sh -c \"echo $bug > /proc/toy\"; done";
    for arch in ["arm64", "x86-64"] {
        let ran = cross(&mut project.command(&format!("run --arch {arch} -- sh -c '{steps}'")));
        let titles =
            ran.exits(123).stderr.lines().filter_map(|line| line.strip_prefix("kernbed: kernel fault: "));
        // After a `BUG()`, arm64's kernel has lost count of its interrupts, and may warn of that.
        let titles: Vec<_> = titles.filter(|title| !title.contains(" in ct_")).collect();
        let expected = [
            "WARNING in toy_warn",
            "BUG: kernel NULL pointer dereference in toy_oops",
            "general protection fault in toy_follow_poison",
            "BUG: unable to handle page fault in toy_write_code",
            "BUG: kernel NULL pointer dereference in toy_copy_from_nowhere",
            "kernel BUG in toy_overrun_copy",
            "kernel panic: asked to panic",
        ];
        assert_eq!(titles, expected, "{arch}");
    }
}

#[test]
#[ignore = "full: arm64_faults"]
fn arm64_faults_each_fault_is_blamed_on_its_test_and_the_run_goes_on() {
    let project = with_toy_source(&format!(
        "gate.kernels = [{{ kernel = \"apt:6.12\", arch = \"arm64\" }}]\n\
         [suites.s]\ncargo = [\"--workspace\", \"--test\", \"as-test\"]\ndir = {:?}\n",
        repository()
    ));
    project.write("expectations/apt-6.12-arm64.baseline", "pass s wrong_kernel_warn_next\n");
    let words =
        "gate -a 'wrong_kernel_oops*,wrong_kernel_panic*,wrong_kernel_warn*,wrong_segfault' --report-dir out";
    cross(&mut project.command(words))
        .exits(1)
        .says("was written on x86_64, and the kernel is now for aarch64");
    let run = project.runs("out").remove(0);
    assert_eq!([&run.kernel.name, &run.kernel.arch], ["apt-6.12-arm64", "aarch64"]);
    let verdict = |test: &kernbed_results::Test| {
        let line = format!("{:7} {}", test.status.word(), test.name);
        test.reason.iter().fold(line, |line, reason| format!("{line}: {reason}"))
    };
    let on_x86 = fs::read_to_string(repository().join("harness/fixtures/suite/wrong.expected")).unwrap();
    assert_eq!(run.tests.len(), 7);
    for line in run.tests.iter().map(verdict) {
        assert!(on_x86.lines().any(|expected| expected == line), "{line}");
    }
}

#[test]
#[ignore = "full: arm64_gate"]
fn arm64_gate_the_gate_shows_both_architectures_in_one_report() {
    let out = scratch();
    let gate = |dir: &str, flags: &[&str]| {
        let mut gate = kernbed(&["gate", "--report-dir", text(&out.path().join(dir))]);
        gate.args(flags).current_dir(repository());
        gate
    };
    let of_the_five_behaviours = "attach_probe,perf_skip,event_object,shorthand,notifier_kretprobe";
    cross(&mut gate("arm", &["-k6.12-arm64", "-a", of_the_five_behaviours]))
        .exits(0)
        .says("5 pass")
        .omits("was written on");
    cross(&mut gate("flag", &["-k6.12", "--arch=arm64", "-a", "perf_id"]))
        .exits(0)
        .says("prog_tests on 6.12-arm64");
    output(&mut gate("none", &["-k6.12-arm64", "--arch=x86-64"]))
        .exits(2)
        .says("the kernel 6.12-arm64 is for arm64");
    output(&mut gate("x86", &["-k6.12", "-a", "perf_skip"])).exits(0);
    // As if that gate had run on an arm64 machine.
    sh(&out, "mkdir other; sed s/x86_64/aarch64/ x86/results.json > other/results.json", &[]);
    output(kernbed(&["report", "x86", "arm", "other", "--report-dir", "all"]).current_dir(&out)).exits(0);
    let runs = kernbed_results::read(&out.path().join("all/results.json")).unwrap().runs;
    let kernels: Vec<_> = runs.iter().map(|run| [&run.kernel.name, &run.kernel.arch]).collect();
    assert_eq!(kernels, [["6.12", "x86_64"], ["6.12-arm64", "aarch64"], ["6.12 (aarch64)", "aarch64"]]);
}

#[test]
#[ignore = "full: cargo_test_for_arm64"]
fn cargo_test_for_arm64_works_with_the_command_as_its_runner() {
    let test = |flags: &[&str]| {
        let mut cargo = cargo(&["test", "--workspace", "--test=prog_tests", "--target", TARGET, "--"]);
        cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", format!("{KERNBED} run --arch arm64 --"));
        cross(cargo.args(flags))
    };
    test(&["-k", KERNEL, "perf_skip"]).exits(0).says("-cloud-arm64").says("test perf_skip ... ok");
    test(&["--no-vm", "perf_skip"]).exits(101).says("without a VM, tests run on x86-64, and not on arm64");
    test(&["-k", KERNEL, "--arch=x86-64", "perf_skip"]).exits(101).says("the test binary is for arm64");
}

#[test]
#[ignore = "full: arm64_with_only_qemu"]
fn arm64_with_only_qemu_runs_a_command_on_pages_of_16_kib() {
    let project = Project::new("");
    project.write("bin/rustc", "#!/bin/sh\nexit 1\n");
    let mut command = project.command("run -k apt:6.12:16k -- getconf PAGESIZE");
    command.env("RUSTC", project.path().join("bin/rustc")).env("KERNBED_CACHE", project.path().join("cache"));
    output(&mut command).exits(0).prints("16384\n").says("fetching Debian's Rust");
    output(&mut command).exits(0).omits("fetching").omits("booting");
}

#[test]
#[ignore = "full: arm64_larger_pages"]
fn arm64_larger_pages_give_the_suite_the_same_verdicts() {
    cross(kernbed(&["gate", "-k", "apt:6.12:16k"]).current_dir(repository()))
        .exits(0)
        .says("45 pass, 2 skip");
}

#[test]
#[ignore = "full: arm64_other_suites"]
fn arm64_other_suites_are_cross_built_and_cases_see_its_machine_code() {
    let project = Project::new(
        r#"gate.kernels = ["apt:6.12", { kernel = "apt:6.12", arch = "arm64" }]
           suites.go = { kind = "go", dir = "go" }
           suites.cases = { kind = "verify", objects = ["cases.bpf.c"] }
           suites.c = { kind = "command", build = ["{arch}-linux-gnu-gcc", "a.c", "-o", "{arch}"], command = ["./{arch}"] }"#,
    );
    project.write("a.c", "int main(void) { return (char)-1 > 0; }\n");
    project.write("go/go.mod", "module example.org/m\ngo 1.19\n");
    project.write("go/m.go", "package m\n// int signed_char(void) { return (char)-1 < 0; }\nimport \"C\"\nvar Signed = C.signed_char() == 1\n");
    project.write(
        "go/m_test.go",
        "package m\nimport \"testing\"\nfunc TestSigned(t *testing.T) { if !Signed { t.Fail() } }\n",
    );
    let case = |name: &str, tags: &str| {
        format!("SEC(\"socket\") {tags} __naked void {name}(void) {{ asm volatile(\"r0 = 42; exit;\"); }}\n")
    };
    let cases = [
        case("a_right", r#"__arch_arm64 __jited("\tmov\tx7, #0x2a")"#),
        case("b_wrong", r#"__arch_arm64 __jited("\tmov\tx7, #0x2b")"#),
        case("c_of_x86", "__arch_x86_64 __success"),
    ];
    project.write("cases.bpf.c", &format!("#include <kernbed.h>\n{}", cases.concat()));
    cross(&mut project.command("gate --report-dir out")).exits(1);
    let verdicts = |arch: &str| {
        let runs = project.runs("out").into_iter().filter(|run| run.kernel.arch == arch);
        let words = runs.flat_map(|run| run.tests).flat_map(|test| match &test.subtests[..] {
            [] => vec![test.status.word()],
            cases => cases.iter().map(|case| case.status.word()).collect(),
        });
        words.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        [verdicts("x86_64"), verdicts("aarch64")],
        ["pass skip skip pass pass", "fail pass fail skip fail"]
    );

    // The agent brings its libraries into a root that has none.
    fs::create_dir(project.path().join("empty")).unwrap();
    let words = "verify --arch arm64 -k apt:6.12 --root empty cases.bpf.c -a cases/a_right";
    cross(&mut project.command(words)).exits(0).says("without libLLVM");
}

#[test]
#[ignore = "full: arm64_host"]
fn arm64_host_starts_a_guest_under_kvm_cold_and_warm() {
    let dir = scratch();
    cross(&mut cargo(&["build", "--workspace", "--bin=kernbed", "--target", TARGET])).exits(0);
    let built = Path::new(BUILD_DIR).with_file_name("arm64").join(TARGET).join("debug/kernbed");
    let fetched = cross(&mut kernbed(&["kernel", "fetch", "--arch=arm64", KERNEL]));
    let kernel = fetched.exits(0).stdout.split(['\t', '\n']).nth(1).unwrap();
    let layout = r#"aarch64-linux-gnu-strip "$1" -o kernbed; release=$(sed -n 's/.*"release": *"\([^"]*\)".*/\1/p' "$2/kernel.json")
        install -D "$2/vmlinuz" tree/boot/vmlinuz; cp "$2/config" "tree/boot/config-$release"
        install -D -t "tree/lib/modules/$release/kernel" "$2/modules/kernel/fs/overlayfs/overlay.ko""#;
    sh(&dir, layout, &[&built, kernel.as_ref()]);
    let root = scratch();
    debian::unpack_root_for_arm64("bookworm", "qemu-system-arm libelf1 libcap-ng0", root.path());

    let steps = r#"printf '[vm]\ncpus = 1\nmemory = 256\nboot-timeout = 600\n' > kernbed.toml
        export KERNBED_KERNEL=tree KERNBED_CACHE=/dev/shm/cache KERNBED_ACCEL=kvm; unset KERNBED_QEMU
        where='uname -m; dmesg | grep -c "KVM: hypervisor services detected"'
        for flags in --cold '' --rw=.; do ./kernbed run $flags -- sh -c "$where"; done"#;
    let with_a_hypervisor_level = ["--qemu-arg=-machine", "--qemu-arg=virtualization=on"];
    let outer =
        [&["--cpus=1", "--memory=3G", "--root", text(root.path())], &with_a_hypervisor_level[..]].concat();
    let ran = cross(on_arm64(&outer, steps).current_dir(&dir));
    ran.exits(0).prints(&"aarch64\n1\n".repeat(3)).omits("booting cold");
    assert_eq!(ran.stderr.matches("once, to start it warm").count(), 1, "{}", ran.stderr);
}
