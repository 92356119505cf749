//! Works out on the host how one object is to be loaded, so that every kernel gets the same cases.

use kernbed_bpf::{Inspection, inspect};
use kernbed_protocol::{AnnotatedObject, ProgramPlan, Setting};
use libbpf_rs::btf::Btf;

use crate::code::Code;
use crate::variables::Variables;
use crate::{explore, helpers};

pub struct Study {
    pub object: AnnotatedObject,
    pub inspection: Inspection,
    pub code: Code,
    /// Those of the user's names that it has a variable for.
    pub names_set: Vec<String>,
    /// The programs whose search has run out of its budget.
    pub cut_short: Vec<String>,
}

/// `set` has the user's values for the variables of all objects, of which the later holds.
pub fn study(mut object: AnnotatedObject, set: &[(String, String)]) -> Result<Study, String> {
    let inspection = inspect(&object).map_err(|error| error.to_string())?;
    let bytes = std::fs::read(&object.path).map_err(|error| error.to_string())?;
    let elf = object::File::parse(&bytes[..]).map_err(|error| error.to_string())?;
    let code = Code::of(&elf).map_err(|error| error.to_string())?;
    let mut variables =
        Btf::from_path(&object.path).map(|types| Variables::read(&elf, &types)).unwrap_or_default();
    let (mut names_set, mut cut_short) = (Vec::new(), Vec::new());
    for (name, value) in set {
        names_set.extend(variables.set(name, value)?.then(|| name.clone()));
    }
    for program in inspection.programs.iter().filter(|_| inspection.is_plain) {
        let Some(start) = code.start_of(program) else { continue };
        let found = explore::search(&code, &variables, start);
        cut_short.extend(found.is_cut_short.then(|| program.clone()));
        let described = |number| Some((number, helpers::describe(number)?));
        let plan = ProgramPlan {
            settings: found.settings.into_iter().map(Setting::of).collect(),
            uses: code.names_used_from(start),
            helpers: code.helpers_called_from(start).into_iter().filter_map(described).collect(),
        };
        object.plans.insert(program.clone(), plan);
    }
    object.constants = variables.assignments;
    Ok(Study { object, inspection, code, names_set, cut_short })
}
