//! What each test, each program and each crash costs, in a crate that `kernbed new` has made.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_fixtures::{KERNEL, repository, sh};

use crate::BUILD_DIR;
use crate::race::{Contender, race};

const FORKS: &str = r#"#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) { for (int left = atoi(words[1]); left--;) fork() ? wait(0) : (_exit(0), 0); }
"#;
const PANICS: &str = r#"#[kernbed::selftest]
fn panics() { std::fs::write("/proc/sysrq-trigger", "c").unwrap() }
"#;

/// Runs 10,000 empty tests, and leaves the runner's peak memory in the file `peak`, in KiB.
const TEN_THOUSAND: &str = "./with-10000 -j1 -q empty_ --report-dir reports &
    while peak=$(grep VmHWM /proc/$!/status); do echo $peak | cut -d' ' -f2 > peak; sleep 0.05; done; wait $!";

fn edit_and_test(file: &str) -> String {
    format!("echo \"// $(date +%N)\" >> {file}; cargo test count_calls")
}

/// Makes the kernel panic `count` times, and prints how often that was reported.
fn panics(count: u32) -> String {
    format!(
        "./with-panic -j1 panics --repeat {count} --report-dir reports > /dev/null; grep -c '\"crash\"' reports/results.json"
    )
}

struct Crate(PathBuf);

impl Crate {
    fn open() -> Self {
        let script = r#"[ -d scale ] || { kernbed new scale --path "$1"; cp "$1/Cargo.lock" scale; }"#;
        sh(BUILD_DIR, script, &[repository()]);
        let this = Self(Path::new(BUILD_DIR).join("scale"));
        sh(&this.0, "rm -rf progs/many rest; [ ! -f undivided.toml ] || mv undivided.toml Cargo.toml", &[]);
        this.write("kernbed.toml", &format!("kernel = \"{KERNEL}\"\n"));
        this
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.0.join(name).parent().unwrap()).unwrap();
        fs::write(self.0.join(name), text).unwrap();
    }

    /// Builds it with `tests` added, and keeps the binary as `name`.
    fn build(&self, name: &str, tests: &str) {
        self.write("prog_tests/suite/added.rs", tests);
        let script = r#"cp "$(cargo test --no-run 2>&1 | tee /dev/stderr | sed -n 's/.*Executable.*(\(.*\))/\1/p')" "$1""#;
        sh(&self.0, script, &[name.as_ref()]);
    }

    /// Builds `with-1000` and `with-10000`.
    fn build_empty_tests(&self) {
        for count in [1000, 10_000] {
            let test = |number| format!("#[kernbed::selftest]\nfn empty_{number}() {{}}\n");
            self.build(&format!("with-{count}"), &(0..count).map(test).collect::<String>());
        }
    }

    fn build_many_programs(&self) {
        let program = fs::read_to_string(self.0.join("progs/count_calls.bpf.c")).unwrap();
        for number in 1..=298 {
            self.write(&format!("progs/many/copy_{number}.bpf.c"), &program);
        }
        self.build("with-many", "");
    }

    /// Moves all but 30 of the programs to a package of their own, until the next `open`.
    fn divide_the_programs(&self) {
        let script = r#"mkdir -p rest/progs; cp progs/lib.rs rest/progs; grep -v '::tests(' build.rs > rest/build.rs
            for number in $(seq 29 298); do mv progs/many/copy_$number.bpf.c rest/progs; done
            cp Cargo.toml undivided.toml; printf '[dev-dependencies.rest]\npath = "rest"\n' >> Cargo.toml"#;
        sh(&self.0, script, &[]);
        let manifest = format!(
            "package = {{ name = \"rest\", edition = \"2024\" }}\nlib.path = \"progs/lib.rs\"\n\
            dependencies.libbpf-rs = \"*\"\nbuild-dependencies.kernbed-build.path = {:?}\n",
            repository().join("harness/build")
        );
        self.write("rest/Cargo.toml", &manifest);
        self.build("with-two-packages", "use rest as _;\n");
    }

    /// The peak memory that [`TEN_THOUSAND`] has noted.
    fn peak_megabytes(&self) -> f64 {
        fs::read_to_string(self.0.join("peak")).unwrap().trim().parse::<f64>().unwrap() * 1024e-6
    }
}

