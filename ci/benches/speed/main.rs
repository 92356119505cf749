//! kernbed's speed, beside that of its peers, on the same kernel, CPUs and memory, all emulated.

mod floors;
mod jobs;
mod patches;
mod peers;
mod race;
mod releases;
mod scale;
mod suites;
mod virtme_ng;

use kernbed_fixtures::sh;

const BUILD_DIR: &str = env!("CARGO_TARGET_TMPDIR");

const PARTS: [(&str, fn()); 22] = [
    ("start", peers::start),
    ("last_release", releases::starts),
    ("python", peers::python),
    ("newest_qemu", peers::newest_qemu),
    ("arm64", peers::arm64),
    ("shares", peers::shares),
    ("lean", peers::lean),
    ("one_test", peers::one_test),
    ("verifier", peers::verifier),
    ("verifier_floor", floors::verifier),
    ("gate", floors::gate),
    ("scale", scale::scale),
    ("panic", scale::panic),
    ("suites", suites::suites),
    ("first_test", scale::first_test),
    ("libbpf_tools", jobs::libbpf_tools),
    ("cilium_ebpf", jobs::cilium_ebpf),
    ("pytest", jobs::pytest),
    ("ltp", jobs::ltp),
    ("first_kunit", patches::first_kunit),
    ("first_kselftest", patches::first_kselftest),
    ("second_validation", patches::second_validation),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    assert!(
        wanted.iter().all(|word| PARTS.iter().any(|(name, _)| name == word)),
        "the parts are {:?}",
        PARTS.map(|part| part.0)
    );
    let machine = "echo $(nproc) cores of $(sed -n 's/^model name.*: //p' /proc/cpuinfo | head -1); qemu-system-x86_64 --version | head -1; vng --version; vmtest --version";
    print!("{}", sh(BUILD_DIR, machine, &[]));
    for (name, part) in
        PARTS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        println!("\n{name}");
        part();
    }
}
