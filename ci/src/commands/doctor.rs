//! `kernbed doctor`: tries each thing that a run depends on.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use kernbed_build::internal::Clang;
use kernbed_kernels::cache::Cache;
use kernbed_kernels::search::find_program;
use kernbed_kernels::{Kernel, cross};
use kernbed_messages::notice::print;
use kernbed_messages::{Context, Error, Result};
use kernbed_origin::PACKAGED;
use kernbed_runner::Invocation;
use kernbed_runner::settings::{VmFlags, current_dir, is_in_a_crate};
use kernbed_vm::Vm;
use kernbed_vm::internal::{self, Machine};

const ANNOTATED: &str = r#"__attribute__((btf_decl_tag("tag"))) int program(void) { return 0; }"#;

/// Check that this machine can run guests and build tests, and say how to mend it
#[derive(clap::Args)]
#[command(
    after_help = "Exits 0 if nothing is missing, else 3.\n\nExamples:\n  kernbed doctor\n  kernbed doctor -k ~/linux\n  kernbed doctor --arch arm64"
)]
pub struct Doctor {
    #[command(flatten)]
    vm: VmFlags,
}

#[derive(Default)]
struct Report {
    failed: bool,
    /// While this is set, what is missing gets a note.
    is_optional: bool,
}

impl Report {
    /// Returns whether the check passed.
    fn check(&mut self, what: &str, result: Result<String>) -> bool {
        match &result {
            Ok(found) => print(format_args!("ok    {what}: {found}")),
            Err(error) => {
                let word = if self.is_optional { "note" } else { "FAIL" };
                print(format_args!("{word}  {what}: {}", error.to_string().replace('\n', "\n      ")))
            }
        }
        self.failed |= result.is_err() && !self.is_optional;
        result.is_ok()
    }
}

impl Doctor {
    pub fn run(self, invocation: &Invocation) -> Result<u8> {
        let settings = invocation.settings(&self.vm)?.with_one_kernel()?;
        // If the kernel cannot be had, its own check says so.
        let vm = &settings.vm.clone().with_known_arch().unwrap_or(settings.vm.clone());
        let (arch, mut report) = (vm.kernel.arch(), Report::default());
        report.check(
            "settings",
            Ok(settings.file.as_ref().map_or("no kernbed.toml".into(), |file| file.display().to_string())),
        );
        let has_qemu = report.check("QEMU", qemu(vm));
        match internal::kvm_problem(arch) {
            Some(problem) => {
                print(format_args!("note  KVM: {problem}. Guests are emulated, which is slower"))
            }
            None => print("ok    KVM: /dev/kvm opens"),
        }
        let cache = Cache::open(&vm.cache);
        let describe =
            |cache: &Cache| format!("{}, holding {}", cache.root().display(), HumanBytes(cache.size()));
        report.check("cache", cache.as_ref().map(describe).map_err(Clone::clone));
        if cache.is_ok_and(|cache| report.check("kernel", kernel(vm, &cache))) && has_qemu {
            report.check("guest", guest(vm));
        }
        for suite in invocation.suites(&settings)? {
            let what = format!("suite {}", suite.name);
            if let Some((tool, args)) = suite.keys.tool().split_first() {
                let help = format!("install what `{}` needs", suite.keys.tool().join(" "));
                report.check(&what, first_line(tool, args).map_err(|error| error.help(help)));
            }
            for program in suite.named_programs(&settings) {
                let found = find_program(&program).map(|path| path.display().to_string());
                let error = Error::infrastructure(format_args!("there is no program {}", program.display()));
                report.check(&what, found.ok_or(error.help("install or build it, or correct kernbed.toml")));
            }
        }
        // Whoever has taken a ready-made command needs no compiler, unless there is a crate to build.
        report.is_optional = PACKAGED.is_some() && !is_in_a_crate(&current_dir()?);
        report.check("Rust", rust());
        if arch.is_foreign() {
            let target = cross::check_rust_target(arch, &current_dir()?);
            report.check("Rust's target", target.map(|()| arch.tools.rust_target.into()));
            report
                .check("cross compiler", cross::linker(arch).and_then(|gcc| first_line(gcc, &["--version"])));
        }
        report.check("clang", clang());
        for (program, package) in [("cc", "gcc"), ("make", "make"), ("pkg-config", "pkg-config")] {
            report.check(program, first_line(program, &["--version"]).map_err(|_| missing(package)));
        }
        // The guest's init is linked with it.
        let libc =
            first_line("cc", &["-print-file-name=libc.a"]).ok().filter(|path| Path::new(path).is_absolute());
        report.check("static libc", libc.ok_or_else(|| missing("libc6-dev")));
        for (library, package) in
            [("libelf", "libelf-dev"), ("zlib", "zlib1g-dev"), ("libcap-ng", "libcap-ng-dev")]
        {
            report.check(
                library,
                first_line("pkg-config", &["--modversion", library]).map_err(|_| missing(package)),
            );
        }
        for (purpose, programs) in OPTIONAL {
            let lacking: Vec<_> =
                programs.iter().copied().filter(|program| find_program(program).is_none()).collect();
            match lacking.join(" ") {
                packages if packages.is_empty() => {
                    print(format_args!("ok    {purpose}: {}", programs.join(", ")))
                }
                packages => {
                    print(format_args!("note  {purpose}: only for that, sudo apt-get install {packages}"))
                }
            }
        }
        Ok(if report.failed { 3 } else { 0 })
    }
}

