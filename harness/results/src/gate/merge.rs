//! Puts shards together again.

use std::collections::HashSet;

use crate::Run;

/// Joins the shards of each suite on each kernel. Each run comes with the name of its file.
pub fn merge(mut runs: Vec<(String, Run)>) -> Result<Vec<Run>, String> {
    tell_architectures_apart(&mut runs);
    let mut groups: Vec<Vec<(String, Run)>> = Vec::new();
    for (file, run) in runs {
        let is_same = |other: &Run| {
            (&other.suite, &other.package, other.kernel.label())
                == (&run.suite, &run.package, run.kernel.label())
        };
        match groups.iter_mut().find(|group| is_same(&group[0].1)) {
            Some(group) => group.push((file, run)),
            None => groups.push(vec![(file, run)]),
        }
    }
    groups.into_iter().map(join).collect()
}

/// One gate that has run on machines of two architectures has the same names for their kernels.
fn tell_architectures_apart(runs: &mut [(String, Run)]) {
    let kernels = runs.iter().map(|(_, run)| &run.kernel);
    let taken: HashSet<String> = kernels
        .filter(|kernel| kernel.unusual_arch().is_none())
        .map(|kernel| kernel.label().into())
        .collect();
    for (_, Run { kernel, .. }) in runs {
        if kernel.unusual_arch().is_some() && taken.contains(kernel.label()) {
            kernel.name = format!("{} ({})", kernel.label(), kernel.arch);
        }
    }
}

fn join(mut parts: Vec<(String, Run)>) -> Result<Run, String> {
    let place = |run: &Run| run.shard.as_ref().map_or((1, 1), |shard| (shard.index, shard.count));
    parts.sort_by_key(|(_, run)| place(run));
    let (what, count) =
        (format!("{} on {}", parts[0].1.suite, parts[0].1.kernel.label()), place(&parts[0].1).1);
    for pair in parts.windows(2) {
        let ((first, one), (second, other)) = (&pair[0], &pair[1]);
        let files = if first == second {
            format!("{first} is given twice")
        } else {
            format!("see {first} and {second}")
        };
        match (place(one), place(other)) {
            (one, other) if one.1 != other.1 => {
                return Err(format!("{what} was split in {} and in {}: {files}", one.1, other.1));
            }
            (one, other) if one == other && count == 1 => {
                return Err(format!("{what} is there twice: {files}"));
            }
            (one, other) if one == other => {
                return Err(format!("shard {}/{count} of {what} is there twice: {files}", one.0));
            }
            _ => {}
        }
    }
    if let Some(missing) = (1..=count).find(|index| parts.iter().all(|(_, run)| place(run).0 != *index)) {
        return Err(format!("shard {missing}/{count} of {what} is missing"));
    }
    let booted: Vec<_> = parts.iter().filter(|(_, run)| !run.kernel.sha256.is_empty()).collect();
    if let Some([(first, _), (second, _)]) =
        booted.windows(2).find(|pair| pair[0].1.kernel.sha256 != pair[1].1.kernel.sha256)
    {
        return Err(format!("the shards of {what} ran on different kernels: see {first} and {second}"));
    }
    // Shards that split different lists, as from two builds of a suite, may have left a test to each other.
    let tests = parts.iter().flat_map(|(_, run)| run.tests.iter().chain(&run.left_out));
    let ran: HashSet<_> = tests.map(|test| &test.name).collect();
    let has_run = |name: &String| ran.contains(name) || parts.iter().any(|(_, run)| run.error.is_some());
    if let Some(lost) = parts
        .iter()
        .flat_map(|(_, run)| run.shard.iter().flat_map(|shard| &shard.elsewhere))
        .find(|name| !has_run(name))
    {
        return Err(format!("no shard of {what} ran {lost}, so they are not of one suite"));
    }

    let mut parts = parts.into_iter().map(|(_, run)| run);
    let mut whole = Run { shard: None, ..parts.next().unwrap_or_default() };
    for part in parts {
        if whole.accelerator.is_none() && part.accelerator.is_some() {
            (whole.kernel, whole.accelerator) = (part.kernel, part.accelerator);
        }
        whole.add_coverage(part.coverage.as_ref());
        whole.error = whole.error.or(part.error);
        whole.has_unaccepted_skip |= part.has_unaccepted_skip;
        whole.tests.extend(part.tests);
        whole.left_out.extend(part.left_out);
        whole.faults.extend(part.faults);
        whole.unmatched.extend(part.unmatched);
        whole.findings = whole.findings.zip(part.findings).map(|(ours, theirs)| [ours, theirs].concat());
    }
    if count > 1 {
        whole.tests.sort_by_key(|test| test.number);
        whole.unmatched.sort();
        whole.unmatched.dedup();
        if let Some(findings) = &mut whole.findings {
            findings.sort_by(|a, b| (&a.test, &a.subtest).cmp(&(&b.test, &b.subtest)));
            findings.dedup();
        }
    }
    Ok(whole)
}
