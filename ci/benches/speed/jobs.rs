//! Whole suites of other projects on several kernels, beside their own runners in virtme-ng.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_fixtures::projects::{self, CiliumEbpf};
use kernbed_fixtures::{linux, sh};

use crate::BUILD_DIR;
use crate::race::{Contender, quoted, race};
use crate::virtme_ng::{self, installed};

const TWO_KERNELS: [&str; 2] = ["apt:6.1", "apt:6.12"];
const THREE_KERNELS: [&str; 3] = ["apt:5.10", "apt:6.1", "apt:6.12"];
const GO_TESTS: usize = 287;
const LTP_TESTS: usize = 500;
/// The line that the gate prints for each test of the suite `s`.
const VERDICT: &str = r"^[a-z]+ +[^ (]+ \(s on ";

/// A file of ten tests, of the kinds that the users of a kernel's interfaces write.
const PYTESTS: &str = r#"import mmap, os, signal, socket, subprocess
import pytest

@pytest.mark.parametrize("size", [1, 512, 4096])
def test_file(tmp_path, size):
    (tmp_path / "file").write_bytes(b"x" * size)
    with open(tmp_path / "file", "r+b") as file:
        assert mmap.mmap(file.fileno(), size)[:] == b"x" * size

@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM, socket.SOCK_SEQPACKET])
def test_sockets(kind):
    first, second = socket.socketpair(type=kind)
    with first, second:
        first.send(b"x")
        assert second.recv(1) == b"x"

@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_signal(number):
    child = subprocess.Popen(["sleep", "100"])
    child.send_signal(number)
    assert child.wait() == -number

@pytest.mark.parametrize("program", ["uname", "id"])
def test_program(program):
    assert subprocess.run([program], capture_output=True, check=True).stdout
"#;

fn fresh_folder(name: &str) -> PathBuf {
    sh(BUILD_DIR, r#"rm -rf "$1"; mkdir "$1""#, &[name.as_ref()]);
    Path::new(BUILD_DIR).join(name)
}

/// A pattern, and how many lines match it once all tests have run on one kernel. Some may fail there.
#[derive(Clone, Copy)]
struct Proof<'a>(&'a str, usize);

fn on_each(name: &str, lines: &str, Proof(pattern, each): Proof, kernels: &[&str]) -> Contender {
    let log = quoted(format!("{name}.log"));
    let line = format!("{{ {lines}; }} > {log} 2>&1; echo found $(grep -cE {} {log}) lines", quoted(pattern));
    Contender::new(name, line, &format!("found {} lines", each * kernels.len()))
}

/// kernbed gets `words`, and virtme-ng its `flags` and a `script`. Gives the peer's time for one kernel after the other.
fn race_on(
    kernels: &[&str],
    dir: &Path,
    rounds: usize,
    (words, ours): (&str, Proof),
    (flags, script, theirs): (&str, &str, Proof),
) -> f64 {
    let line = |kernel: &str| virtme_ng::line(&installed(kernel), flags, script);
    let one_by_one = Vec::from_iter(kernels.iter().map(|kernel| line(kernel))).join("; ");
    let at_once =
        String::from_iter(kernels.iter().map(|kernel| format!("{} > {kernel}.out & ", line(kernel))));
    let contenders = [
        on_each("kernbed", &kernbed_on(kernels, words), ours, kernels),
        on_each("virtme-ng", &one_by_one, theirs, kernels),
        on_each("virtme-ng, all at once", &format!("{at_once} wait; cat *.out"), theirs, kernels),
    ];
    let [ours, one_by_one, at_once] = race(dir, rounds, contenders);
    println!(
        "  {:.1} times as fast, and {:.1} beside all kernels at once",
        one_by_one / ours,
        at_once / ours
    );
    one_by_one
}

fn kernbed_on(kernels: &[&str], words: &str) -> String {
    kernels.iter().fold(format!("kernbed {words}"), |line, kernel| format!("{line} -k {kernel}"))
}

pub fn libbpf_tools() {
    let dir = fresh_folder("libbpf-tools");
    projects::libbpf_tools(&dir);
    let veristat = format!("{} *.bpf.o", quoted(linux::veristat(BUILD_DIR)));
    let ours = Proof(r"^test \w+ +\.\.\. (ok|FAILED)", 52);
    let theirs = Proof("^Done. Processed 52 files", 1);
    race_on(
        &THREE_KERNELS,
        &dir,
        3,
        ("verify --no-attach -d '*/*/*' *.bpf.o", ours),
        ("", &veristat, theirs),
    );
}

