//! The last release, as a peer.

use std::path::Path;

use kernbed_fixtures::{KERNEL, repository, sh};

use crate::BUILD_DIR;
use crate::race::{Contender, quoted, race};

const COMMIT: &str = "cd96788";

/// The words that start it, with a cache of its own. A shallow clone must first run `git fetch --unshallow`.
pub fn last_release() -> String {
    let dir = Path::new(BUILD_DIR).join(COMMIT);
    // From a copy of our own build folder, so that no dependency is compiled again. With the times of the commit on its
    // files, Cargo would take today's crates there for its own.
    let build = r#"[ ! -x "$1/kernbed" ] || exit 0
        mkdir -p "$1/source"; git archive "$2" | tar -xmC "$1/source"; cp -a "$3/release" "$1"; cd "$1/source"
        cargo build --quiet --locked --release -p kernbed-cli --target-dir ..; mv ../release/kernbed ..; rm -r ../release"#;
    sh(repository(), build, &[&dir, COMMIT.as_ref(), Path::new(BUILD_DIR).parent().unwrap()]);
    format!("KERNBED_CACHE={} {}", quoted(dir.join("cache")), quoted(dir.join("kernbed")))
}

pub fn starts() {
    let release = last_release();
    for (name, flag, rounds) in [("warm", "", 31), ("cold", "--cold", 7)] {
        let contenders = [("kernbed", "kernbed"), ("the last release", &release)].map(|(who, words)| {
            let line = format!("{words} run -k {KERNEL} {flag} -- true && echo done");
            Contender::new(&format!("{who}, {name}"), line, "done")
        });
        contenders.iter().for_each(|contender| drop(contender.run(BUILD_DIR.as_ref())));
        let [now, before] = race(BUILD_DIR.as_ref(), rounds, contenders);
        println!("  {name}, it takes {:.2} times as long", now / before);
    }
}
