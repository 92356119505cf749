//! The lines of the user's modules, at the addresses that the kernel has loaded them to.

use std::ops::Range;

use kernbed_kernels::{ModuleLines, SectionLines};

use super::Covered;
use super::code_map::{CodeMap, Witness};
use crate::wire::Section;

fn map_at(section: &SectionLines, start: u64) -> CodeMap {
    let mut map = CodeMap::default();
    map.may_fault.extend(section.may_fault.iter().map(|offset| start.saturating_add(*offset)));
    for statement in &section.statements {
        let address = start.saturating_add(statement.offset);
        let witness = if statement.has_code { Witness::Sure(address) } else { Witness::OnTheWay(address) };
        map.add(&statement.file, statement.line, "", witness);
    }
    map
}

/// Adds all its lines, none of which has run.
pub fn introduce(module: &ModuleLines, news: &mut Covered) {
    news.lines.extend(module.sections.iter().flat_map(|section| map_at(section, 0).lines_under(&[])));
    if module.sections.iter().all(|section| section.statements.is_empty()) {
        news.gaps.insert(format!("The module {} has no table of lines.", module.name));
    }
}

/// `None` unless the section has code of one of these `modules`.
pub fn map(modules: &[ModuleLines], loaded: &Section) -> Option<(Range<u64>, CodeMap)> {
    let module = modules.iter().find(|module| module.name == loaded.module)?;
    let section = module.sections.iter().find(|section| section.name == loaded.name)?;
    Some((loaded.address..loaded.address.checked_add(section.bytes)?, map_at(section, loaded.address)))
}
