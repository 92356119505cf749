//! Builds kernels from a source tree, without ever writing to that.
//!
//! The cache has a copy of the tree, which git moves from one content to the next, and beside it a
//! folder for each configuration that `make` builds in. So a build does only what a change needs.

mod condition;
pub mod content;
mod git;
mod kbuild;
mod kconfig;
mod make;
pub mod makefiles;
pub mod outline;
mod recipe;
mod toolchain;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use kernbed_messages::{Context, Error, Result, notice};

pub use self::condition::Condition;
pub use self::content::Content;
pub use self::git::{Blob, Files, Git};
use self::kbuild::{ASKED, Kbuild};
use self::make::Site;
pub use self::make::{BUILD_LOG, BuildError};
use self::recipe::WantedOptions;
pub use self::recipe::{Checks, Recipe, Start};
use self::toolchain::Toolchain;
use super::store::Store;
use super::{Kernel, KernelConfig, KernelSettings, image, layout};
use crate::arch::Arch;
use crate::cache::{Cache, Entry, Shelf, Workshop};
use crate::{cross, fingerprint};

/// In a build folder: the kernel that it holds.
const BUILT: &str = "kernbed.built";

/// A source tree, which no other run can build while this is held.
pub struct Source {
    cache: Cache,
    tree: PathBuf,
    arch: &'static Arch,
    git: Git,
    workshop: Workshop,
    /// The options that were last said not to have taken.
    last_refused: Mutex<Vec<String>>,
    /// What has been worked out about its contents.
    known: Mutex<HashMap<(String, String), String>>,
}

/// A kernel that was built here.
pub struct Build {
    /// In the cache, by its content.
    pub kernel: Kernel,
    /// The folder that it was built in, if that has not moved on to another.
    pub dir: Option<Entry>,
}

/// How one content is built.
enum Method {
    /// `config` is the text of the `.config`.
    Make {
        toolchain: Toolchain,
        config: String,
    },
    OwnCommand,
}

impl Method {
    /// Differs whenever no object of one build would serve the other. A few options more or less leave most.
    fn family(&self, recipe: &Recipe, arch: &Arch) -> String {
        let how = match self {
            Self::Make { toolchain, config } => {
                format!("{} {}", toolchain.identity, config.contains("CONFIG_GCOV_KERNEL=y"))
            }
            Self::OwnCommand => format!("{:?}{}", recipe.command, arch.flag()),
        };
        format!("{:?} {:?} {:?} {how}", recipe.config, recipe.start, recipe.checks)
    }
}

impl Source {
    /// Whether `dir` is the top of Linux's source.
    pub fn is_one(dir: &Path) -> bool {
        layout::is_source(dir)
    }

    /// Whether `dir` is one, and holds no build that will do for `settings`. Naming a tree that does means that build.
    pub fn is_to_be_built(dir: &Path, settings: &KernelSettings) -> bool {
        layout::is_to_be_built(dir, settings.arch)
    }

    /// Waits for whoever is building `tree`.
    pub fn open(cache: &Cache, tree: &Path, settings: &KernelSettings) -> Result<Self> {
        let (recipe, arch) = (&settings.recipe, settings.arch());
        let tree = tree.canonicalize().map_err(|cause| {
            Error::usage(format_args!("cannot find the tree {}", tree.display())).detail(cause)
        })?;
        if !Self::is_one(&tree) && recipe.command.is_empty() {
            return Err(Error::usage(format_args!("{} is no kernel source tree", tree.display()))
                .help("name the folder that has Kbuild, Kconfig and Makefile"));
        }
        if cache.root().starts_with(&tree) {
            return Err(Error::usage("the cache lies inside the tree, which must not be written to")
                .help("move it with KERNBED_CACHE"));
        }
        if recipe.command.is_empty() && cache.root().to_string_lossy().contains([' ', ':']) {
            return Err(Error::usage(
                "Linux cannot be built under a path that has a space or a colon, as the cache's does",
            )
            .help("move it with KERNBED_CACHE"));
        }
        let workshop = cache.workshop([b"source", tree.as_os_str().as_encoded_bytes()])?;
        let git = Git::open(workshop.path().join("git"), &tree)?;
        Ok(Self {
            cache: cache.clone(),
            git,
            tree,
            arch,
            workshop,
            last_refused: Mutex::default(),
            known: Mutex::default(),
        })
    }

