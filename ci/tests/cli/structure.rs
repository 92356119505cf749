//! Which crate may use which, and that no modules import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use kernbed_fixtures::{output, repository, scrubbed};
use proc_macro2::{TokenStream, TokenTree};

/// Each package, the file that its modules start from, and those of ours that it may depend on.
const CRATES: [(&str, &str, &str); 18] = [
    ("kernbed-messages", "vmtest/messages/src/lib.rs", ""),
    ("kernbed-kernels", "vmtest/kernels/src/lib.rs", "messages"),
    ("kernbed-vm", "vmtest/src/lib.rs", "kernels messages"),
    ("kernbed-pattern", "harness/pattern/src/lib.rs", ""),
    ("kernbed-results", "harness/results/src/lib.rs", "messages pattern"),
    ("kernbed-protocol", "harness/protocol/src/lib.rs", "pattern"),
    ("kernbed-runner", "harness/runner/src/lib.rs", "kernels messages protocol results vm"),
    ("kernbed-agent", "harness/agent/src/lib.rs", "protocol"),
    ("kernbed-bpf", "harness/bpf/src/lib.rs", "agent"),
    ("kernbed-verify", "harness/verify/src/lib.rs", "bpf build kernels messages protocol results runner vm"),
    ("kernbed-origin", "ci/origin/src/lib.rs", "kernels messages runner vm"),
    ("kernbed-scaffold", "ci/scaffold/src/lib.rs", "kernels messages origin results"),
    ("kernbed-change", "harness/change/src/lib.rs", "build kernels messages results runner verify"),
    ("kernbed-macros", "harness/macros/src/lib.rs", ""),
    ("kernbed-build", "harness/build/src/lib.rs", ""),
    ("kernbed-lite", "harness/lite/src/lib.rs", "agent bpf macros protocol"),
    ("kernbed", "harness/src/lib.rs", "agent bpf macros protocol runner"),
    (
        "kernbed-cli",
        "ci/src/main.rs",
        "agent bpf build change kernels messages origin protocol results runner scaffold verify vm",
    ),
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

/// The names that lead from a crate's root to a module or an item.
type ItemPath = Vec<String>;
/// For each of some modules, those among them that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

const ROOT: &str = "(the root)";

fn is(token: Option<&TokenTree>, text: &str) -> bool {
    token.is_some_and(|token| !matches!(token, TokenTree::Group(_)) && token.to_string() == text)
}

/// The paths that `tokens` start with, each with the name that a `use` would give it. Braces make them several.
fn paths(tokens: &[TokenTree]) -> Vec<(ItemPath, String)> {
    match tokens {
        [TokenTree::Group(list), ..] => {
            Vec::from_iter(list.stream()).split(|token| is(Some(token), ",")).flat_map(paths).collect()
        }
        [first, rest @ ..] if is(rest.first(), ":") && is(rest.get(1), ":") => {
            let lead = |(path, name): (ItemPath, String)| {
                let name = if name == "self" { first.to_string() } else { name };
                ([vec![first.to_string()], path].concat(), name)
            };
            paths(&rest[2..]).into_iter().map(lead).collect()
        }
        // What a macro expands to is no import.
        [_, rest @ ..] if is(rest.first(), "!") => Vec::new(),
        [last, word, alias, ..] if is(Some(word), "as") => vec![(vec![last.to_string()], alias.to_string())],
        [last, ..] => vec![(vec![last.to_string()], last.to_string())],
        [] => Vec::new(),
    }
}

/// `path` from the root, as it is meant in `module`. `None` if it leads to another crate, or is a local name.
fn from_root(module: &[String], children: &BTreeSet<String>, path: &[String]) -> Option<ItemPath> {
    let ups = path.iter().take_while(|name| *name == "super").count();
    match &path[0][..] {
        "crate" => Some(path[1..].into()),
        "self" => Some([module, &path[1..]].concat()),
        name if ups > 0 || children.contains(name) => {
            Some([&module[..module.len().checked_sub(ups)?], &path[ups..]].concat())
        }
        _ => None,
    }
}

/// Adds each path among `tokens` that starts with `crate` or `super`. They lie in `module`.
fn add_mentions(tokens: &[TokenTree], module: &[String], mentions: &mut Vec<ItemPath>) {
    for (place, token) in tokens.iter().enumerate() {
        let before = |steps| place.checked_sub(steps).map(|place| &tokens[place]);
        if let TokenTree::Group(group) = token {
            let inline_module = before(1).filter(|_| is(before(2), "mod")).map(ToString::to_string);
            let module = [module, inline_module.as_slice()].concat();
            add_mentions(&Vec::from_iter(group.stream()), &module, mentions);
        }
        let is_start = is(Some(token), "crate") || is(Some(token), "super") && !is(before(3), "super");
        if is_start && is(tokens.get(place + 1), ":") && !is(before(1), "$") {
            let found = paths(&tokens[place..]);
            mentions.extend(found.iter().filter_map(|(path, _)| from_root(module, &BTreeSet::new(), path)));
        }
    }
}

/// A module that has a file.
#[derive(Default)]
struct Module {
    children: BTreeSet<String>,
    /// Where each name that it takes with `use` comes from. `None` is another crate.
    taken: BTreeMap<String, Option<ItemPath>>,
    mentions: Vec<ItemPath>,
}

/// Adds the module `path`, which is in `file`, and those under it. `dir` is the root's folder.
fn add_modules(dir: &Path, file: &Path, path: ItemPath, all: &mut BTreeMap<ItemPath, Module>) {
    let tokens = Vec::from_iter(fs::read_to_string(file).unwrap().parse::<TokenStream>().unwrap());
    let declared = tokens.windows(3).filter(|it| is(it.first(), "mod") && is(it.last(), ";"));
    let mut module = Module { children: declared.map(|it| it[1].to_string()).collect(), ..Module::default() };
    for place in (0..tokens.len()).filter(|place| is(tokens.get(*place), "use")) {
        for (source, name) in paths(&tokens[place + 1..]) {
            module.taken.insert(name, from_root(&path, &module.children, &source));
        }
    }
    add_mentions(&tokens, &path, &mut module.mentions);
    for child in &module.children {
        let child = [&path[..], std::slice::from_ref(child)].concat();
        let place = dir.join(child.join("/"));
        // One that `#[path]` takes from another crate is checked there.
        if let Some(file) = [place.with_extension("rs"), place.join("mod.rs")].iter().find(|it| it.is_file())
        {
            add_modules(dir, file, child, all);
        }
    }
    all.insert(path, module);
}

/// Where the ways to `user` and to `used` part: that module, and the child of it that leads to `used`. There is no such
/// child for one of its own items. `None` if `used` is another crate's.
fn fork(
    all: &BTreeMap<ItemPath, Module>,
    user: &[String],
    used: &[String],
) -> Option<(ItemPath, Option<String>)> {
    let shared = user.iter().zip(used).take_while(|(one, other)| one == other).count();
    let (parent, name) = (&user[..shared], used.get(shared)?);
    match all[parent].taken.get(name) {
        _ if all[parent].children.contains(name) => Some((parent.into(), Some(name.clone()))),
        Some(source) => fork(all, user, &[source.as_deref()?, &used[shared + 1..]].concat()),
        None => Some((parent.into(), None)),
    }
}

/// For each module, how its children import each other, with all that lies under them.
///
/// A module may have items of its own for its children to use. The root may not: it imports them all.
fn imports(root: &Path) -> BTreeMap<ItemPath, Imports> {
    let mut all = BTreeMap::new();
    add_modules(root.parent().unwrap(), root, Vec::new(), &mut all);
    let of_root = Imports::from([(ROOT.into(), all[&Vec::new()].children.clone())]);
    let mut levels = BTreeMap::from([(Vec::new(), of_root)]);
    for (user, module) in &all {
        for (parent, child) in module.mentions.iter().filter_map(|used| fork(&all, user, used)) {
            let target = child.or(parent.is_empty().then(|| ROOT.into()));
            if let Some((source, target)) = user.get(parent.len()).zip(target) {
                levels.entry(parent).or_default().entry(source.clone()).or_default().insert(target);
            }
        }
    }
    levels
}

/// What is left when every module that imports none of the others left, or that none imports, is taken away.
fn in_circles(mut imports: Imports) -> Imports {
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

/// A line for each import that is part of a circle, in the crate that starts from `root`.
fn circles(root: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for (parent, imports) in imports(root) {
        let parent: String = parent.iter().map(|name| format!("{name}::")).collect();
        for (module, targets) in in_circles(imports) {
            lines.push(format!("{parent}{module} -> {}", Vec::from_iter(targets).join(", ")));
        }
    }
    lines
}

#[test]
fn no_modules_import_each_other_in_a_circle_at_any_depth() {
    let roots = CRATES.map(|(_, root, _)| root).into_iter().chain(["vmtest/init/main.rs"]);
    let found = roots.map(|root| (root, circles(&repository().join(root))));
    let found: Vec<_> = found.filter(|(_, circles)| !circles.is_empty()).collect();
    assert!(found.is_empty(), "{found:#?}");
}

fn circles_among(files: &[(&str, &str)]) -> Vec<String> {
    let dir = tempfile::tempdir().unwrap();
    for (file, text) in files {
        let file = dir.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    circles(&dir.path().join("lib.rs"))
}

#[test]
fn a_circle_is_found_by_whatever_path_it_runs() {
    let circles = circles_among(&[
        ("lib.rs", "mod a; mod b; mod c; mod leaf; pub use c::Thing;"),
        ("a.rs", "use crate::{leaf, b::Inner};"),
        ("b/mod.rs", "mod inner; use super::leaf;"),
        ("b/inner.rs", "fn f() -> super::super::Thing {}"),
        ("c.rs", "fn g() { crate::a::h() }"),
        ("leaf.rs", "mod tests { use super::*; }"),
    ]);
    assert_eq!(circles, ["a -> b", "b -> c", "c -> a"]);
}

#[test]
fn a_circle_is_found_among_inner_modules_and_through_their_parent() {
    let circles = circles_among(&[
        ("lib.rs", "mod outer;"),
        ("outer.rs", "mod a; mod b; mod leaf; pub use self::b::{Thing as Renamed}; struct Own;"),
        ("outer/a.rs", "use super::{Own, Renamed, leaf};"),
        ("outer/b/mod.rs", "mod deep;"),
        ("outer/b/deep.rs", "fn f() { crate::outer::a::g() }"),
        ("outer/leaf.rs", "use super::Own;"),
    ]);
    assert_eq!(circles, ["outer::a -> b", "outer::b -> a"]);
}

#[test]
fn an_item_of_the_root_that_a_module_uses_closes_a_circle() {
    let circles = circles_among(&[("lib.rs", "mod a; struct Own;"), ("a.rs", "use crate::Own;")]);
    assert_eq!(circles, ["(the root) -> a", "a -> (the root)"]);
}
