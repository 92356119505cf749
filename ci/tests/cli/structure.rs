//! Which crate may use which, and that no crate's modules import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use kernbed_fixtures::{output, repository, scrubbed};
use proc_macro2::{TokenStream, TokenTree};

/// Each package, the file that its modules start from, and those of ours that it may depend on.
const CRATES: [(&str, &str, &str); 16] = [
    ("kernbed-messages", "vmtest/messages/src/lib.rs", ""),
    ("kernbed-kernels", "vmtest/kernels/src/lib.rs", "messages"),
    ("kernbed-vm", "vmtest/src/lib.rs", "kernels messages"),
    ("kernbed-pattern", "harness/pattern/src/lib.rs", ""),
    ("kernbed-results", "harness/results/src/lib.rs", "pattern"),
    ("kernbed-protocol", "harness/protocol/src/lib.rs", "pattern"),
    ("kernbed-runner", "harness/runner/src/lib.rs", "kernels messages protocol results vm"),
    ("kernbed-agent", "harness/agent/src/lib.rs", "protocol"),
    ("kernbed-bpf", "harness/bpf/src/lib.rs", "agent"),
    ("kernbed-plain-agent", "harness/plain-agent/src/main.rs", "agent bpf protocol"),
    ("kernbed-change", "harness/change/src/lib.rs", "kernels messages results"),
    ("kernbed-macros", "harness/macros/src/lib.rs", ""),
    ("kernbed-build", "harness/build/src/lib.rs", ""),
    ("kernbed-lite", "harness/lite/src/lib.rs", "agent bpf macros protocol"),
    ("kernbed", "harness/src/lib.rs", "agent bpf macros protocol runner"),
    ("kernbed-cli", "ci/src/main.rs", "agent bpf build change kernels messages protocol results runner vm"),
];

/// The names of the packages under `package`, as `cargo tree` gives them with `flags`.
fn tree(package: &str, flags: &str) -> BTreeSet<String> {
    let mut cargo = scrubbed(env!("CARGO"));
    cargo.args(["tree", "--locked", "--prefix=none", "-p", package]).args(flags.split(' '));
    let ran = output(cargo.current_dir(repository()));
    ran.exits(0).stdout.lines().skip(1).filter_map(|line| line.split(' ').next()).map(Into::into).collect()
}

#[test]
fn each_crate_depends_only_on_those_that_it_may() {
    for (package, _, allowed) in CRATES {
        let direct = tree(package, "--depth=1 --edges=normal");
        let ours = direct.iter().filter(|name| name.starts_with("kernbed"));
        let ours: Vec<_> = ours.map(|name| name.trim_start_matches("kernbed-")).collect();
        assert_eq!(ours.join(" "), allowed, "{package}");
    }
}

#[test]
fn neither_the_runner_nor_the_agent_needs_libbpf() {
    let uses_libbpf =
        |package| tree(package, "--edges=normal,build").iter().any(|name| name.contains("libbpf"));
    assert_eq!(["kernbed-runner", "kernbed-agent", "kernbed-bpf"].map(uses_libbpf), [false, false, true]);
}

fn tokens(file: &Path) -> Vec<TokenTree> {
    fs::read_to_string(file).unwrap().parse::<TokenStream>().unwrap().into_iter().collect()
}

/// Every word among `tokens`, at any depth.
fn words(tokens: &[TokenTree]) -> Vec<String> {
    let of = |token: &TokenTree| match token {
        TokenTree::Ident(word) => vec![word.to_string()],
        TokenTree::Group(group) => words(&Vec::from_iter(group.stream())),
        _ => Vec::new(),
    };
    tokens.iter().flat_map(of).collect()
}

fn is(token: Option<&TokenTree>, text: &str) -> bool {
    token.is_some_and(|token| !matches!(token, TokenTree::Group(_)) && token.to_string() == text)
}