    /// The repository in which contents have their ids.
    pub fn git(&self) -> &Git {
        &self.git
    }

    /// What it is built for.
    pub fn arch(&self) -> &'static Arch {
        self.arch
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// A folder for whatever else belongs to this tree.
    pub fn notes(&self) -> &Path {
        self.workshop.path()
    }

    /// The private copy, with the files of `content`, which is the id of a tree.
    pub fn check_out(&self, content: &str) -> Result<PathBuf> {
        let copy = self.workshop.path().join("linux");
        let _spinner = (!copy.exists()).then(|| {
            notice::progress(format_args!("copying {} to the cache, once", self.tree.display()), None)
        });
        self.git.check_out(content, &copy).map(|()| copy)
    }

    /// What `work` gives, which is slow, and depends only on `content` and on the `purpose`.
    pub fn once(
        &self,
        content: &str,
        purpose: &str,
        work: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        let (known, key) =
            (|| self.known.lock().unwrap_or_else(PoisonError::into_inner), (content.into(), purpose.into()));
        let kept = known().get(&key).cloned();
        kept.map_or_else(|| work().inspect(|answer| _ = known().insert(key, answer.clone())), Ok)
    }

    /// Removes from `folder` of the copy what has been built there.
    pub fn clean(&self, content: &str, folder: &str) -> Result<()> {
        self.git.clean(&self.check_out(content)?, folder)
    }

    /// The options that the kernel of `content` would have. They are not known for a command of the user's own.
    pub fn configuration(&self, content: &str, recipe: &Recipe) -> Result<Option<KernelConfig>, BuildError> {
        Ok(match self.method(content, recipe)?.1 {
            Method::Make { config, .. } => Some(KernelConfig::parse(&config)),
            Method::OwnCommand => None,
        })
    }

    /// Refuses a kernel that would lack an option of the user's fragments. Only a change's earlier kernels may.
    pub fn check_fragments(&self, content: &str, recipe: &Recipe) -> Result<()> {
        // Where the configuration fails, the build says so.
        let method =
            Some(recipe).filter(|it| !it.fragments.is_empty()).map(|recipe| self.method(content, recipe));
        let Some(Ok((wanted, Method::Make { config, .. }))) = method else { return Ok(()) };
        match wanted.refused_of_the_user(&KernelConfig::parse(&config)).join(", ") {
            refused if refused.is_empty() => Ok(()),
            refused => Err(Error::usage(format_args!("these options of a fragment do not take: {refused}"))
                .help("the tree lacks them, or what they depend on; correct them, or take them out")),
        }
    }

    /// The folder that `content` would be built in, with whatever the last build there has left.
    pub fn build_folder(&self, content: &str, recipe: &Recipe) -> Result<PathBuf, BuildError> {
        Ok(self.workshop_for(&self.method(content, recipe)?.1, recipe)?.path().join("build"))
    }

    /// Compiles only these `objects` of `content`, anew, and gives what the compiler has said. That takes place in the
    /// `folder` of this name, where no kernel is built.
    pub fn compile(
        &self,
        content: &str,
        recipe: &Recipe,
        objects: &[&str],
        folder: &str,
    ) -> Result<String, BuildError> {
        let Method::Make { toolchain, config } = self.method(content, recipe)?.1 else {
            return Ok(String::new());
        };
        let site =
            self.site(content, self.workshop.path().join(format!("objects-{folder}-{}", self.arch.name)))?;
        objects.iter().for_each(|object| _ = fs::remove_file(site.dir.join(object)));
        let args = [objects, &["--output-sync=target"]].concat();
        Kbuild { site: &site, toolchain: &toolchain, arch: self.arch }.make(
            &config,
            &args,
            &format!("compiling {}", objects.join(", ")),
        )?;
        let said = fs::read(site.dir.join(BUILD_LOG)).cannot("read the build's log")?;
        Ok(String::from_utf8_lossy(&said).replace(&format!("{}/", site.copy.display()), ""))
    }

    /// Makes ready to build `content` in `dir`.
    fn site(&self, content: &str, dir: PathBuf) -> Result<Site> {
        let copy = self.check_out(content)?;
        fs::create_dir_all(&dir).cannot("write to the cache")?;
        Ok(Site { copy, dir })
    }

