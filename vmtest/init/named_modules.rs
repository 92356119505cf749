//! Loads the modules that the user has named. Each is then in the kernel as it was named, or nothing runs.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::Path;

use crate::error::{Context, Result};
use crate::wire::Module;
use crate::{arguments, modprobe};

pub fn load(modules: &[Module]) -> Result<()> {
    modules.chunk_by(|one, next| one.named_as == next.named_as).try_for_each(load_with_one_name)
}

/// A parameter must be known to one of them.
fn load_with_one_name(modules: &[Module]) -> Result<()> {
    let mut log = arguments::open_log()?;
    let mut ignored_by_each = Vec::new();
    for Module { name, parameters, .. } in modules {
        log.seek(SeekFrom::End(0)).cannot("read the log")?;
        let (path, module) = (Path::new(name), modprobe::stem(&name.to_string_lossy()));
        if path.is_absolute() {
            modprobe::insert_in_place_of_any(path, parameters)?;
            modprobe::keep_parameters(&module, parameters)?;
        } else {
            load_by_name(&name.to_string_lossy(), parameters)?;
        }
        let of_the_boot = modprobe::parameters_from_the_boot(&module);
        refuse_two_values(&of_the_boot, parameters)?;
        ignored_by_each.push(ignored_parameters(&mut log, &(of_the_boot + parameters)));
    }
    match ignored_by_each[0].iter().find(|name| ignored_by_each.iter().all(|ignored| ignored.contains(name)))
    {
        Some(name) => Err(format!("the module {} has no parameter {name}", modules[0].named_as)),
        None => Ok(()),
    }
}

fn refuse_two_values(of_the_boot: &str, own: &str) -> Result<()> {
    for word in own.split_whitespace() {
        let name = word.split('=').next();
        if let Some(other) =
            of_the_boot.split_whitespace().find(|it| it.split('=').next() == name && *it != word)
        {
            return Err(format!(
                "a module is given {word}, and {other} by an argument of the kernel\ngive only one of them"
            ));
        }
    }
    Ok(())
}

fn load_by_name(name: &str, parameters: &str) -> Result<()> {
    if parameters.trim().is_empty() {
        return modprobe::probe(name, "");
    }
    modprobe::load_anew(name, parameters).map_err(|why| {
        format!(
            "{why}\nif it is built in or in use, give each parameter as --kernel-arg {name}.PARAMETER=VALUE"
        )
    })
}

/// Those of the `given` ones of which the kernel has only logged `NAME: unknown parameter 'x' ignored`.
fn ignored_parameters(log: &mut File, given: &str) -> Vec<String> {
    let mut ignored = Vec::new();
    for arguments::Message { text, .. } in arguments::messages(log) {
        let name =
            text.split_once(": unknown parameter '").and_then(|(_, rest)| rest.split_once("' ignored"));
        ignored.extend(name.map(|(name, _)| name.to_owned()));
    }
    ignored.retain(|name| {
        given.split_whitespace().any(|word| word.trim_start_matches('"').split('=').next() == Some(name))
    });
    ignored
}
