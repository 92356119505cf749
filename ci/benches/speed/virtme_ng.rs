//! virtme-ng, as a peer.

use std::path::{Path, PathBuf};

use kernbed_fixtures::{fetch, sh};

use crate::BUILD_DIR;
use crate::race::{Contender, quoted};

/// The image of a kernel in the cache, laid out with its modules as virtme-ng looks for them.
pub fn installed(spec: &str) -> PathBuf {
    let (kernel, _) = fetch(spec);
    let (release, dir) = (kernel.release(), Path::new(BUILD_DIR).join("peers-kernels").join(kernel.sha256()));
    let script = r#"[ -d "$1" ] || { mkdir -p "$1.new/boot" "$1.new/lib/modules"; cp "$2/vmlinuz" "$1.new/boot/vmlinuz-$3"; cp "$2/config" "$1.new/boot/config-$3"
        cp -rLT "$2/modules" "$1.new/lib/modules/$3"; mv "$1.new" "$1"; }"#;
    sh(BUILD_DIR, script, &[&dir, kernel.dir(), release.as_ref()]);
    dir.join(format!("boot/vmlinuz-{release}"))
}

/// A line that runs `script` on `kernel`, which is an image or a build tree. It needs a terminal.
pub fn line(kernel: &Path, flags: &str, script: &str) -> String {
    let line = format!(
        "vng --disable-kvm --cpus 2 --memory 1G {flags} -r {} --exec {}",
        quoted(kernel),
        quoted(script)
    );
    format!("script -qec {} /dev/null", quoted(line))
}

pub fn virtme_ng(image: &Path, script: &str, proof: &str) -> Contender {
    Contender::new("virtme-ng", line(image, "", script), proof)
}