/// What only some commands need. Each program's package has its name.
const OPTIONAL: [(&str, &[&str]); 2] = [
    ("building kernels", &["git", "bc", "bison", "flex", "pahole"]),
    ("kernels from a registry, a mirror or a URL", &["curl"]),
];

fn missing(package: &str) -> Error {
    Error::infrastructure("not found, and building Rust tests needs it")
        .help(format_args!("sudo apt-get install {package}"))
}

fn rust() -> Result<String> {
    let least = env!("CARGO_PKG_RUST_VERSION");
    let found = first_line("rustc", &["--version"]).map_err(|_| {
        Error::infrastructure("not found, and building Rust tests needs it")
            .help("install it from https://rustup.rs")
    })?;
    let minor = |text: &str| text.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    if minor(&found) < minor(least) {
        return Err(
            Error::infrastructure(format_args!("{found} is older than {least}")).help("rustup update")
        );
    }
    Ok(found)
}

fn output(program: impl AsRef<OsStr>, args: &[&str]) -> Result<String> {
    let mut command = Command::new(&program);
    command.args(args);
    kernbed_kernels::child::run(command, || {}).cannot(format_args!("run {}", program.as_ref().display()))
}

fn first_line(program: impl AsRef<OsStr>, args: &[&str]) -> Result<String> {
    Ok(output(program, args)?.lines().next().unwrap_or_default().to_owned())
}

fn qemu(vm: &Vm) -> Result<String> {
    let program = internal::find_qemu(vm)?;
    if let Ok(cache) = Cache::open(&vm.cache) {
        internal::Qemu::new(program.clone(), &cache)?;
    }
    if !output(&program, &["-device", "help"])?.contains("vhost-user-fs-pci") {
        return Err(Error::infrastructure(format_args!("{} has no virtiofs device", program.display()))
            .help("install a full QEMU, or name one with KERNBED_QEMU"));
    }
    first_line(program, &["--version"])
}

fn kernel(vm: &Vm, cache: &Cache) -> Result<String> {
    let kernel = Kernel::resolve(&vm.kernel, cache, false)?;
    let share = kernel.check(vm.share)?.map(|(share, _)| format!(", which shares files over {share}"));
    Ok(format!("{}{}", kernel.release(), share.unwrap_or_default()))
}

fn guest(vm: &Vm) -> Result<String> {
    let run = || {
        let start = Instant::now();
        let output =
            kernbed_vm::Command::new("true").vm(vm.clone()).timeout(Duration::from_secs(30)).output()?;
        let failed =
            Error::infrastructure(format_args!("`true` ended with status {}", output.outcome.code()));
        if output.outcome.success() {
            Ok(start.elapsed())
        } else {
            Err(output.outcome.faults().iter().fold(failed, Error::detail))
        }
    };
    // The first may have to boot.
    let time = run().and_then(|_| run())?;
    Ok(format!("ran `true` in {:.2} s, accelerator {}", time.as_secs_f64(), Machine::prepare(vm)?.accel()))
}

fn clang() -> Result<String> {
    let clang = Clang::choose(None).map_err(Error::infrastructure)?;
    let version = clang.version.lines().next().unwrap_or_default().to_owned();
    let source = tempfile::NamedTempFile::new()
        .and_then(|file| std::fs::write(&file, ANNOTATED).map(|()| file))
        .cannot_write("a temporary file")?;
    let args =
        ["--target=bpf", "-g", "-Werror", "-c", "-xc", &source.path().to_string_lossy(), "-o/dev/null"];
    output(&clang.program, &args).map(|_| version.clone()).map_err(|_| {
        Error::infrastructure(format_args!("{version} cannot compile an annotated BPF program"))
            .help("sudo apt-get install clang-19")
    })
}
