//! Kernels in container images, from a real registry and from disk.

use std::fs;
use std::path::Path;

use kernbed_fixtures::{Ran, output, sh};

use crate::kernels::as_plain_user;
use crate::registry::{LOGIN, Registry, Trouble};
use crate::{SmallKernel, kunit, scratch};

/// Makes the OCI layout `images` of a [`SmallKernel`]. Its tag `lvh` is laid out as little-vm-helper's images are,
/// and `cilium` as those of ci-kernels. The second layer of `cilium` whites out a second kernel.
const MAKE_IMAGES: &str = r#"mkdir -p lvh/data/kernels/6.12/lib cilium/boot cilium/lib
    cp -r tree/boot lvh/data/kernels/6.12; cp -r tree/usr/lib/modules lvh/data/kernels/6.12/lib
    cp /bin/sh "lvh/data/kernels/6.12/boot/vmlinux-$1"; echo symbols > "lvh/data/kernels/6.12/boot/System.map-$1"
    cp tree/boot/vmlinuz-* cilium/boot/vmlinuz; cp -r tree/usr/lib/modules cilium/lib
    sed 's/6\.12\./6.99./' tree/boot/vmlinuz-* > cilium/boot/vmlinuz-old
    umoci init --layout images
    for tag in lvh cilium; do umoci new --image images:$tag; umoci insert --rootless --image images:$tag $tag /; done
    umoci insert --rootless --image images:cilium --whiteout /boot/vmlinuz-old
    umoci new --image images:arm; umoci config --image images:arm --architecture arm64
    chmod -R a+rX images"#;

fn make_images(dir: &Path) -> SmallKernel {
    let kernel = SmallKernel::new(dir);
    sh(dir, MAKE_IMAGES, &[kernel.release.as_ref()]);
    kernel
}

/// Adds the tag `both` to the layout: an index that has `arm` first, and then `cilium`.
fn add_index(dir: &Path) {
    let file = dir.join("images/index.json");
    let mut top: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let entry = |tag: &str, architecture: &str| {
        let tagged =
            |entry: &&serde_json::Value| entry["annotations"]["org.opencontainers.image.ref.name"] == tag;
        let mut entry = top["manifests"].as_array().unwrap().iter().find(tagged).unwrap().clone();
        entry["platform"] = serde_json::json!({ "os": "linux", "architecture": architecture });
        entry
    };
    let kind = "application/vnd.oci.image.index.v1+json";
    let manifests = [entry("arm", "arm64"), entry("cilium", "amd64")];
    let index =
        serde_json::json!({ "schemaVersion": 2, "mediaType": kind, "manifests": manifests }).to_string();
    fs::write(dir.join("index"), &index).unwrap();
    let sum =
        sh(dir, "sum=$(sha256sum < index | cut -c-64); cp index images/blobs/sha256/$sum; printf $sum", &[]);
    top["manifests"].as_array_mut().unwrap().push(serde_json::json!({
        "mediaType": kind, "digest": format!("sha256:{sum}"), "size": index.len(),
        "annotations": { "org.opencontainers.image.ref.name": "both" },
    }));
    fs::write(file, top.to_string()).unwrap();
}

fn kernbed(dir: &Path, args: &[&str]) -> Ran {
    output(as_plain_user(dir, args).env("DOCKER_CONFIG", dir.join("docker")))
}

fn fetch(dir: &Path, spec: &str) -> Ran {
    kernbed(dir, &["kernel", "fetch", spec])
}

fn assert_nothing_is_kept(kernel: &SmallKernel) {
    assert_eq!(
        [kernel.stored("downloads"), kernel.stored("local"), kernel.stored("tmp")].concat(),
        [""; 0].map(Path::new)
    );
}

#[test]
#[ignore = "full: both_layouts"]
fn images_in_both_layouts_boot_from_a_registry_and_again_once_it_has_stopped() {
    let scratch = scratch();
    let (dir, kernel, registry) =
        (scratch.path(), make_images(scratch.path()), Registry::start(scratch.path()));
    add_index(dir);
    let digest = registry.push("oci:images:both", "public:6.12", "");
    registry.push("oci:images:lvh", "private:6.12-main", "--dest-compress-format zstd");
    let [cilium, lvh] =
        ["public:6.12", "private:6.12-main"].map(|name| format!("oci:{}/{name}", registry.address));

    fetch(dir, &lvh).exits(3).says("status 401").says(&format!("docker login {}", registry.address));
    let login =
        format!("\u{feff}{{\"auths\": {{\"http://{}\": {{\"auth\": \"{LOGIN}\"}}}}}}\r\n", registry.address);
    fs::create_dir(dir.join("docker"))
        .and_then(|()| fs::write(dir.join("docker/config.json"), login))
        .unwrap();
    registry.troubles.lock().unwrap().extend([Trouble::Status(503), Trouble::Status(429)]);
    let boot = |spec: &str, check: &str| {
        let script = format!("uname -r; : > /written; {check}");
        kernbed(dir, &["run", "-k", spec, "--module=veth", "--", "sh", "-ec", &script])
            .exits(0)
            .prints(&format!("{}\n", kernel.release));
    };
    let has_config = "grep -q ^CONFIG_BPF=y /boot/config-$(uname -r)";
    boot(&lvh, has_config);
    boot(&cilium, "");
    assert!(registry.troubles.lock().unwrap().is_empty());
    fetch(dir, &format!("oci:{}/public@{digest}", registry.address))
        .exits(0)
        .prints(&fetch(dir, &cilium).stdout);

    drop(registry);
    kernbed(dir, &["kernel", "fetch", "--update", &lvh]).exits(3).says("cannot get oci:");
    boot(&lvh, has_config);
    fs::write(dir.join("kernbed.toml"), "[suites.s]\nkind = \"command\"\ncommand = [\"true\"]\n").unwrap();
    kernbed(dir, &["gate", "-k", &cilium, "--report-dir", "out"]).exits(0);
    assert_eq!(
        kernbed_results::read(&dir.join("out/results.json")).unwrap().runs[0].kernel.digest,
        Some(digest)
    );
}