pub fn scale() {
    let it = Crate::open();
    it.build_empty_tests();
    it.write("forks.c", FORKS);
    sh(&it.0, "cc -O2 -o forks forks.c; ./with-1000 --exact empty_0", &[]);
    let forks = |name, count: u32| {
        Contender::new(name, format!("kernbed run -- ./forks {count} && echo done"), "done")
    };
    let tests = |name, binary: &str, words: &str, passed: &str| {
        Contender::new(name, format!("./{binary} -j1 -q {words}"), &format!("ok. {passed} passed"))
    };
    let contenders = [
        forks("1 fork and wait", 1),
        forks("1,000 of those", 1000),
        tests("1 empty test", "with-1000", "--exact empty_0", "1"),
        tests("1,000 of those", "with-1000", "empty_", "1000"),
    ];
    let [one_fork, forks, one, thousand] = race(&it.0, 5, contenders);
    let (fork, test) = ((forks - one_fork) / 0.999, (thousand - one) / 0.999);
    println!(
        "  each further test takes {test:.2} ms, which is {:.1} times a fork's {fork:.2} ms",
        test / fork
    );
    let [many] = race(&it.0, 1, [Contender::new("10,000 of those", TEN_THOUSAND, "ok. 10000 passed")]);
    println!(
        "  among 10,000 each takes {:.2} ms; the runner holds {:.0} MB at most",
        (many - one) / 9.999,
        it.peak_megabytes()
    );

    it.build("with-few", "");
    let edit = |name, file| Contender::new(name, edit_and_test(file), "ok. 1 passed");
    let [_, among_few] = race(
        &it.0,
        5,
        [
            edit("from an edited test to its verdict", "prog_tests/suite/count_calls.rs"),
            edit("from an edited program", "progs/count_calls.bpf.c"),
        ],
    );

    it.build_many_programs();
    let among_many = || edit("the same among 300 programs", "progs/count_calls.bpf.c");
    among_many().run(&it.0);
    sh(&it.0, "touch mark", &[]);
    let [among_many] = race(&it.0, 5, [among_many()]);
    let recompiled =
        sh(&it.0, r#"find "${CARGO_TARGET_DIR:-target}" -name '*.bpf.o' -newer mark | wc -l"#, &[]);
    println!("  {:.1} times as long, and clang has recompiled {}", among_many / among_few, recompiled.trim());

    it.divide_the_programs();
    let divided = || edit("with 270 of them in another package", "progs/count_calls.bpf.c");
    divided().run(&it.0);
    let [divided] = race(&it.0, 5, [divided()]);
    println!("  {:.1} times as long", divided / among_few);
}

/// Each round but the last ends in a panic, and the next test starts in a new VM.
pub fn panic() {
    let it = Crate::open();
    it.build("with-panic", PANICS);
    let panics = |name, count: u32| Contender::new(name, panics(count), &format!("{count}\n"));
    let warm = Contender::new("a warm start", "kernbed run -- true && echo done", "done");
    warm.run(&it.0);
    let [warm, one, eleven] = race(&it.0, 5, [warm, panics("1 panic", 1), panics("11 panics", 11)]);
    let each = (eleven - one) / 10.0;
    println!(
        "  from one panic to the next takes {each:.2} s, which is {:.1} times a warm start",
        each / warm
    );
}

/// With every crate downloaded, and the kernel and its snapshot in the cache.
pub fn first_test() {
    let it = Crate::open();
    it.build("with-few", "");
    sh(&it.0, "cargo test", &[]);
    let first = "rm -rf empty; CARGO_TARGET_DIR=empty cargo test";
    race(&it.0, 3, [Contender::new("the first `cargo test` of a new crate", first, "ok. 2 passed")]);
}
