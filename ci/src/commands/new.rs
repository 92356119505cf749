//! `kernbed new`: a small crate whose tests run in a kernel.

use std::path::PathBuf;

use kernbed_messages::notice::print;
use kernbed_messages::{Context, Error, Result};
use kernbed_origin::{Origin, parse_url};
use kernbed_scaffold::workflow::{self, Repository};
use kernbed_scaffold::{new_crate, new_files};

const NOTES: &str = "\
The crate depends on kernbed from where this command was installed, unless --git or --path says otherwise.

Example:
  kernbed new my-tests && cd my-tests && cargo test";

/// Make a crate that has a BPF program, tests of it, and a CI workflow
#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct New {
    /// The folder for it, which also gives its name
    #[arg(value_name = "DIR")]
    dir: PathBuf,
    /// Depend on kernbed from this git repository
    #[arg(long, value_name = "URL", value_parser = parse_url, conflicts_with = "path")]
    git: Option<String>,
    /// Depend on kernbed from this checkout
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
}

impl New {
    pub fn run(self) -> Result<u8> {
        let origin = self.origin()?;
        let dir =
            self.dir.canonicalize().or_else(|_| std::path::absolute(&self.dir)).cannot("find the folder")?;
        let repository = match &self.git {
            Some(url) => Repository::of(Origin::of_this_command().as_ref(), Some(url)),
            None => Repository::of(Some(&origin), None),
        };
        let files = new_crate::files(&dir, &origin, &repository);
        if let Some((file, _)) = files.iter().find(|(file, _)| new_files::is_taken(file)) {
            let shown = self.dir.join(file.strip_prefix(&dir).unwrap_or(file));
            return Err(Error::usage(format_args!("{} already exists", shown.display()))
                .help("name a new folder, or an empty one; `kernbed init` is for a project that has tests"));
        }
        new_files::write_all(&files)?;

        let shown = self.dir.to_string_lossy();
        print(format_args!(
            "made {shown}; now run:\n  cd {} && cargo test",
            shlex::try_quote(&shown).unwrap_or_default()
        ));
        if origin.is_local() {
            print("It takes kernbed from this machine. For CI, put kernbed's git URL in Cargo.toml.");
        }
        workflow::warning(&repository).into_iter().for_each(print);
        Ok(0)
    }

    fn origin(&self) -> Result<Origin> {
        match (&self.git, &self.path) {
            (Some(url), _) => Ok(Origin::Git { url: url.clone(), commit: None }),
            (_, Some(dir)) => Origin::checkout(dir),
            _ => Origin::of_this_command().ok_or_else(|| {
                Error::usage(
                    "this command does not know where kernbed's source is, and the crate depends on that",
                )
                .help("name its git repository with --git URL, or a checkout with --path DIR")
            }),
        }
    }
}
