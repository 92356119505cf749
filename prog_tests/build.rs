//! Finds the files in `suite/`.

fn main() {
    kernbed_build::tests("suite");
}