    /// Runs `make` with `args` in the copy of `content`, to build `subject`, which is no kernel. Its log goes in `dir`.
    pub fn make(&self, content: &str, args: &[String], dir: &Path, subject: &str) -> Result<(), BuildError> {
        let site = self.site(content, dir.into())?;
        let mut make = make::logged("make");
        make.current_dir(&site.copy).args(args).args(cross::kbuild_variables(self.arch));
        make.arg(make::jobs()).env_remove("KBUILD_OUTPUT");
        make::run(make, &site, subject, &format!("building {subject}"))
    }

    fn method(&self, content: &str, recipe: &Recipe) -> Result<(WantedOptions, Method), BuildError> {
        let wanted = recipe.wanted_options(self.arch, &self.module_options(content, &recipe.modules))?;
        if !recipe.command.is_empty() {
            return Ok((wanted, Method::OwnCommand));
        }
        let toolchain = Toolchain::find(self.arch, wanted.text.contains("CONFIG_DEBUG_INFO_BTF=y"))?;
        let from_nothing = recipe.config.is_none();
        let rules = self.once(content, "its rules", || {
            self.git.id_of_files(content, |path| path == "Makefile" || path.contains("Kconfig"))
        })?;
        let inputs = [&rules, &wanted.text, &toolchain.identity, &from_nothing.to_string()];
        let dir = self.workshop.path().join("configure");
        let kept = dir.join(format!("config-{}", fingerprint::key(inputs)));
        if !kept.exists() {
            let site = self.site(content, dir)?;
            Kbuild { site: &site, toolchain: &toolchain, arch: self.arch }
                .configure(&wanted, from_nothing)?;
            fs::rename(site.dir.join(".config"), &kept).cannot("write to the cache")?;
        }
        let config = fs::read_to_string(kept).cannot("read the configuration")?;
        Ok((wanted, Method::Make { toolchain, config }))
    }

    fn workshop_for(&self, method: &Method, recipe: &Recipe) -> Result<Workshop> {
        let family = method.family(recipe, self.arch);
        self.cache.workshop([b"build", self.tree.as_os_str().as_encoded_bytes(), family.as_bytes()])
    }

    /// The kernel of `content`, from the cache if it has been built before. With `in_place`, its build
    /// folder is brought to that content too.
    pub fn build(
        &self,
        content: &str,
        recipe: &Recipe,
        name: &str,
        in_place: bool,
    ) -> Result<Build, BuildError> {
        let (wanted, method) = self.method(content, recipe)?;
        let mut inputs =
            vec![content.to_owned(), method.family(recipe, self.arch), recipe.variables.join(" ")];
        match &method {
            Method::Make { config, .. } => {
                let files = KernelConfig::parse(config).files_from_outside();
                inputs.extend(files.iter().map(|file| fingerprint::of_path(file)).chain([config.clone()]));
            }
            Method::OwnCommand => {
                // A script in the tree is part of the content, and one elsewhere is not.
                let scripts =
                    recipe.command.iter().map(Path::new).filter(|word| word.is_absolute() && word.is_file());
                inputs.extend(scripts.map(fingerprint::of_path).chain([wanted.text.clone()]));
            }
        }
        let (key, store) = (fingerprint::key(inputs), Store { cache: &self.cache, spec: name.into() });
        if let Method::Make { config, .. } = &method {
            self.name_refused(wanted.refused(&KernelConfig::parse(config)));
        }
        if let Some(kernel) = store.get(Shelf::Local, &key).filter(|_| !in_place) {
            self.check_arch(&kernel)?;
            return Ok(Build { kernel, dir: None });
        }
        let workshop = self.workshop_for(&method, recipe)?;
        let is_first = !workshop.path().join("build").exists();
        let site = self.site(content, workshop.path().join("build"))?;
        let built = site.dir.join(BUILT);
        if fs::read_to_string(&built).ok().as_ref() != Some(&key) {
            if is_first {
                notice::say("this first build is a full one; later ones compile only what has changed");
            }
            let _ = fs::remove_file(&built);
            let what = format!("building {name}");
            match &method {
                Method::Make { toolchain, config } => {
                    let variables =
                        [recipe.quick_variables(&KernelConfig::parse(config)), recipe.variables.clone()];
                    Kbuild { site: &site, toolchain, arch: self.arch }.build(
                        config,
                        &variables.concat(),
                        &what,
                    )?;
                }
                Method::OwnCommand => run_own_command(&recipe.command, self.arch, &wanted, &site, &what)?,
            }
            fs::write(built, &key).cannot("write to the cache")?;
        }
        let kernel = store.get_or_make(Shelf::Local, &key, |_| {
            let image = layout::image_in(&site.dir)?
                .ok_or_else(|| layout::no_image("the folder that the build was given as KBUILD_OUTPUT"))?;
            let parts = layout::parts(image.clone(), image::release(&image)?, &site.dir);
            Ok(layout::Parts { built_from: Some((site.copy, site.dir)), ..parts })
        })?;
        self.check_arch(&kernel)?;
        Ok(Build { kernel, dir: Some(workshop.leave()?) })
    }

