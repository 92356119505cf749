//! Finds the arguments for a kernel's modules that name no parameter. Linux passes over those without a word.

use std::collections::BTreeSet;
use std::fs;

use kernbed_messages::{Error, Result};

use super::{Kernel, image, modules};

/// Every module takes these.
const COMMON: [&str; 2] = ["async_probe", "dyndbg"];

/// The parameters that a module's `strings` describe, each after `prefix`.
fn described<'a>(strings: &'a [u8], prefix: &str) -> BTreeSet<&'a str> {
    let texts =
        strings.split(|byte| *byte == 0).filter_map(|text| str::from_utf8(text).ok()?.strip_prefix(prefix));
    texts
        .filter_map(|text| text.strip_prefix("parmtype=").or(text.strip_prefix("parm="))?.split(':').next())
        .collect()
}

impl Kernel {
    /// Refuses an `argument` of the form `MODULE.PARAMETER=…` if that module is one of its own, and has no such parameter.
    pub fn check_argument(&self, argument: &str) -> Result<()> {
        let name = argument.split('=').next().unwrap_or(argument);
        let Some((module, parameter)) = name.split_once('.') else { return Ok(()) };
        let [module, wanted] = [module, parameter].map(|it| it.replace('-', "_"));
        let file = modules::Installed::open(&self.modules_dir()).files(&module).pop();
        let (strings, prefix) = match &file {
            Some(file) => (fs::read(file), String::new()),
            None if self.has_built_in(&module) => {
                (fs::read(self.modules_dir().join("modules.builtin.modinfo")), format!("{module}."))
            }
            None => return Ok(()),
        };
        let strings = strings.unwrap_or_default();
        let known = described(&strings, &prefix);
        // One that has no description is found only by its name.
        let has_name = || match file {
            Some(_) => strings.split(|byte| *byte == 0).any(|text| text == wanted.as_bytes()),
            None => {
                [&format!("{prefix}{wanted}"), name].iter().any(|it| image::may_have_word(&self.image(), it))
            }
        };
        if COMMON.contains(&&wanted[..]) || known.contains(&wanted[..]) || has_name() {
            return Ok(());
        }
        Err(Error::usage(format_args!("the module {module} has no parameter {parameter}")).help(
            format_args!("correct the kernel's argument; it has these: {}", Vec::from_iter(known).join(", ")),
        ))
    }

    fn has_built_in(&self, module: &str) -> bool {
        let files = fs::read_to_string(self.modules_dir().join("modules.builtin")).unwrap_or_default();
        files.lines().any(|file| modules::name_of(file) == module)
    }
}
