//! What is promised to users, kept as snapshots so that a break shows in review.

use std::fs;
use std::path::Path;

use kernbed_fixtures::{output, repository, scrubbed};

use crate::project::Project;
use crate::{BUILD_DIR, kernbed, on_host};

fn cargo(words: &str) -> std::process::Command {
    let mut cargo = scrubbed(env!("CARGO"));
    cargo.args(words.split(' ')).current_dir(repository()).env("COLUMNS", "120");
    cargo
}

/// The help of a command, and of those under it.
fn helps(words: &[&str]) -> String {
    let help = output(kernbed(words).arg("--help").env("COLUMNS", "120")).exits(0).stdout.clone();
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names =
        listed.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name));
    let below: String = names.map(|name| helps(&[words, &[name]].concat())).collect();
    format!("==== kernbed {}\n{help}\n{below}", words.join(" "))
}

#[test]
fn every_help_is_as_it_was() {
    let runner = output(&mut cargo("test -q --workspace --test prog_tests -- --help"));
    let all = format!("{}==== a test binary\n{}", helps(&[]), runner.exits(0).stdout);
    let filters = vec![(r"prog_tests-\w+", "prog_tests"), (r"(?m) +$", "")];
    insta::with_settings!({ filters => filters, omit_expression => true }, { insta::assert_snapshot!("help", all) });
}

/// The text of HTML, on one line.
fn words_of(html: &str) -> String {
    let html = html.replace("<div", " <div");
    let text: String =
        html.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text)).collect();
    let text = text
        .replace("&lt;", "<")
        .replace("&gt;", ">")
        .replace("&#39;", "'")
        .replace("&quot;", "\"")
        .replace("&amp;", "&");
    text.replace('ⓘ', "").split_whitespace().collect::<Vec<_>>().join(" ")
}

/// An item's declaration, its own methods, and the traits that we give it.
fn signatures(page: &str) -> Vec<String> {
    let between = |text: &str, start: &str, end: &str| -> Vec<String> {
        text.split(start).skip(1).filter_map(|rest| Some(words_of(rest.split_once(end)?.0))).collect()
    };
    let mut lines = between(page, r#"<pre class="rust item-decl">"#, "</pre>");
    for section in page.split("<h2 id=\"").skip(1) {
        match section.split('"').next() {
            Some("implementations") => lines.extend(between(section, r#"class="code-header">"#, "</h")),
            Some(
                "trait-implementations" | "synthetic-implementations" | "foreign-impls" | "implementors",
            ) => {
                let compilers_own = ["Freeze", "Unpin", "UnwindSafe", "StructuralPartialEq", " !"];
                let impls = between(section, r#"<h3 class="code-header">"#, "</h3>");
                lines.extend(
                    impls.into_iter().filter(|line| !compilers_own.iter().any(|name| line.contains(name))),
                );
            }
            _ => {}
        }
    }
    // Versions of rustdoc differ in their order.
    lines.sort_by_key(|line| (!line.contains("pub struct") && !line.contains("pub enum"), line.clone()));
    lines.dedup();
    lines
}

#[test]
#[ignore = "full: public_api"]
fn the_public_api_is_as_it_was_and_its_docs_have_no_warning() {
    output(cargo("doc --workspace --no-deps --locked").env("RUSTDOCFLAGS", "--deny warnings")).exits(0);
    let mut api = String::new();
    let docs = Path::new(BUILD_DIR).with_file_name("doc");
    // Each public crate, and those whose items it exports. Only an item's own crate shows it as it is written.
    for (name, homes) in [
        ("kernbed", &["kernbed_agent", "kernbed_bpf"][..]),
        ("kernbed_build", &[]),
        ("kernbed_vm", &["kernbed_messages"]),
    ] {
        let dir = docs.join(name);
        let all = fs::read_to_string(dir.join("all.html")).unwrap();
        let listed = all.split_once("List of all items</h1>").unwrap().1.split("<li><a href=\"").skip(1);
        for (file, rest) in listed.filter_map(|item| item.split_once("\">")) {
            api += &format!("{name}::{}\n", rest.split('<').next().unwrap());
            let at_home = |home| docs.join(home).join(file.trim_start_matches("prelude/"));
            let page = homes.iter().map(at_home).find(|page| page.exists()).unwrap_or(dir.join(file));
            api.extend(
                signatures(&fs::read_to_string(page).unwrap()).iter().map(|line| format!("    {line}\n")),
            );
        }
    }
    insta::with_settings!({ omit_expression => true }, { insta::assert_snapshot!("api", api) });
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let ask = |line: &str| {
        format!(
            "COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _kernbed kernbed ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo \"${{COMPREPLY[*]}}\"\n"
        )
    };
    let script = format!(
        "source <(kernbed completions bash)\n{}",
        ["kernbed val", "kernbed gate --bl", "kernbed fore"].map(ask).concat()
    );
    on_host(repository(), &script).prints("validate\n--bless\n\n");
}

#[test]
fn the_manuals_settings_are_read() {
    let mut read = 0;
    for page in fs::read_dir(repository().join("docs")).unwrap().flatten() {
        let text = fs::read_to_string(page.path()).unwrap_or_default();
        for block in text.split("```toml\n# kernbed.toml\n").skip(1) {
            Project::new(block.split("```").next().unwrap()).run("kernel list").exits(0);
            read += 1;
        }
    }
    assert!(read >= 2);
}

#[test]
fn a_manual_page_has_the_usage_of_its_command() {
    let project = crate::project::Project::without_settings();
    project.run("manual-pages .").exits(0);
    assert!(project.read("kernbed-gate.1").contains("\nkernbed gate [OPTIONS] [\\-\\- <COMMAND>...]\n"));
    assert!(project.read("kernbed-kernel-gc.1").contains("\\-\\-all"));
}
