//! The lines of the source that the stacks in a kernel's reports name. They have run, whatever has become of the counts.

use kernbed_results::Fault;

use crate::diff::Diff;

/// Each file and line, in the report's order. The kernel marks with a `?` the frames that it is not sure of.
pub fn places_in(fault: &Fault) -> impl Iterator<Item = (&str, u32)> {
    let frames =
        fault.report.lines().filter(|line| !line.contains(" ? ")).filter_map(|line| line.split_once("  at "));
    let places = frames
        .flat_map(|(_, places)| places.split(", inlined at "))
        .filter_map(|place| place.rsplit_once(':'));
    places.filter_map(|(path, number)| Some((path, number.parse().ok()?)))
}

/// As in `fs/eventfd.c:114`: the first of those that is a changed line, or else is in a changed function.
pub fn first_changed_place(fault: &Fault, diff: &Diff) -> Option<String> {
    let code_of = |path: &str| diff.code().find(|(changed, _)| *changed == path).map(|(_, code)| code);
    let is_added =
        |(path, number): &(&str, u32)| code_of(path).is_some_and(|code| code.added.contains(number));
    let is_near = |(path, number): &(&str, u32)| {
        code_of(path)
            .is_some_and(|code| code.functions().iter().any(|function| function.lines.contains(number)))
    };
    let (path, number) = places_in(fault).find(is_added).or_else(|| places_in(fault).find(is_near))?;
    Some(format!("{path}:{number}"))
}