/// Adds the first name of each path among `tokens` that starts at the crate's root, which lies `depth` above.
fn add_names_from_root(tokens: &[TokenTree], depth: usize, names: &mut BTreeSet<String>) {
    for (place, token) in tokens.iter().enumerate() {
        let before = |steps| place.checked_sub(steps).map(|place| &tokens[place]);
        if let TokenTree::Group(group) = token {
            let inner_depth = depth + usize::from(is(before(2), "mod"));
            add_names_from_root(&Vec::from_iter(group.stream()), inner_depth, names);
        }
        // Each step of a path is a word and two colons. What a macro expands to is no import.
        let is_from_crate = is(before(3), "crate") && !is(before(4), "$");
        let is_from_above = (1..=depth).all(|step| is(before(step * 3), "super"));
        let is_macro = is(tokens.get(place + 1), "!");
        if !is(before(1), ":") || !is(before(2), ":") || !(is_from_crate || is_from_above) || is_macro {
            continue;
        }
        match token {
            TokenTree::Group(group) => {
                let listed = Vec::from_iter(group.stream());
                names.extend(
                    listed
                        .split(|token| is(Some(token), ","))
                        .filter_map(|path| words(path).first().cloned()),
                );
            }
            name => drop(names.insert(name.to_string())),
        }
    }
}

/// The files of the module at `path`, which has no ending, each with how far it lies below the root.
fn files(path: &Path, depth: usize) -> Vec<(PathBuf, usize)> {
    let mut found = vec![(path.with_extension("rs"), depth), (path.join("mod.rs"), depth)];
    found.retain(|(file, _)| file.is_file());
    let entries =
        fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path().with_extension(""));
    found.extend(entries.filter(|inner| !inner.ends_with("mod")).flat_map(|inner| files(&inner, depth + 1)));
    found
}

/// For each top-level module, the others that it imports. The root imports them all.
fn imports(root: &Path) -> BTreeMap<String, BTreeSet<String>> {
    const ROOT: &str = "(the root)";
    let top = tokens(root);
    let declared = top.windows(3).filter(|it| is(it.first(), "mod") && is(it.last(), ";"));
    let modules: BTreeSet<_> = declared.map(|it| it[1].to_string()).collect();
    // A name that the root takes from a module leads to that module, and one from another crate to none.
    let mut leads_to: BTreeMap<_, _> =
        modules.iter().map(|module| (module.clone(), Some(module.clone()))).collect();
    for statement in top.split(|token| is(Some(token), ";")) {
        let Some(start) = statement.iter().position(|token| is(Some(token), "use")) else { continue };
        let path: Vec<_> =
            words(&statement[start + 1..]).into_iter().filter(|word| word != "crate").collect();
        for name in &path[1..] {
            leads_to.entry(name.clone()).or_insert(modules.get(&path[0]).cloned());
        }
    }

    let mut all = BTreeMap::from([(ROOT.to_owned(), modules.clone())]);
    for module in &modules {
        let mut names = BTreeSet::new();
        for (file, depth) in files(&root.with_file_name(module), 1) {
            add_names_from_root(&tokens(&file), depth, &mut names);
        }
        let targets =
            names.iter().filter_map(|name| leads_to.get(name).cloned().unwrap_or(Some(ROOT.into())));
        all.insert(module.clone(), targets.filter(|target| target != module).collect());
    }
    all
}

/// What is left when every module that imports none of the others left, or that none imports, is taken away.
fn in_circles(mut imports: BTreeMap<String, BTreeSet<String>>) -> BTreeMap<String, BTreeSet<String>> {
    loop {
        let before = imports.clone();
        imports.values_mut().for_each(|targets| targets.retain(|target| before.contains_key(target)));
        imports.retain(|module, targets| {
            !targets.is_empty() && before.values().any(|other| other.contains(module))
        });
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn no_top_level_modules_import_each_other_in_a_circle() {
    let roots = CRATES.map(|(_, root, _)| root).into_iter().chain(["vmtest/init/main.rs"]);
    let circles: Vec<_> = roots.map(|root| (root, in_circles(imports(&repository().join(root))))).collect();
    let circles: Vec<_> = circles.into_iter().filter(|(_, circle)| !circle.is_empty()).collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_circle_is_found_by_whatever_path_it_runs() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("b")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod b; mod c; mod leaf; pub use c::Thing;"),
        ("a.rs", "use crate::{leaf, b::Inner};"),
        ("b/mod.rs", "mod inner; use super::leaf;"),
        ("b/inner.rs", "fn f() -> super::super::Thing {}"),
        ("c.rs", "fn g() { crate::a::h() }"),
        ("leaf.rs", "mod tests { use super::*; }"),
    ] {
        fs::write(dir.path().join(file), text).unwrap();
    }
    let circle = in_circles(imports(&dir.path().join("lib.rs")));
    assert_eq!(Vec::from_iter(circle.keys()), ["a", "b", "c"]);
}