#[test]
fn a_tag_stays_on_its_kernel_until_it_is_updated() {
    let scratch = scratch();
    let (dir, _kernel, registry) =
        (scratch.path(), make_images(scratch.path()), Registry::start(scratch.path()));
    let stable = format!("oci:{}/public:stable", registry.address);
    registry.push("oci:images:cilium", "public:stable", "--format v2s2");
    let first = fetch(dir, &stable).exits(0).stdout.clone();
    registry.push("oci:images:lvh", "public:stable", "");
    fetch(dir, &stable).exits(0).prints(&first);
    let second = kernbed(dir, &["kernel", "fetch", "--update", &stable]).exits(0).stdout.clone();
    assert_ne!(first, second);
    kernbed(dir, &["kernel", "gc"]).exits(0);
    kernbed(dir, &["kernel", "list"]).says(&format!("{stable}\n1 kernel in "));
    fetch(dir, &stable).exits(0).prints(&second);
}

#[test]
fn a_layer_that_is_damaged_or_cut_is_refused_and_nothing_is_kept() {
    let scratch = scratch();
    let (dir, kernel, registry) =
        (scratch.path(), make_images(scratch.path()), Registry::start(scratch.path()));
    let spec = format!("oci:{}/public:6.12", registry.address);
    fetch(dir, &spec).exits(2).says("status 404").says("check the image's name and its tag");
    registry.push("oci:images:lvh", "public:6.12", "");

    registry.troubles.lock().unwrap().push(Trouble::Cut);
    fetch(dir, &spec).exits(3).says("cannot finish the transfer");
    let sound = fs::read(registry.largest_layer()).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    fs::write(registry.largest_layer(), flipped).unwrap();
    fetch(dir, &spec).exits(3).says(" is damaged\n  its digest is sha256:");
    fs::write(registry.largest_layer(), sound.repeat(2)).unwrap();
    fetch(dir, &spec).exits(3).says("it is larger than the limit of ");
    assert_nothing_is_kept(&kernel);
    fs::write(registry.largest_layer(), sound).unwrap();
    fetch(dir, &spec).exits(0);
}

#[test]
fn layouts_and_archives_on_disk_give_their_kernel() {
    let scratch = scratch();
    let (dir, kernel) = (scratch.path(), make_images(scratch.path()));
    let save = "for kind in oci docker; do skopeo --insecure-policy copy -q oci:images:lvh $kind-archive:$kind.tar:k; done
        gzip -1 docker.tar; head -c 1000000 oci.tar > short.tar; chmod a+r *.tar*
        for tag in lvh cilium; do skopeo --insecure-policy copy -q oci:images:$tag oci:unnamed; done; chmod -R a+rX unnamed
        mkdir bad; ln -s ../../.. bad/up; tar -C bad -cf bad.tar up
        umoci new --image images:bad; umoci raw add-layer --image images:bad bad.tar; chmod -R a+rX images";
    sh(dir, save, &[]);
    for (spec, status, message) in [
        ("oci:images", 2, "choose one, as in oci:PATH:TAG"),
        ("oci:images:arm", 2, "the image holds no kernel"),
        ("oci:images:bad", 3, "its entry \"up\" leads out of its folder"),
        ("oci:short.tar", 3, "it ends in the middle of "),
        ("oci:bad/unmade", 2, "there is no image at "),
        ("oci:unnamed", 2, "it has 2 images"),
        ("oci:./absent", 2, "there is no image at "),
        ("ghcr.io/cilium/ci-kernels:6.12", 2, "write oci:ghcr.io/cilium/ci-kernels:6.12"),
    ] {
        fetch(dir, spec).exits(status).says(message);
    }
    assert_nothing_is_kept(&kernel);
    for spec in ["oci:images:lvh", "oci:oci.tar", "oci:docker.tar.gz"] {
        let fetched = fetch(dir, spec).exits(0).stdout.clone();
        let (release, folder) = fetched.trim().split_once('\t').unwrap();
        assert_eq!(release, kernel.release);
        assert!(
            ["config", "modules/kernel/veth.ko"].iter().all(|file| Path::new(folder).join(file).exists())
        );
    }
}

#[test]
#[ignore = "full: config_in_an_image"]
fn config_in_an_image_is_taken_from_the_kernel_itself_where_there_is_no_file() {
    let scratch = scratch();
    let (dir, built, registry) = (scratch.path(), kunit::kunit_kernel(), Registry::start(scratch.path()));
    let make = r#"install -D "$1/vmlinuz" files/boot/vmlinuz
        umoci init --layout images; umoci new --image images:k; umoci insert --rootless --image images:k files /"#;
    sh(dir, make, &[built.as_ref()]);
    registry.push("oci:images:k", "public:k", "");
    let spec = format!("oci:{}/public:k", registry.address);
    kernbed(dir, &["run", "-k", &spec, "--", "sh", "-c", "cat /boot/config-$(uname -r)"])
        .exits(0)
        .prints(&fs::read_to_string(Path::new(&built).join("config")).unwrap());
}
