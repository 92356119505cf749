//! The suite for a command that stands after `--`.

use kernbed_messages::Result;
use kernbed_runner::adapters::command;
use kernbed_runner::settings::SuiteSettings;

/// It runs in the working directory. `None` if there are no `words`.
pub fn suite_of(words: &[String]) -> Result<Option<SuiteSettings>> {
    let Some((program, args)) = words.split_first() else { return Ok(None) };
    let here = crate::settings::current_dir()?;
    let program =
        if program.contains('/') { here.join(program).display().to_string() } else { program.clone() };
    Ok(Some(SuiteSettings {
        command: [&[program], args].concat(),
        dir: Some(here.display().to_string()),
        ..SuiteSettings::new("command", command::KIND.name)
    }))
}