    /// The user's own command may build whatever it likes.
    fn check_arch(&self, built: &Kernel) -> Result<()> {
        if built.arch() == self.arch {
            return Ok(());
        }
        Err(Error::usage(format_args!(
            "the build has made a kernel for {}, and not for {}",
            built.arch(),
            self.arch
        ))
        .help(format_args!(
            "have build.command heed $ARCH and $CROSS_COMPILE, or use --arch {}",
            built.arch()
        )))
    }

    fn name_refused(&self, options: Vec<String>) {
        let mut last = self.last_refused.lock().unwrap_or_else(PoisonError::into_inner);
        if !options.is_empty() && std::mem::replace(&mut *last, options.clone()) != options {
            notice::say(format_args!(
                "these options did not take, as this tree lacks them or what they depend on: {}",
                options.join(", ")
            ));
        }
    }

    fn module_options(&self, content: &str, modules: &[String]) -> Vec<String> {
        // Searching every Makefile takes a second, and a module's option is for good.
        let option = |name: &String| {
            let note = format!(
                "option-{}",
                fingerprint::key([self.tree.as_os_str().as_encoded_bytes(), name.as_bytes()])
            );
            self.cache.recall(&note).or_else(|| {
                let pattern = format!(r"^obj-.*[[:space:]]{}\.o", name.replace(['_', '-'], "[_-]"));
                let lines =
                    self.git.run(&["grep", "-hE", "-e", &pattern, content, "--", "*/Makefile"]).ok()?;
                recipe::option_for(name, &lines).inspect(|option| _ = self.cache.remember(&note, option))
            })
        };
        modules.iter().filter_map(option).collect()
    }

    /// Lets others build it. The copy stays in the cache while the entry is held.
    pub fn leave(self) -> Result<Entry> {
        self.workshop.leave()
    }
}

/// Builds with the command that the settings give in place of `make`.
fn run_own_command(
    words: &[String],
    arch: &Arch,
    wanted: &WantedOptions,
    site: &Site,
    what: &str,
) -> Result<(), BuildError> {
    // If the command makes no image, the last content's must not be taken for it.
    while let Ok(Some(image)) = layout::image_in(&site.dir) {
        fs::remove_file(image).cannot("write to the cache")?;
    }
    fs::write(site.dir.join(ASKED), &wanted.text).cannot("write to the cache")?;
    let mut command = make::logged(&words[0]);
    command.args(&words[1..]).current_dir(&site.copy).env("KBUILD_OUTPUT", &site.dir);
    command.envs(cross::kbuild_variables(arch).iter().filter_map(|variable| variable.split_once('=')));
    make::run(command, site, "the kernel", what)
}

impl Build {
    /// What `make` was given as `O=`.
    pub fn folder(&self) -> Option<PathBuf> {
        self.dir.as_ref().map(|entry| entry.path().join("build"))
    }
}

impl Kernel {
    /// Builds `tree` as it is now.
    pub fn build(cache: &Cache, tree: &Path, settings: &KernelSettings, name: &str) -> Result<Self> {
        let source = Source::open(cache, tree, settings)?;
        let content = source.git.snapshot()?;
        source.check_fragments(&content, &settings.recipe)?;
        let build = source.build(&content, &settings.recipe, name, true)?;
        source.leave().map(|_| build.kernel)
    }

    /// The folder that it was built in, unless another kernel has been built there since.
    pub(super) fn build_tree(&self) -> Option<&Path> {
        match &self.record.built_from {
            Some((_, dir)) => Some(&**dir)
                .filter(|dir| fs::read_to_string(dir.join(BUILT)).is_ok_and(|key| self.dir().ends_with(key))),
            None => {
                self.record.symbols.as_deref()?.parent().filter(|dir| dir.join("Module.symvers").exists())
            }
        }
    }
}
