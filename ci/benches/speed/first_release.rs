//! Every row of the other parts again, with the first release in the place of the peers.

use std::path::{Path, PathBuf};

use kernbed_fixtures::first_release::check_out;
use kernbed_fixtures::{KERNEL, repository, sh};

use crate::BUILD_DIR;
use crate::peers::{lean_kernel, verifier_cases};
use crate::race::{Contender, quoted, race};
use crate::scale::{Crate, PANICS, TEN_THOUSAND, edit_and_test, panics};

struct Release {
    name: &'static str,
    checkout: PathBuf,
    /// Its command, quoted.
    kernbed: String,
    /// A crate that its command has made.
    made: Crate,
}

impl Release {
    fn new(name: &'static str, checkout: &Path, kernbed: &Path, crate_name: &str) -> Self {
        let made = Crate::of(crate_name, kernbed, checkout);
        Self { name, checkout: checkout.into(), kernbed: quoted(kernbed), made }
    }
}

struct Row<'a> {
    releases: &'a [Release; 2],
    rounds: usize,
    /// Whether a first run, which is not timed, must fill caches.
    warms_up: bool,
    status: i32,
}

impl Row<'_> {
    /// Times `line` in each release's crate. It must print `proof`.
    fn time(&self, work: &str, proof: &str, line: impl Fn(&Release) -> String) {
        println!("  {work}");
        let contenders = self.releases.each_ref().map(|release| {
            let line = format!("cd {} && {{ {}; }}", quoted(&release.made.0), line(release));
            Contender::new(&format!("  {}", release.name), line, proof).exits(self.status)
        });
        for contender in contenders.iter().filter(|_| self.warms_up) {
            contender.run(BUILD_DIR.as_ref());
        }
        let [first, now] = race(BUILD_DIR.as_ref(), self.rounds, contenders);
        println!("    {:.2} of the first release's time", now / first);
    }
}

fn both_releases() -> [Release; 2] {
    let old = check_out(BUILD_DIR, "first-release", "");
    sh(&old, "CARGO_TARGET_DIR=target cargo build -q --locked --release -p kernbed-cli", &[]);
    [
        Release::new("the first release", &old, &old.join("target/release/kernbed"), "scale-first"),
        Release::new("this one", repository(), "kernbed".as_ref(), "scale"),
    ]
}

/// With every crate downloaded, and the kernel and its snapshot in the cache.
pub fn first_test() {
    let releases = &both_releases();
    releases.iter().for_each(|it| it.made.build("with-few", ""));
    releases.iter().for_each(|it| drop(sh(&it.made.0, "cargo test", &[])));
    let row = Row { releases, rounds: 3, warms_up: false, status: 0 };
    row.time("the first `cargo test` of a new crate", "ok. 2 passed", |_| {
        "rm -rf empty; CARGO_TARGET_DIR=empty cargo test".into()
    });
}

pub fn beside() {
    let releases = &both_releases();
    let row = |rounds| Row { releases, rounds, warms_up: true, status: 0 };
    let run_true =
        |flags: String| move |it: &Release| format!("{} run {flags} -- true && echo done", it.kernbed);

    row(21).time("true, warm", "done", run_true(format!("-k {KERNEL}")));
    row(5).time("true, cold", "done", run_true(format!("-k {KERNEL} --cold")));
    row(21).time("true, on a lean kernel", "done", run_true(format!("-k {}", quoted(lean_kernel().1))));
    row(11).time("one test", "ok. 1 passed", |it| {
        format!("cd {} && cargo test -p prog_tests perf_skip -- -k {KERNEL}", quoted(&it.checkout))
    });

    releases.iter().for_each(|it| it.made.build_empty_tests());
    row(3).time("1,000 empty tests", "ok. 1000 passed", |_| "./with-1000 -j1 -q empty_".into());
    Row { warms_up: false, ..row(1) }.time("10,000 empty tests", "ok. 10000 passed", |_| TEN_THOUSAND.into());
    let [first, now] = releases.each_ref().map(|it| it.made.peak_megabytes());
    println!("    the runner holds {now:.0} MB at most, and held {first:.0} MB");
    releases.iter().for_each(|it| it.made.build("with-panic", PANICS));
    row(3).time("11 panics", "11\n", |_| panics(11));

    releases.iter().for_each(|it| it.made.build("with-few", ""));
    row(5).time("from an edited test to its verdict", "ok. 1 passed", |_| {
        edit_and_test("prog_tests/suite/count_calls.rs")
    });
    row(5).time("from an edited program", "ok. 1 passed", |_| edit_and_test("progs/count_calls.bpf.c"));
    releases.iter().for_each(|it| it.made.build_many_programs());
    Row { warms_up: false, ..row(3) }
        .time("the same among 300 programs", "ok. 1 passed", |_| edit_and_test("progs/count_calls.bpf.c"));

    let (args, _) = verifier_cases();
    Row { status: 1, ..row(3) }
        .time("the verifier's cases", "Summary: ", |it| format!("{} {args}", it.kernbed));
}
