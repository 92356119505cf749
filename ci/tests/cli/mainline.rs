//! `mainline:` kernels, from a mirror on loopback that is laid out as Ubuntu's is.

use std::fs;

use kernbed_fixtures::{output, sh};

use crate::kernels::{as_plain_user, boots, make_deb};
use crate::web_server::{file, serve};
use crate::{SmallKernel, scratch};

/// 6.6.9 is sound, 6.6.8 has a wrong sum, and 6.6.100 has no build.
const PUBLISH: &str = r#"mkdir -p mirror/v6.6.9/amd64 mirror/v6.6.100/amd64; mv *.deb mirror/v6.6.9/amd64; cd mirror
    (cd v6.6.9/amd64; { echo '# Checksums-Sha1:'; sha1sum *.deb; echo '# Checksums-Sha256:'; sha256sum *.deb; } > CHECKSUMS)
    echo '# Checksums-Sha256:' > v6.6.100/amd64/CHECKSUMS
    cp -r v6.6.9 v6.6.8; echo >> v6.6.8/amd64/linux-modules-6.6.9-generic_1_amd64.deb
    printf '<a href="%s">x</a>\n' v*/ > index.html"#;

#[test]
fn a_series_takes_its_newest_build_and_a_missing_build_or_a_wrong_sum_is_refused() {
    let scratch = scratch();
    let (dir, kernel) = (scratch.path(), SmallKernel::new(scratch.path()));
    sh(dir, "mkdir image modules; mv tree/boot image; mv tree/usr/lib modules", &[]);
    make_deb(dir, "image", "linux-image-unsigned-6.6.9-generic", "1");
    make_deb(dir, "modules", "linux-modules-6.6.9-generic", "1");
    sh(dir, PUBLISH, &[]);
    let top = dir.to_owned();
    let address = serve(move |request| file(&top, &request.path));
    let use_mirror =
        |url: &str| fs::write(dir.join("kernbed.toml"), format!("mainline.mirror = {url:?}")).unwrap();
    let fetch = |spec| output(&mut as_plain_user(dir, &["kernel", "fetch", spec]));

    // This address would reach the same server, and is none of loopback.
    use_mirror(&format!("http://0.0.0.0:{}/mirror/", address.port()));
    fetch("mainline:6.6").exits(3).says("plain HTTP is for this machine's loopback only");
    use_mirror(&format!("http://{address}/mirror/"));
    fetch("mainline:6").exits(2).says("write mainline:6.6, ");
    fetch("mainline:6.5").exits(2).says("the mirror has no build of any 6.5");
    fetch("mainline:6.6.100")
        .exits(2)
        .says("no build of 6.6.100 for amd64")
        .says("mainline:6.6 takes the newest");
    fetch("mainline:6.6.8")
        .exits(3)
        .says("linux-modules-6.6.9-generic_1_amd64.deb is not the file that was asked for");
    assert!(kernel.stored("downloads").is_empty() && kernel.stored("tmp").is_empty());

    let newest = fetch("mainline:6.6").exits(0).says("the mirror has no build of 6.6.100").stdout.clone();
    fetch("mainline:6.6.9").exits(0).prints(&newest);
    fs::remove_dir_all(dir.join("mirror")).unwrap();
    boots(dir, "mainline:6.6", &kernel.release);
}