pub fn cilium_ebpf() {
    let dir = fresh_folder("cilium-ebpf");
    let CiliumEbpf { go_path, source } = projects::cilium_ebpf(&dir);
    let (cache, go_path, source) = (quoted(dir.join("go-cache")), quoted(go_path), quoted(source));
    let go = format!(
        "cd {source}; GOCACHE={cache} GO111MODULE=off GOPATH={go_path} CGO_ENABLED=0 go test -vet=off -count=1 -v"
    );
    // Nothing is compiled in the guest. Go does not keep what it has linked.
    sh(&dir, &format!("{go} -exec true ./..."), &[]);
    // As in a gate that is in use, the known failures are listed.
    sh(&dir, &kernbed_on(&TWO_KERNELS, "gate --bless"), &[]);
    let proof = Proof("^--- (PASS|FAIL|SKIP): ", GO_TESTS);
    let script = format!("mount -t bpf bpf /sys/fs/bpf; {go} ./...");
    let theirs = (&*format!("--rwdir {cache}"), &*script, proof);
    let peer = race_on(&TWO_KERNELS, &dir, 1, ("gate", Proof(VERDICT, GO_TESTS)), theirs);

    let lines = TWO_KERNELS.map(|kernel| format!("({go} -exec 'kernbed run -k {kernel} --' ./...)"));
    let [whole] = race(&dir, 1, [on_each("go-test-exec", &lines.join("; "), proof, &TWO_KERNELS)]);
    println!("  {:.1} times as fast, with one process for each package", peer / whole);
}

pub fn pytest() {
    let dir = fresh_folder("pytest");
    (0..20).for_each(|number| fs::write(dir.join(format!("test_{number}.py")), PYTESTS).unwrap());
    let settings = "[suites.s]\nkind = \"pytest\"\ncommand = [\"/usr/bin/python3\", \"-m\", \"pytest\"]\n";
    fs::write(dir.join("kernbed.toml"), settings).unwrap();
    // As in a folder that someone works in, Python has compiled the tests before.
    sh(&dir, "/usr/bin/python3 -m pytest --collect-only", &[]);
    race_on(
        &TWO_KERNELS,
        &dir,
        3,
        ("gate", Proof("^kernbed: .* on .*: 200 pass", 1)),
        ("", "/usr/bin/python3 -m pytest", Proof("200 passed", 1)),
    );
}

/// No registry has LTP, so this takes the one that is installed in `$LTPROOT`.
pub fn ltp() {
    let Some(top) = std::env::var_os("LTPROOT") else {
        return println!("  not measured: set LTPROOT to the folder of an installed Linux Test Project");
    };
    let dir = fresh_folder("ltp");
    // Those that are left out take minutes each, under any runner.
    let choose = r#"mkdir -p ltp/runtest; cp -a "$1/testcases" ltp
        while read -r name program rest; do
            [ ! -f "$1/testcases/bin/$program" ] || echo "$name $program $rest"
        done < "$1/runtest/syscalls" | grep -vE '^(#|bind06|fcntl14|fork13)' | head -n "$2" | tee ltp/runtest/syscalls | wc -l"#;
    let count = LTP_TESTS.to_string();
    assert_eq!(
        sh(&dir, choose, &[top.as_ref(), count.as_ref()]).trim(),
        count,
        "so many tests are installed"
    );
    fs::write(dir.join("kernbed.toml"), "[suites.s]\nkind = \"programs\"\nlist = \"ltp/runtest/syscalls\"\n")
        .unwrap();
    let kirk = quoted(sh(&dir, "command -v kirk", &[]).trim());
    let kirk = format!("LTPROOT=$PWD/ltp {kirk} --no-colors --run-suite syscalls");
    let theirs = Proof(&format!("Runs: +{count}"), 1);
    // kirk runs no failure again, and nor does a gate that knows its failures.
    race_on(&TWO_KERNELS, &dir, 1, ("gate --retries 0", Proof(VERDICT, LTP_TESTS)), ("", &kirk, theirs));
}
