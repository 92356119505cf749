//! The variables that Cargo gives a test as it runs. Cargo tells them only to a runner, and might then run the test on
//! the host after all.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use kernbed_messages::{Context, Result};
use kernbed_results::text;
use serde::Deserialize;
use serde_json::Value;

use crate::kind::Preparation;

/// What a `build-script-executed` message has for its package.
#[derive(Deserialize)]
pub struct ScriptOutput {
    package_id: String,
    env: Vec<(String, String)>,
    out_dir: String,
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Value>,
}

#[derive(Default, Deserialize)]
struct Config {
    #[serde(default)]
    env: BTreeMap<String, Setting>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Setting {
    Plain(String),
    Full {
        value: String,
        #[serde(default)]
        force: bool,
        #[serde(default)]
        relative: bool,
    },
}

type Variables = Vec<(String, String)>;

#[derive(Clone, Default)]
pub struct Environment {
    of_all: Variables,
    /// By each package's folder.
    of_packages: BTreeMap<PathBuf, Variables>,
}

impl Environment {
    /// For `cargo test ARGS`. `programs` are the executables that have been built beside the tests.
    pub fn find(
        preparation: &Preparation,
        args: &[String],
        scripts: &[ScriptOutput],
        programs: &[PathBuf],
    ) -> Result<Self> {
        let mut cargo = Command::new(cargo_program());
        cargo
            .args(["metadata", "--no-deps", "--format-version=1"])
            .envs(preparation.env)
            .current_dir(&preparation.dir);
        // It prints nothing where only `--manifest-path` leads to the workspace.
        let metadata = serde_json::from_slice::<Metadata>(&cargo.output().cannot("run cargo")?.stdout);
        let packages = metadata.into_iter().flat_map(|it| it.packages);
        let of_packages = packages.filter_map(|package| of_package(&package, scripts)).collect();

        let mut of_all = of_settings(preparation, args);
        of_all.push(("CARGO".into(), cargo_program().display().to_string()));
        let of_program = |path: &PathBuf| {
            Some((format!("CARGO_BIN_EXE_{}", path.file_name()?.display()), path.display().to_string()))
        };
        of_all.extend(programs.iter().filter_map(of_program));
        Ok(Self { of_all, of_packages })
    }

    /// For the tests of the package in `dir`.
    pub fn of(&self, dir: &Path) -> Variables {
        let own = self.of_packages.get(dir).into_iter().flatten();
        self.of_all
            .iter()
            .chain(own)
            .cloned()
            .chain([("CARGO_MANIFEST_DIR".into(), dir.display().to_string())])
            .collect()
    }
}

pub fn cargo_program() -> OsString {
    std::env::var_os("CARGO").unwrap_or("cargo".into())
}

fn of_package(package: &Value, scripts: &[ScriptOutput]) -> Option<(PathBuf, Variables)> {
    let text = |key: &str| package[key].as_str().unwrap_or_default();
    let keys = [
        "description",
        "homepage",
        "license",
        "license_file",
        "name",
        "readme",
        "repository",
        "rust_version",
        "version",
    ];
    let mut variables =
        Vec::from(keys.map(|key| (format!("CARGO_PKG_{}", key.to_uppercase()), text(key).into())));
    let release = text("version").split('+').next()?;
    let (numbers, pre) = release.split_once('-').unwrap_or((release, ""));
    let parts = ["MAJOR", "MINOR", "PATCH", "PRE"].into_iter().zip(numbers.split('.').chain([pre]));
    variables.extend(parts.map(|(part, value)| (format!("CARGO_PKG_VERSION_{part}"), value.into())));
    let authors = Vec::from_iter(package["authors"].as_array()?.iter().filter_map(Value::as_str));
    variables.push(("CARGO_PKG_AUTHORS".into(), authors.join(":")));
    variables.push(("CARGO_MANIFEST_PATH".into(), text("manifest_path").into()));
    for script in scripts.iter().filter(|script| script.package_id == text("id")) {
        variables.extend(script.env.iter().cloned().chain([("OUT_DIR".into(), script.out_dir.clone())]));
    }
    Some((Path::new(text("manifest_path")).parent()?.into(), variables))
}

/// The texts of Cargo's settings, each with the folder that its paths start from. A later one wins.
fn settings(preparation: &Preparation, args: &[String]) -> Vec<(String, PathBuf)> {
    let home = preparation
        .variable("CARGO_HOME")
        .map(PathBuf::from)
        .or(std::env::home_dir().map(|home| home.join(".cargo")));
    let dir = preparation.dir.canonicalize().unwrap_or_default();
    let of_file = |file: PathBuf| Some((text::read(&file).ok()?, file.ancestors().nth(2)?.to_owned()));
    let in_folder =
        |folder: PathBuf| ["config", "config.toml"].iter().find_map(|name| of_file(folder.join(name)));
    let mut all =
        Vec::from_iter(dir.ancestors().map(|dir| dir.join(".cargo")).chain(home).filter_map(in_folder));
    all.reverse();
    for (place, arg) in args.iter().enumerate() {
        let follows_the_flag = place > 0 && args[place - 1] == "--config";
        let value = arg.strip_prefix("--config=").or(follows_the_flag.then_some(arg));
        all.extend(value.map(|value| of_file(dir.join(value)).unwrap_or((value.into(), dir.clone()))));
    }
    all
}

/// The `[env]` of those.
fn of_settings(preparation: &Preparation, args: &[String]) -> Variables {
    let mut variables = Vec::new();
    for (written, top) in settings(preparation, args) {
        for (name, setting) in toml::from_str::<Config>(&written).unwrap_or_default().env {
            let (value, is_forced) = match setting {
                Setting::Full { value, force, relative: true } => {
                    (top.join(value).display().to_string(), force)
                }
                Setting::Full { value, force, .. } => (value, force),
                Setting::Plain(value) => (value, false),
            };
            if is_forced || preparation.variable(&name).is_none() {
                variables.push((name, value));
            }
        }
    }
    variables
}
